"""A few samples through the network, with no plan to follow and their scratch on the stack."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import types

from . import layers, native
from .blocks import Block
from .gathering import READABLE, gather_rows
from .layers import inputs_of, outputs_of
from .memory import (
    FLOAT32,
    Pointer,
    address_of,
    data_of,
    dimensions_of,
    float64_at,
    int32_at,
    layer_at,
    length_of,
    null_pointer,
    operation_at,
    pointer_like,
    row_job_at,
    stack,
    stride_of,
    type_code_of,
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
def for_arrays(itemsize: int) -> Callable[[np.ndarray, np.ndarray, np.ndarray], bool]:
    """`f(job, x, out)`, which says whether it could read `x` and found it finite."""

    def predict(job: np.ndarray, x_array: np.ndarray, out_array: np.ndarray) -> bool:
        x, out = address_of(x_array), address_of(out_array)
        x_type, out_type, last_axis = type_code_of(x), type_code_of(out), dimensions_of(x) - 1
        if not _IS_READABLE[x_type]:
            return False
        rows = length_of(x) if last_axis else 1
        source = Strided(data_of(x), x_type, stride_of(x, 0), stride_of(x, last_axis))
        results = Strided(data_of(out), out_type, stride_of(out, 0) if rows > 1 else 0, 4 if out_type == FLOAT32 else 8)
        return _predict(address_of(job), rows, source, results, null_pointer(itemsize))

    load_routines(itemsize)
    # It takes plain objects and checks their dtype itself, so the dispatcher would add nothing but 0.2 µs.
    signature = types.boolean(*[types.Object(np.ndarray)] * 3)
    return native.entry_point(native.compile_entry(f"predict_row_{itemsize}", predict, signature))


@cache
def for_addresses(itemsize: int) -> Any:
    """The same for one sample from other compiled code, which has addresses, type codes and strides in bytes."""

    def predict(job: int, x: int, x_type: int, x_step: int, out: int, out_type: int, out_step: int) -> int:
        return _predict(
            job, 1, Strided(x, x_type, 0, x_step), Strided(out, out_type, 0, out_step), null_pointer(itemsize)
        )

    load_routines(itemsize)
    return native.compile_entry(f"predict_address_{itemsize}", predict, types.int64(*[types.int64] * 7))
