"""Reading users' rows into scratch: converted, scaled and checked in one pass, and never past an array's end."""

from functools import partial

from llvmlite import ir
from numba import types

from . import target
from .memory import FLOAT32, FLOAT64, UINT8, emitted
from .routines import cases, routine, when
from .vectors import INT32, INT64, Value, Variable, first_lanes, lane_numbers, loop, where

_ELEMENTS = {FLOAT32: (ir.FloatType(), 4), FLOAT64: (ir.DoubleType(), 8), UINT8: (ir.IntType(8), 1)}


@routine("piiiiiiiIDiD")
def gather_rows(
    rows: Value,
    stride: Value,
    count: Value,
    width: Value,
    source: Value,
    type_code: Value,
    row_bytes: Value,
    column_bytes: Value,
    order: Value,
    scaling: Value,
    scaling_stride: Value,
    bad_input: Value,
) -> None:
    """Copy the rows numbered `order[:count]`, or with a null `order` the first ones, from the address `source`.

    `scaling` is null, or a row of means above a row of factors. `bad_input` becomes 1 if a value is not finite.
    """
    builder, zero = rows.builder, rows.load().like(0)
    is_ordered, is_scaled = (Value(builder, builder.ptrtoint(p.raw, INT64)) > 0 for p in (order, scaling))
    itemsize = where(type_code.compare("==", FLOAT32), 4, where(type_code.compare("==", FLOAT64), 8, width.like(1)))
    is_dense = column_bytes.compare("==", itemsize) | width.compare("==", 1)
    variant = type_code * 4 + where(is_dense, 2, width.like(0)) + where(is_scaled, 1, width.like(0))
    for key in cases(variant, [code * 4 + flags for code in _ELEMENTS for flags in range(4)]):
        element, size = _ELEMENTS[key // 4]
        lanes, step = (target.lanes(zero.itemsize), width.like(size)) if key & 2 else (1, column_bytes)
        statistics = [scaling, scaling + scaling_stride] if key & 1 else []
        whole, poison = width & -lanes, Variable(zero.splat(lanes).as_integers())
        with loop(0, count) as row:
            number = Variable(row)
            with when(is_ordered):
                number.set((order + row).load())
            copy = partial(
                _copy, source + number.get() * row_bytes, step, element, statistics, rows + row * stride, poison
            )
            with loop(0, whole, lanes) as column:
                copy(column, None)
            with when(whole < width):
                copy(whole, first_lanes(width - whole, lanes))
        flags = poison.get().as_floats().compare("!=", 0)
        with when(Value(builder, builder.bitcast(flags.raw, ir.IntType(lanes))).compare("!=", 0)):
            bad_input.store(bad_input.load().like(1))


def _copy(
    source: Value,
    step: Value,
    element: ir.Type,
    statistics: list[Value],
    to: Value,
    poison: Variable,
    column: Value,
    inside: Value | None,
) -> None:
    lanes = poison.get().lanes
    values = (source + column * step).as_pointer(element).load(lanes, inside)
    if not values.is_float:
        values = values.convert(INT32) & 0xFF
    if statistics:
        mean, factor = ((row + column).load(lanes, inside) for row in statistics)
        values = (values.convert(ir.DoubleType()) - mean) * factor
    values = values.convert(to.load().element)
    (to + column).store(values)
    poison.set(poison.get() | (values - values).as_integers())  # zero unless a value is not finite


def _one_hot(row: Value, width: Value, index: Value) -> None:
    lanes = target.lanes(row.load().itemsize)
    with loop(0, width, lanes) as first:
        is_hot = lane_numbers(row.builder, lanes).compare("==", (index - first).convert(INT32).splat(lanes))
        (row + first).store(where(is_hot, row.load().like(1).splat(lanes), 0))


def _copy_row(to: Value, padded: Value, width: Value) -> None:
    """The last vector is cut to the width."""
    lanes = target.lanes(to.load().itemsize)
    whole = width & -lanes
    with loop(0, whole, lanes) as first:
        (to + first).store((padded + first).load(lanes))
    if target.HAS_AVX512:
        (to + whole).store((padded + whole).load(lanes), first_lanes(width - whole, lanes))
    else:  # masked stores are slow or missing
        with loop(whole, width) as column:
            (to + column).store((padded + column).load())


def _add_scaled_row(to: Value, source: Value, factor: Value, width: Value) -> None:
    """Both rows are padded, and what the padding of `source` holds is not added."""
    lanes = target.lanes(factor.itemsize)
    with loop(0, width, lanes) as first:
        values = where(first_lanes(width - first, lanes), (source + first).load(lanes), 0)
        (to + first).store(values.fma(factor.splat(lanes), (to + first).load(lanes)))


add_scaled_row = emitted(lambda *arguments: types.void, _add_scaled_row)
one_hot = emitted(lambda *arguments: types.void, _one_hot)
copy_row = emitted(lambda *arguments: types.void, _copy_row)
