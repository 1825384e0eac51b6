"""Vector loops over one padded row, which are inlined into the kernels."""

from numba import types

from . import target
from .memory import emitted
from .vectors import INT32, Value, first_lanes, lane_numbers, loop, where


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
