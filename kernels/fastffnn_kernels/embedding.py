"""A network as a function that users' own Numba code can call."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core.errors import TypingError
from numba.extending import intrinsic

from . import few_rows, native
from .vectors import INT64

_snapshots: list[object] = []  # callers hold bare addresses, and Numba never unloads their code


def as_function(job: np.ndarray, owner: object, itemsize: int, inputs: int, outputs: int) -> Any:
    """`f(x, out)` for a packed `RowJob`. `owner` holds everything that the job has handles of."""
    _snapshots.append((job, owner))
    kernel = native.address_of(few_rows.for_addresses(itemsize))

    @intrinsic
    def predict(typing_context: Any, x: Any, out: Any) -> Any:
        for array in x, out:
            if not (isinstance(array, types.Array) and array.ndim == 1 and isinstance(array.dtype, types.Float)):
                raise TypingError(f"x and out must be 1-D arrays of float32 or float64, got {array}")
        if not out.mutable:
            raise TypingError("out must be writable, got a read-only array")

        def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
            # A dynamic address stops Numba from caching the caller, which would otherwise outlive this snapshot.
            address, handle = (context.add_dynamic_addr(builder, x, info="fastffnn") for x in (kernel, id(job)))
            operands = [builder.ptrtoint(handle, INT64)]
            for kind, value in zip(signature.args, arguments, strict=True):
                array = context.make_array(kind)(context, builder, value)
                type_code = INT64(ord(np.dtype(kind.dtype.name).char))
                operands += [builder.ptrtoint(array.data, INT64), type_code, builder.extract_value(array.strides, 0)]
            function = ir.FunctionType(INT64, [INT64] * len(operands))
            return builder.call(builder.bitcast(address, function.as_pointer()), operands)

        return types.int64(x, out), generate

    wrong_length = f"x must have length {inputs} and out length {outputs}"

    @njit(nogil=True)
    def network(x: np.ndarray, out: np.ndarray) -> None:
        if len(x) != inputs or len(out) != outputs:
            raise ValueError(wrong_length)
        if not predict(x, out):
            raise ValueError("x must hold finite numbers, got NaN, infinity or a value too large")

    return network
