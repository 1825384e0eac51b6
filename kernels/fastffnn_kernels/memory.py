"""Raw memory for kernels: pointers, tables, matrices and the stack.

Arrays reach kernels as handles, not as Numba arrays. One compiled signature then serves every dtype, stride and
read-only flag, and a call costs the same for one array as for twenty.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from . import records
from .native import inlined
from .target import CACHE_LINE
from .vectors import INT64, Value, where

Pointer = Any


def emitted(result: Callable[..., Any], emit: Callable[..., Value | None]) -> Any:
    """A Numba intrinsic. `result` maps the argument types to the result's; `emit` maps their values to its value."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        values = (Value(builder, raw) for raw in cgutils.unpack_tuple(builder, arguments[0]))
        value = emit(*values)
        if value is None:
            return context.get_dummy_value()
        kind = context.get_value_type(signature.return_type)
        is_address = kind.is_pointer and not value.raw.type.is_pointer
        return builder.inttoptr(value.raw, kind) if is_address else builder.bitcast(value.raw, kind)

    def typed(typing_context: Any, *arguments: Any) -> Any:
        return result(*arguments)(types.StarArgTuple.from_types(arguments)), generate

    return intrinsic(typed)


def _read_word(address: Value, offset: int) -> Value:
    return (address.as_pointer(INT64) + offset).load()


def _stack(count: Value, like: Value) -> Value:
    slot = count.builder.alloca(like.raw.type.pointee, count.raw)
    slot.align = CACHE_LINE
    return Value(count.builder, slot)


def _pointer_to(element: Any) -> Any:
    return emitted(lambda address: types.CPointer(element), lambda address: address)


float32_at, float64_at, int32_at, int64_at = map(_pointer_to, (types.float32, types.float64, types.int32, types.int64))
pointer_like = emitted(lambda like, address: like, lambda like, address: address)
address_of = emitted(
    lambda pointer: types.int64, lambda pointer: Value(pointer.builder, pointer.builder.ptrtoint(pointer.raw, INT64))
)
advance = emitted(lambda pointer, count: pointer, lambda pointer, count: pointer + count)
as_element = emitted(lambda pointer, value: pointer.dtype, lambda pointer, value: value.convert(pointer.load().element))
itemsize_of = emitted(
    lambda pointer: types.int64, lambda pointer: Value(pointer.builder, INT64(pointer.load().itemsize))
)
stack = emitted(lambda count, like: like, _stack)  # lives until the calling kernel returns, so never call it in a loop

# NumPy's C interface fixes these places in an array object, counted in words after the object's own header.
_HEADER = object.__basicsize__ // 8
_DATA, _DIMENSIONS, _SHAPE, _STRIDES, _DESCRIPTOR = (_HEADER + words for words in (0, 1, 2, 3, 5))
_NUMPY_TYPES = 24  # NumPy numbers its own fixed-size types below this


def read_data(handle: Value) -> Value:
    return _read_word(handle, _DATA)


def read_stride(handle: Value, axis: Value | int) -> Value:
    """In bytes."""
    return _read_word(_read_word(handle, _STRIDES) + axis * 8, 0)


def read_type_code(handle: Value) -> Value:
    """`ord(dtype.char)`, or 0 for big-endian and for other libraries' types, which reuse NumPy's letters."""
    codes = _read_word(_read_word(handle, _DESCRIPTOR), _HEADER + 1)  # kind, type, byte order, a gap, the type's number
    is_plain = ((codes >> 16) & 0xFF).compare("!=", ord(">")) & ((codes >> 32) < _NUMPY_TYPES)
    return where(is_plain, (codes >> 8) & 0xFF, 0)


def _integer(emit: Callable[..., Value]) -> Any:
    return emitted(lambda *arguments: types.int64, emit)


data_of, stride_of, type_code_of = _integer(read_data), _integer(read_stride), _integer(read_type_code)
dimensions_of = _integer(lambda handle: _read_word(handle, _DIMENSIONS) & 0xFF)
length_of = _integer(lambda handle: _read_word(_read_word(handle, _SHAPE), 0))
width_of = _integer(lambda handle: _read_word(_read_word(handle, _SHAPE), 1))
FLOAT32, FLOAT64, OBJECT = (ord(np.dtype(dtype).char) for dtype in ("f4", "f8", object))


def _table_of(kind: Any) -> Any:
    dtype = records.dtype_of(kind)
    record = numba.from_dtype(dtype)
    return emitted(
        lambda handle, index: record, lambda handle, index: _read_word(handle, _DATA) + index * dtype.itemsize
    )


layer_at, operation_at, task_at, plan_at, row_job_at = map(
    _table_of, (records.Layer, records.Operation, records.Task, records.Plan, records.RowJob)
)
# The contents of these two built-in types follow their headers. That of bytes counts a closing zero.
job_in = emitted(
    lambda packed: numba.from_dtype(records.dtype_of(records.Job)), lambda x: x + (bytes.__basicsize__ - 1)
)
item_of = _integer(lambda handles, index: _read_word(handles + tuple.__basicsize__ + index * 8, 0))


class Matrix(NamedTuple):
    """Strides count elements."""

    data: Pointer
    rows: int
    columns: int
    stride: int
    column_stride: int


@inlined
def part(matrix: Matrix, top: int, bottom: int, left: int, right: int) -> Matrix:
    data = advance(matrix.data, top * matrix.stride + left * matrix.column_stride)
    return Matrix(data, bottom - top, right - left, matrix.stride, matrix.column_stride)


@inlined
def transposed(matrix: Matrix) -> Matrix:
    return Matrix(matrix.data, matrix.columns, matrix.rows, matrix.column_stride, matrix.stride)


@intrinsic(prefer_literal=True)
def null_pointer(typing_context: Any, itemsize: Any) -> Any:
    """Tells a kernel its float type, from a constant size."""
    kind = types.CPointer(types.float32 if itemsize.literal_value == 4 else types.float64)
    return kind(itemsize), lambda context, builder, signature, arguments: context.get_constant_null(kind)
