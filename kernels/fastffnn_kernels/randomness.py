"""Batch orders and dropout masks from a counter, so that no thread's progress can change them."""

import numpy as np

from . import target
from .memory import address_of, data_of, int32_at
from .native import inlined
from .processor import fetch
from .records import ORDER_BYTES
from .routines import routine
from .vectors import INT32, Value, lane_numbers, loop, where

_CACHED_ROWS, _SWAPS_AHEAD = 1 << 20, 64


@inlined
def draw(key: int, counter: int) -> np.uint64:
    """The `counter`th output of SplitMix64 from the state `key`."""
    x = np.uint64(key) + np.uint64(counter + 1) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@inlined
def _partner(key: int, i: int) -> np.int64:
    return np.int64(((draw(key, i) >> np.uint64(32)) * np.uint64(i + 1)) >> np.uint64(32))


def shuffle(rows: int, orders: int, count: int, key: int, first_epoch: int, epochs: int) -> None:
    """Fisher and Yates: each row in turn swaps with a random one of those up to it. `rows` may be 0 for all."""
    for epoch in range(epochs):
        order = int32_at(data_of(orders) + ORDER_BYTES * epoch * count)
        order_key = draw(draw(key, first_epoch + epoch), 0)
        for i in range(count):
            if i > _CACHED_ROWS:
                fetch(address_of(order) + ORDER_BYTES * _partner(order_key, i + _SWAPS_AHEAD), 1)
            j = _partner(order_key, i)
            order[i] = order[j]
            order[j] = int32_at(data_of(rows))[i] if rows else i


@routine("ppiiiir")
def drop_units(a: Value, slope: Value, left: Value, right: Value, key: Value, threshold: Value, gain: Value) -> None:
    """Dropout for units `left:right` of one row. The slopes get zeros only: the backward pass applies the gain."""
    lanes = target.lanes(gain.itemsize)
    with loop(left, right, lanes) as first:
        units = lane_numbers(a.builder, lanes) + first.convert(INT32).splat(lanes)
        x = key.convert(INT32).splat(lanes) + units * 0x9E3779B9
        x = (x ^ (x >> 16)) * 0x85EBCA6B  # MurmurHash3's finaliser, which needs only 32-bit lanes
        x = (x ^ (x >> 13)) * 0xC2B2AE35
        is_kept = (x >> 1) >= threshold.convert(INT32).splat(lanes)
        activations, slopes = (a + first).load(lanes), (slope + first).load(lanes)
        factor = where(is_kept, activations.like(1), 0)
        (slope + first).store(slopes * factor)
        (a + first).store(activations * factor * gain.splat(lanes))  # last, since for ReLU `slope` is `a`
