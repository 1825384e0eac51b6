"""A few samples through the network, with no plan to follow and their scratch on the stack."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import types

from . import layers, native
from .blocks import Block
from .cpython import builtin, is_array, new_array, none_instead_of, scalar_if_0d
from .gathering import READABLE, gather_rows
from .layers import inputs_of, outputs_of
from .memory import (
    FLOAT32,
    Pointer,
    advance,
    data_of,
    dimensions_of,
    float64_at,
    int32_at,
    int64_at,
    layer_at,
    length_of,
    null_pointer,
    operation_at,
    pointer_like,
    row_job_at,
    stack,
    stride_of,
    type_code_of,
    width_of,
)
from .native import spliced
from .processor import flush_subnormals, restore_mode
from .products import NOTHING_AHEAD
from .records import Action
from .routines import load_routines
from .transfer import emit, scaling_at

MOST_STACK_BYTES = 128 * 1024  # a quarter of the smallest usual stack of a thread
_IS_READABLE = np.isin(np.arange(256), list(READABLE))


class Strided(NamedTuple):
    """An array's address, type code and strides in bytes."""

    address: int
    type_code: int
    row_bytes: int
    column_bytes: int


@spliced
def _predict(handle: int, rows: int, x: Strided, out: Strided, like: Pointer) -> bool:
    """Say whether `x` was finite."""
    job = row_job_at(handle, 0)
    scratch, scalars = stack(job.row_size * rows, like), stack(1, float64_at(0))
    parameters = pointer_like(like, data_of(job.state))
    block = Block(parameters, like, like, scratch, rows, 0, rows, 0, 0, 0, like, like, like, like)
    layer, scalars[0] = layer_at(job.layers, 0), 0
    mode = flush_subnormals(handle)
    X, scaling = inputs_of(layer, block, layer.below, 0, layer.inputs), float64_at(scaling_at(job.X_scaling))
    gather_rows(
        X.data, X.stride, rows, X.columns, x.address, x.type_code, x.row_bytes, x.column_bytes,
        int32_at(0), 0, scaling, X.columns, scalars,
    )  # fmt: skip
    is_finite = not scalars[0]
    if is_finite:
        for index in range(job.operation_count):
            operation = operation_at(job.operations, index)
            layer = layer_at(job.layers, operation.layer)
            if operation.action == Action.FORWARD:
                layers.forward(
                    layer, operation, block, inputs_of(layer, block, layer.below, 0, layer.inputs), NOTHING_AHEAD
                )
            else:
                layers.apply(operation, block, scalars)
        outputs = outputs_of(layer, block, layer.a, 0, layer.outputs)
        emit(outputs, out.address, out.type_code, out.row_bytes, out.column_bytes, scaling_at(job.y_scaling))
    restore_mode(mode)
    return is_finite


@cache
def _for_objects(itemsize: int) -> Any:
    def predict(bound: int, x: int) -> int:
        handle = int64_at(data_of(bound))[0]
        job, axes = row_job_at(handle, 0), dimensions_of(x) if is_array(x) else 0
        if not (1 <= axes <= 2 and _IS_READABLE[type_code_of(x)]):
            return none_instead_of(0)
        rows, width = (length_of(x), width_of(x)) if axes == 2 else (1, length_of(x))
        if width != layer_at(job.layers, 0).inputs or not 0 < rows <= job.most_rows:
            return none_instead_of(0)
        shape, has_rows = stack(2, int64_at(0)), axes == 2 or width == 1
        last = operation_at(job.operations, job.operation_count - 1).layer
        shape[0], shape[1] = rows, layer_at(job.layers, last).outputs
        out = new_array(job.dtype, 1 + has_rows - job.is_flat, advance(shape, 1 - has_rows))
        if not out:
            return 0
        size = 4 if type_code_of(out) == FLOAT32 else 8
        source = Strided(data_of(x), type_code_of(x), stride_of(x, 0), stride_of(x, axes - 1))
        results = Strided(data_of(out), type_code_of(out), shape[1] * size, size)
        is_finite = _predict(handle, rows, source, results, null_pointer(itemsize))
        return scalar_if_0d(out) if is_finite else none_instead_of(out)

    load_routines(itemsize)
    return native.compile_entry(f"predict_object_{itemsize}", predict, types.int64(types.int64, types.int64))


def for_python(job: np.ndarray, owner: object, itemsize: int) -> Callable[[Any], Any]:
    """`f(x)` gives what `predict` does, or None unless `x` is a finite array that suits the job.

    `owner` holds everything that the job has handles of.
    """
    return builtin(native.address_of(_for_objects(itemsize)), np.fromiter((job, owner), object))


@cache
def for_addresses(itemsize: int) -> Any:
    """The same for one sample from other compiled code, which has addresses, type codes and strides in bytes."""

    def predict(job: int, x: int, x_type: int, x_step: int, out: int, out_type: int, out_step: int) -> int:
        return _predict(
            job, 1, Strided(x, x_type, 0, x_step), Strided(out, out_type, 0, out_step), null_pointer(itemsize)
        )

    load_routines(itemsize)
    return native.compile_entry(f"predict_address_{itemsize}", predict, types.int64(*[types.int64] * 7))
