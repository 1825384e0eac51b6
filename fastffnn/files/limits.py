"""What a file may ask of the process that loads it."""

from itertools import pairwise

from ..architecture import Architecture

# These are set well above the memory that they stand for, so that `max_bytes` bounds the time to load and to compile.
BYTES_PER_HEADER_BYTE = 128
BYTES_PER_LAYER = 1 << 16
BYTES_PER_NODE = 1 << 16
BYTES_PER_FUNCTION = 1 << 20
_WIDEST_VECTOR_BYTES = 64


class Refusal(Exception):
    """Why a file that may well be undamaged is not loaded, in words that follow its name."""


class Budget:
    """Counts what a file claims against `max_bytes`, before it is allocated."""

    def __init__(self, max_bytes: float) -> None:
        self._max_bytes, self._spent = max_bytes, 0

    def spend(self, size: int, purpose: str) -> None:
        self._spent += size
        if self._spent > self._max_bytes:
            raise Refusal(
                f"is too large: with {purpose} it needs {self._spent:,} bytes or more, over "
                f"max_bytes={self._max_bytes:,}; raise max_bytes if you trust the file"
            )


def state_bytes(architecture: Architecture) -> int:
    """Parameters and both moments, padded as the widest vectors would pad them, so that every machine agrees."""
    itemsize = architecture.dtype.itemsize
    lanes = _WIDEST_VECTOR_BYTES // itemsize
    widths = [size + -size % lanes for size in architecture.sizes]
    return 3 * itemsize * sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths))
