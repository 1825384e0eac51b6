"""Matrix products, cut into register tiles and blocked for the caches."""

from typing import NamedTuple

import numpy as np

from .memory import Matrix, Pointer, address_of, advance, int64_at, itemsize_of, stack
from .native import inlined, kernel
from .records import Method
from .target import CACHE_LINE, VECTOR_BYTES
from .tiles import FETCHES, MOST_ROWS, MOST_VECTORS, ONE_ROW_VECTORS, SHAPE, dots, tiles, transpose

_DEPTH = 256  # of a panel of the right operand; 64 to 1,024 ran within 5% of each other
PANEL_BYTES = _DEPTH * MOST_VECTORS * VECTOR_BYTES
_DOT_COLUMNS = 8 * MOST_VECTORS  # few enough to stay in cache for the leftover rows
ZEROS = 128  # enough for the widest tile or run of dots


class Sum(NamedTuple):
    """What becomes of a product: `max(gain * product + start, floor)`."""

    start: Matrix  # if both its strides are 0, a short row of zeros
    gain: float
    floor: float


class Ahead(NamedTuple):
    """Rows of X that the next block will need, for a product to fetch while it works."""

    address: int  # 0 for none
    order: int  # 0 if they are as many bytes as the left operand has; else the address of one row number per step
    row_bytes: int
    column_bytes: int  # for each row of the left operand, which is X transposed


NOTHING_AHEAD = Ahead(0, 0, 0, 0)
_COUNTING = np.arange(2 * _DEPTH)


@inlined
def _next_size(remaining: int, most: int) -> int:
    """As large a piece as may be, except that the last two are alike: a sliver would run slowly."""
    return remaining if remaining <= most else most if remaining >= 2 * most else (remaining + 1) >> 1


@inlined
def _multiply_by_dots(a: Matrix, b: Matrix, c: Matrix, start: Matrix, floor: float, ahead: int) -> None:
    left = 0
    while left < c.columns:
        width = min(MOST_VECTORS, c.columns - left)
        across = min(_DOT_COLUMNS, c.columns - left) // MOST_VECTORS if width == MOST_VECTORS else 1
        b_data, start_data = advance(b.data, left * b.column_stride), advance(start.data, left * start.column_stride)
        top, height = 0, MOST_ROWS[width]
        while top < c.rows:
            height = height if top + height <= c.rows else 1
            count = c.rows - top if height == 1 else (c.rows - top) // height
            dots(
                advance(a.data, top * a.stride), a.stride, b_data, b.column_stride,
                advance(c.data, top * c.stride + left), c.stride, start_data, floor,
                a.columns, height * SHAPE + width, count, across,
                ahead or address_of(c.data), min(CACHE_LINE, height * VECTOR_BYTES // across) if ahead else 0,
            )  # fmt: skip
            ahead = 0
            top += count * height
        left += across * width


@inlined
def _aim(fetching: Pointer, ahead: Ahead, k: int, depth: int, c: Matrix, height: int) -> None:
    if ahead.order:
        fetching[0], fetching[1] = ahead.address, height * ahead.column_bytes
        fetching[2], fetching[3] = ahead.row_bytes, ahead.order + 8 * k
    else:
        step = height * itemsize_of(c.data)
        fetching[0], fetching[1] = ahead.address + k * c.rows * itemsize_of(c.data), depth * step
        fetching[2], fetching[3] = step, _COUNTING.ctypes.data


@kernel
def multiply(a: Matrix, b: Matrix, c: Matrix, into: Sum, method: int, panel: Pointer, ahead: Ahead) -> None:
    """`c` becomes `a @ b`, finished as `into` says."""
    start, itemsize = into.start, itemsize_of(c.data)
    if method == Method.DOTS:
        _multiply_by_dots(a, b, c, start, into.floor, 0 if ahead.order else ahead.address)
        return
    lanes = VECTOR_BYTES // itemsize
    vectors, k = (c.columns + lanes - 1) // lanes, 0
    widest = ONE_ROW_VECTORS if method == Method.ONE_ROW else MOST_VECTORS
    fetching = stack(4, int64_at(0))
    while True:
        depth = _next_size(a.columns - k, _DEPTH)
        is_last = k + depth == a.columns
        depth = depth if is_last else (depth + lanes - 1) & -lanes
        vector = 0
        while vector < vectors:
            width, left = _next_size(vectors - vector, widest), vector * lanes
            columns = min(width * lanes, c.columns - left)
            b_data, b_stride = advance(b.data, k * b.stride + left * b.column_stride), b.stride
            if method == Method.PACKED:
                transpose(b_data, b.column_stride, panel, width * lanes, columns, depth)
                b_data, b_stride = panel, width * lanes
            top, height = 0, 1 if method == Method.ONE_ROW else MOST_ROWS[width]
            fetches = ahead.address != 0 and vector == 0 and method == Method.TILES and c.rows >= height
            if fetches:
                _aim(fetching, ahead, k, depth, c, height)
            while top < c.rows:
                height = min(height, c.rows - top)
                count = 1 if c.rows - top < 2 * height else (c.rows - top) // height
                shape = (0 if method == Method.ONE_ROW else height) * SHAPE + width + FETCHES * (fetches and top == 0)
                tiles(
                    advance(a.data, top * a.stride + k * a.column_stride), a.stride, a.column_stride,
                    b_data, b_stride,
                    advance(c.data, top * c.stride + left), c.stride,
                    advance(start.data, top * start.stride + left * start.column_stride), start.stride,
                    into.gain, into.floor if is_last else -np.inf, depth, columns, shape, count, fetching,
                )  # fmt: skip
                top += count * height
            vector += width
        if is_last:
            return
        k, start = k + depth, c
