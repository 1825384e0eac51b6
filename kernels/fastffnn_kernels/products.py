"""Matrix products, cut into register tiles and blocked for the caches."""

import numpy as np

from .memory import Matrix, Pointer, advance, itemsize_of
from .native import inlined, kernel
from .records import Method
from .target import VECTOR_BYTES
from .tiles import MOST_ROWS, MOST_VECTORS, SHAPE, dots, tiles, transpose

DEPTH = 256
ONE_ROW_DEPTH = 32
PANEL_BYTES = DEPTH * MOST_VECTORS * VECTOR_BYTES
_DOT_COLUMNS = 8 * MOST_VECTORS
ZEROS = 64  # enough for the widest tile or run of dots


@inlined
def _next_size(remaining: int, most: int) -> int:
    """As large a piece as may be, except that the last two are alike: a sliver would run slowly."""
    return remaining if remaining <= most else most if remaining >= 2 * most else (remaining + 1) >> 1


@inlined
def _multiply_by_dots(a: Matrix, b: Matrix, c: Matrix, start: Matrix, floor: float) -> None:
    left = 0
    while left < c.columns:
        width = min(MOST_VECTORS, c.columns - left)
        across = min(_DOT_COLUMNS, c.columns - left) // MOST_VECTORS if width == MOST_VECTORS else 1
        top, height = 0, MOST_ROWS[width]
        while top < c.rows:
            height = height if top + height <= c.rows else 1
            count = c.rows - top if height == 1 else (c.rows - top) // height
            dots(
                advance(a.data, top * a.stride), a.stride, advance(b.data, left * b.column_stride), b.column_stride,
                advance(c.data, top * c.stride + left), c.stride, advance(start.data, left * start.column_stride), floor,
                a.columns, height * SHAPE + width, count, across,
            )  # fmt: skip
            top += count * height
        left += across * width


@kernel
def multiply(a: Matrix, b: Matrix, c: Matrix, start: Matrix, floor: float, method: int, panel: Pointer) -> None:
    """`c = max(a @ b + start, floor)`. A `start` whose strides are both 0 is a short row of zeros."""
    if method == Method.DOTS:
        _multiply_by_dots(a, b, c, start, floor)
        return
    lanes = VECTOR_BYTES // itemsize_of(c.data)
    vectors = (c.columns + lanes - 1) // lanes
    most_depth = ONE_ROW_DEPTH if method == Method.ONE_ROW and b.stride > 2 * MOST_VECTORS * lanes else DEPTH
    k = 0
    while True:
        depth = _next_size(a.columns - k, most_depth // lanes * lanes)
        depth = depth if k + depth == a.columns else (depth + lanes - 1) // lanes * lanes
        is_last = k + depth == a.columns
        vector = 0
        while vector < vectors:
            width, left = _next_size(vectors - vector, MOST_VECTORS), vector * lanes
            b_data, b_stride = advance(b.data, k * b.stride + left * b.column_stride), b.stride
            if method == Method.PACKED:
                transpose(b_data, b.column_stride, panel, width * lanes, min(width * lanes, c.columns - left), depth)
                b_data, b_stride = panel, width * lanes
            top, height = 0, MOST_ROWS[width]
            while top < c.rows:
                height = min(height, c.rows - top)
                count = 1 if c.rows - top < 2 * height else (c.rows - top) // height
                tiles(
                    advance(a.data, top * a.stride + k * a.column_stride), a.stride, a.column_stride, b_data, b_stride,
                    advance(c.data, top * c.stride + left), c.stride,
                    advance(start.data, top * start.stride + left * start.column_stride), start.stride,
                    floor if is_last else -np.inf, depth, (0 if method == Method.ONE_ROW else height) * SHAPE + width, count,
                )  # fmt: skip
                top += count * height
            vector += width
        if is_last:
            return
        k, start = k + depth, c
