"""Random orders of more rows than any one process could list."""

import math

import numpy as np


def permuted(rows: np.ndarray, count: int, seed: tuple[int, ...]) -> np.ndarray:
    """Where a random permutation of `range(count)` puts these rows.

    A Feistel network mixes the two digits of each number in base √count, again if the result is out of range.
    """
    base = math.isqrt(count - 1) + 1
    tables = np.random.default_rng(seed).integers(base, size=(4, base))
    places, pending = rows.copy(), np.arange(len(rows))
    while len(pending):
        high, low = np.divmod(places[pending], base)
        for table in tables:
            high, low = low, (high + table[low]) % base
        places[pending] = mixed = high * base + low
        pending = pending[mixed >= count]
    return places
