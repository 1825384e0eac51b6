"""Reading users' rows into scratch: converted, scaled and checked in one pass, and never past an array's end."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from . import target
from .memory import OBJECT, data_of, emitted, read_data, read_stride, read_type_code, stride_of, type_code_of
from .native import inlined
from .processor import prefetch, prefetch_range
from .routines import cases, routine, when
from .vectors import INT64, Value, Variable, first_lanes, float_type, loop, turned, where

_TYPES = ["f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"] + ["f2"] * target.HAS_HALF_FLOATS
READABLE = {ord(dtype.char): dtype for dtype in map(np.dtype, _TYPES)}  # by type code
_DOUBLE = ir.DoubleType()
_PICKS = 4  # values that one round of a loop picks
_RUN, _COLUMNS_AHEAD = 288, 3  # rows of a column that are read at once, and which column is fetched meanwhile


def _load(address: Value, dtype: np.dtype, lanes: int, inside: Value | None = None) -> Value:
    """A vector of floats that are wide enough for these numbers."""
    element = float_type(dtype.itemsize) if dtype.char in "fd" else ir.IntType(8 * dtype.itemsize)
    values, builder = address.as_pointer(element).load(lanes, inside), address.builder
    if values.is_float:
        return values
    kind = ir.VectorType(float_type(4 if dtype.itemsize < 4 else 8), lanes)
    if dtype.kind == "f":
        return Value(builder, builder.fpext(builder.bitcast(values.raw, ir.VectorType(ir.HalfType(), lanes)), kind))
    return Value(builder, (builder.uitofp if dtype.kind == "u" else builder.sitofp)(values.raw, kind))


def _number_in(address: Value, type_code: Value) -> Value:
    number = Variable(Value(address.builder, _DOUBLE(np.nan)))
    for code in cases(type_code, READABLE):
        number.set(_load(address, READABLE[code], 1).lane(0).convert(_DOUBLE))
    return number.get()


_number = emitted(lambda address, type_code: types.float64, _number_in)


@inlined
def numbers_of(handle: int) -> tuple[int, int, int]:
    """A vector of a readable type, for `number_at`. Taken before a loop, whose stores would force it to be reread."""
    return (data_of(handle), stride_of(handle, 0), type_code_of(handle)) if handle else (0, 0, 0)


@inlined
def number_at(numbers: tuple[int, int, int], index: int) -> float:
    return _number(numbers[0] + index * numbers[1], numbers[2])


def _itemsize(type_code: Value) -> Value:
    size = Variable(type_code.like(0))
    for code in cases(type_code, READABLE):
        size.set(type_code.like(READABLE[code].itemsize))
    return size.get()


def _vectors(count: Value, lanes: int) -> Iterator[tuple[Value, Value | None]]:
    """The body of a `for` over this emits the loop over whole vectors, and then the rest under a mask."""
    whole = count & -lanes
    with loop(0, whole, lanes) as start:
        yield start, None
    with when(whole < count):
        yield whole, first_lanes(count - whole, lanes)


def _is_given(pointer: Value) -> Value:
    return Value(pointer.builder, pointer.builder.ptrtoint(pointer.raw, INT64)) > 0


class _Gather(NamedTuple):
    """The arguments of `gather_rows`."""

    rows: Value
    stride: Value
    length: Value
    width: Value
    source: Value
    type_code: Value
    row_bytes: Value
    column_bytes: Value
    order: Value
    first: Value
    scaling: Value
    scaling_stride: Value

    @property
    def zero(self) -> Value:
        zero = self.rows.load().like(0)
        return zero.splat(target.lanes(zero.itemsize))

    def number_of(self, row: Value) -> Value:
        number = Variable(self.first + row)
        with when(_is_given(self.order)):
            number.set((self.order + row).load().convert(INT64))
        return number.get()

    def by_rows(self, store: Callable[[Value, Value, Value], None]) -> None:
        lanes, variant = self.zero.lanes, 2 * self.type_code + where(_is_given(self.scaling), 1, self.width.like(0))
        for key in cases(variant, [2 * code + is_scaled for code in READABLE for is_scaled in (0, 1)]):
            dtype = READABLE[key // 2]
            with loop(0, self.length) as row:
                start = self.source + self.number_of(row) * self.row_bytes
                for column, inside in _vectors(self.width, lanes):
                    values = _load(start + column * dtype.itemsize, dtype, lanes, inside)
                    if key & 1:
                        mean, factor = (
                            (self.scaling + column + i).load(lanes, inside) for i in (0, self.scaling_stride)
                        )
                        values = (values.convert(_DOUBLE) - mean) * factor
                    store(row, column, values.convert(self.zero.element))

    def by_columns(self, store: Callable[[Value, Value, Value], None]) -> None:
        """A few columns are converted into the rows of a panel, which is then turned round a square at a time."""
        builder, zero, lanes = self.rows.builder, self.zero, self.zero.lanes
        panel = Value(builder, cgutils.alloca_once(builder, zero.element, lanes * _RUN))
        picked = Value(builder, builder.ptrtoint(cgutils.alloca_once(builder, INT64, _RUN), INT64))
        numbers = Value(builder, cgutils.alloca_once(builder, INT64, _RUN))
        with loop(0, self.length, _RUN) as top:
            height = (self.length - top).at_most(_RUN)
            with loop(0, (height + _PICKS - 1) & -_PICKS) as row:
                (numbers + row).store(self.number_of(top + row.at_most(height - 1)))
            with loop(0, self.width, lanes) as left:
                columns = (self.width - left).at_most(lanes)
                with loop(0, columns) as place:
                    self._convert_column(left + place, numbers, height, picked, panel + place * _RUN)
                with loop(0, height, lanes) as row:
                    square = [(panel + (columns - 1).at_most(i) * _RUN + row).load(lanes) for i in range(lanes)]
                    for i, values in enumerate(turned(square)):
                        with when(row + i < height):
                            store(top + row + i, left, where(first_lanes(columns, lanes), values, 0))

    def _locate(self, column: Value) -> list[Value]:
        """Its address, the bytes from row to row, and its type code."""
        place = [Variable(x) for x in (self.source + column * self.column_bytes, self.row_bytes, self.type_code)]
        with when(self.type_code.compare("==", OBJECT)):
            vector = place[0].get().as_pointer(INT64).load()
            found = read_data(vector), read_stride(vector, 0), read_type_code(vector)
            for variable, value in zip(place, found, strict=True):
                variable.set(value)
        return [variable.get() for variable in place]

    def _convert_column(self, column: Value, numbers: Value, height: Value, picked: Value, to: Value) -> None:
        """Values that are not adjacent are first brought together in `picked`."""
        start, step, code = self._locate(column)
        later, later_step, _ = self._locate((column + _COLUMNS_AHEAD).at_most(self.width - 1))
        is_adjacent = ~_is_given(self.order) & step.compare("==", _itemsize(code))
        with when(is_adjacent):
            prefetch_range(later + numbers.load() * later_step, height * later_step.at_most(8))
        for size in cases(where(is_adjacent, 0, _itemsize(code)), (1, 2, 4, 8)):
            with loop(0, height, _PICKS) as row:
                for i in range(_PICKS):
                    number, element = (numbers + row + i).load(), ir.IntType(8 * size)
                    prefetch(later + number * later_step)
                    (picked.as_pointer(element) + row + i).store((start + number * step).as_pointer(element).load())
        start, lanes = where(is_adjacent, start + numbers.load() * step, picked), self.zero.lanes
        mean, factor = (Variable(step.like(value).convert(_DOUBLE)) for value in (0, 1))
        with when(_is_given(self.scaling)):
            mean.set((self.scaling + column).load())
            factor.set((self.scaling + column + self.scaling_stride).load())
        for key in cases(code, READABLE):
            for row, inside in _vectors(height, lanes):
                values = _load(start + row * READABLE[key].itemsize, READABLE[key], lanes, inside).convert(_DOUBLE)
                scaled = (values - mean.get().splat(lanes)) * factor.get().splat(lanes)
                (to + row).store(scaled.convert(self.zero.element))


@routine("piiiiiiiNiDiD")
def gather_rows(*arguments: Value) -> None:
    """Copy `length` rows from the address `source`: those in `order`, or if that is null those from `first` on.

    With the type code of objects, `source` lists one vector per column. `scaling` is null, or a row of means above a
    row of factors. The last argument, after those of `_Gather`, becomes 1 if a value is not finite.
    """
    gather, bad_input = _Gather(*arguments[:-1]), arguments[-1]
    builder, poison = bad_input.builder, Variable(gather.zero.as_integers())

    def store(row: Value, column: Value, values: Value) -> None:
        (gather.rows + row * gather.stride + column).store(values)
        poison.set(poison.get() | (values - values).as_integers())  # zero unless a value is not finite

    size = _itemsize(gather.type_code)
    has_rows = (size > 0) & (gather.column_bytes.compare("==", size) | gather.width.compare("==", 1))
    with builder.if_else(has_rows.raw) as (then, otherwise):
        with then:
            gather.by_rows(store)
        with otherwise:
            gather.by_columns(store)
    flags = poison.get().as_floats().compare("!=", 0)
    with when(Value(builder, builder.bitcast(flags.raw, ir.IntType(flags.lanes))).compare("!=", 0)):
        bad_input.store(bad_input.load().like(1))
