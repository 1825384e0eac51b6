"""Batch orders and dropout masks from a counter: the twin of the kernels' generator, number for number."""

from typing import Any

import numpy as np


def draw(key: Any, counter: Any) -> np.ndarray:
    """The `counter`th output of SplitMix64 from the state `key`."""
    x = np.asarray(key, np.uint64) + (np.atleast_1d(counter).astype(np.uint64) + 1) * 0x9E3779B97F4A7C15
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


def shuffled(rows: np.ndarray, key: int, epoch: int) -> list[int]:
    """Fisher and Yates: each row in turn swaps with a random one of those up to it."""
    positions = np.arange(len(rows), dtype=np.uint64)
    partners = ((draw(draw(draw(key, epoch), 0), positions) >> 32) * (positions + 1)) >> 32
    order = rows.tolist()
    for i, j in enumerate(partners.tolist()):
        order[i], order[j] = order[j], order[i]
    return order


def kept_units(key: int, epoch: int, layer: int, positions: np.ndarray, width: int, rate: float) -> np.ndarray:
    """Which units survive dropout, for the samples at these positions in the epoch."""
    row_keys = draw(draw(draw(key, epoch), layer + 1), positions).astype(np.uint32)
    x = row_keys[:, None] + np.arange(width, dtype=np.uint32) * 0x9E3779B9
    x = (x ^ (x >> 16)) * 0x85EBCA6B  # MurmurHash3's finaliser, which needs only 32-bit lanes
    x = (x ^ (x >> 13)) * 0xC2B2AE35
    return (x >> 1) >= int(rate * 2**31)
