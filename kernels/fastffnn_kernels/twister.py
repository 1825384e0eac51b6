"""`RandomState.shuffle`, compiled: on a small network, NumPy's own takes as long as the epoch that it orders.

The generator is MT19937, whose stream NumPy promises never to change for `RandomState`.
"""

import functools
from typing import Any

import numpy as np
from numba import int32, int64, uint32

from .native import compile_entry, inlined, kernel

_WORDS, _REACH = 624, 397


def shuffle_epochs(key: np.ndarray, position: int, previous: np.ndarray, orders: np.ndarray) -> int:
    """Fill each row of `orders` with a shuffle of the one before. Advance `key`, and return the new position in it."""
    return _entry()(key, position, previous, orders, np.empty(_WORDS, np.uint32), np.empty(len(previous), np.uint32))


@functools.cache
def _entry() -> Any:
    signature = int64(uint32[::1], int64, int32[::1], int32[:, ::1], uint32[::1], uint32[::1])
    return compile_entry("twister", _shuffle_epochs, signature, nogil=True)


@inlined
def _twisted(word: Any, following: Any, distant: Any) -> Any:
    joined = (word & 0x80000000) | (following & 0x7FFFFFFF)
    return distant ^ (joined >> 1) ^ (-(joined & 1) & 0x9908B0DF)


@kernel
def _advance(key: np.ndarray) -> None:
    for i in range(_WORDS - _REACH):
        key[i] = _twisted(key[i], key[i + 1], key[i + _REACH])
    for i in range(_REACH - 1):
        j = i + _WORDS - _REACH
        key[j] = _twisted(key[j], key[j + 1], key[i])
    key[_WORDS - 1] = _twisted(key[_WORDS - 1], key[0], key[_REACH - 1])


@kernel
def _temper(key: np.ndarray, words: np.ndarray) -> None:
    for i in range(_WORDS):
        word = key[i]
        word = np.uint32(word ^ (word >> 11))
        word = np.uint32(word ^ ((word << 7) & 0x9D2C5680))
        word = np.uint32(word ^ ((word << 15) & 0xEFC60000))
        words[i] = word ^ (word >> 18)


def _shuffle_epochs(
    key: np.ndarray, position: int, previous: np.ndarray, orders: np.ndarray, words: np.ndarray, partners: np.ndarray
) -> int:
    count = len(previous)
    _temper(key, words)
    for epoch in range(len(orders)):
        place, mask = count - 1, 0xFFFFFFFF
        while place > 0:
            while mask >> 1 >= place:
                mask >>= 1
            if position == _WORDS:
                _advance(key)
                _temper(key, words)
                position = 0
            # A draw above `place` is overwritten by the next. A branch on it would be mispredicted one time in four.
            while position < _WORDS and place > mask >> 1:
                partner = words[np.uint64(position)] & mask
                partners[np.uint64(place)] = partner
                place -= partner <= place
                position += 1
        order, source = orders[epoch], orders[epoch - 1] if epoch else previous
        for i in range(count):
            order[i] = source[i]
        for place in range(count - 1, 0, -1):
            here, there = np.uint64(place), partners[np.uint64(place)]
            order[here], order[there] = order[there], order[here]
    return position
