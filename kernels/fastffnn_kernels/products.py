"""Matrix products, cut into register tiles and blocked for the caches."""

from typing import NamedTuple

import numpy as np

from .memory import Matrix, Pointer, address_of, advance, int32_at, int64_at, itemsize_of, stack
from .native import inlined, kernel
from .records import ORDER_BYTES, Method
from .target import CACHE_LINE, VECTOR_BYTES
from .tiles import LISTED, MOST_ROWS, MOST_VECTORS, ONE_ROW_VECTORS, SHAPE, dots, tiles, transpose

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
    """What a product fetches while it works: rows of X that the next block will need, and weights to be stepped."""

    address: int  # 0 for none
    order: int  # 0 if they are as many bytes as the left operand has; else the address of one row number per step
    row_bytes: int
    column_bytes: int  # for each row of the left operand, which is X transposed
    claimed: int  # 0, or the address of a matrix shaped as the result, which this core is about to write
    claimed_stride: int  # in bytes


NOTHING_AHEAD = Ahead(0, 0, 0, 0, 0, 0)
_COUNTING = np.arange(_DEPTH, dtype=np.int32)
_CACHED_BYTES = 768 << 10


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
                a.columns, height * SHAPE + width, count, across, 0 if left else ahead,
            )  # fmt: skip
            top += count * height
        left += across * width


@inlined
def _aim(listed: Pointer, address: int, per_tile: int, per_number: int, numbers: int) -> bool:
    listed[0], listed[1], listed[2], listed[3] = address, per_tile, per_number, numbers
    return True


@inlined
def _aim_ahead(listed: Pointer, ahead: Ahead, b: Matrix, c: Matrix, k: int, depth: int, left: int, width: int) -> bool:
    """Choose what a column of tiles fetches, if anything: first the rows of X, else the next panel of a large `b`."""
    itemsize, height, counting = itemsize_of(c.data), MOST_ROWS[width], _COUNTING.ctypes.data
    if ahead.address and not left:
        if ahead.order:
            return _aim(
                listed, ahead.address, height * ahead.column_bytes, ahead.row_bytes, ahead.order + ORDER_BYTES * k
            )
        step = height * itemsize
        return _aim(listed, ahead.address + k * c.rows * itemsize, depth * step, step, counting)
    if b.rows * b.stride * itemsize < _CACHED_BYTES:
        return False
    right = left + width * VECTOR_BYTES // itemsize
    following = advance(b.data, k * b.stride + right if right < c.columns else (k + depth) * b.stride)
    per_tile = min(CACHE_LINE, -(-MOST_VECTORS * VECTOR_BYTES * height // c.rows))
    return _aim(listed, address_of(following), per_tile, b.stride * itemsize, counting)


@inlined
def _list_non_zeros(row: Pointer, count: int, places: Pointer) -> int:
    found = 0
    for i in range(count):
        places[found] = i
        found += row[i] != 0
    return found


@kernel
def multiply(a: Matrix, b: Matrix, c: Matrix, into: Sum, method: int, panel: Pointer, ahead: Ahead) -> None:
    """`c` becomes `a @ b`, finished as `into` says."""
    start, lanes = into.start, VECTOR_BYTES // itemsize_of(c.data)
    if method == Method.DOTS:
        _multiply_by_dots(a, b, c, start, into.floor, a.rows * a.stride if ahead.address else 0)
        return
    is_one_row = method == Method.ONE_ROW or method == Method.SKIPPING
    vectors, widest = (c.columns + lanes - 1) // lanes, ONE_ROW_VECTORS if is_one_row else MOST_VECTORS
    listed, places, k = stack(4, int64_at(0)), stack(_DEPTH, int32_at(0)), 0
    while True:
        depth = _next_size(a.columns - k, _DEPTH)
        is_last = k + depth == a.columns
        steps = depth = depth if is_last else (depth + lanes - 1) & -lanes
        a_data, is_listed, vector = advance(a.data, k * a.column_stride), False, 0
        if method == Method.SKIPPING:
            steps, is_listed = _list_non_zeros(a_data, depth, places), _aim(listed, 0, 0, 0, address_of(places))
        while vector < vectors:
            width, left = _next_size(vectors - vector, widest), vector * lanes
            columns, top, height = min(width * lanes, c.columns - left), 0, 1 if is_one_row else MOST_ROWS[width]
            b_data, b_stride = advance(b.data, k * b.stride + left * b.column_stride), b.stride
            if method == Method.PACKED:
                transpose(b_data, b.column_stride, panel, width * lanes, columns, depth)
                b_data, b_stride = panel, width * lanes
            elif method == Method.TILES:
                is_listed = c.rows >= height and _aim_ahead(listed, ahead, b, c, k, depth, left, width)
            while top < c.rows:
                height = min(height, c.rows - top)
                count = 1 if c.rows - top < 2 * height else (c.rows - top) // height
                shape = (0 if is_one_row else height) * SHAPE + width + LISTED * (is_listed and not top)
                claimed = ahead.claimed and ahead.claimed + top * ahead.claimed_stride + vector * VECTOR_BYTES
                tiles(
                    advance(a_data, top * a.stride), a.stride, a.column_stride, b_data, b_stride,
                    advance(c.data, top * c.stride + left), c.stride,
                    advance(start.data, top * start.stride + left * start.column_stride), start.stride,
                    into.gain, into.floor if is_last else -np.inf, steps, columns, shape, count, listed,
                    claimed, ahead.claimed_stride,
                )  # fmt: skip
                top += count * height
            vector += width
        if is_last:
            return
        k, start = k + depth, c
