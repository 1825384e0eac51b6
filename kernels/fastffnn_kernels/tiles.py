"""The microkernels: blocks of a matrix product that are summed in registers.

Each computes `c = max(gain * a @ b + start, floor)`. `start` has its own row stride: 0 for a bias, or that of `c` to go
on with a sum. Rows of `b`, `c` and `start` are padded to whole vectors. No element's sum depends on the tile around it.
"""

from . import target
from .processor import prefetch
from .routines import cases, routine, when
from .vectors import INT32, INT64, Value, Variable, first_lanes, loop, turned, where

MOST_VECTORS = 4 if target.REGISTERS == 32 else 3
# By a tile's width: its sums, a row of `b` and a broadcast fit the registers. Over 8 rows run out of address registers.
_SPARE = 1 if target.HAS_FMA else 2
MOST_ROWS = (0, *(min(8, (target.REGISTERS - _SPARE - width) // width) for width in range(1, MOST_VECTORS + 1)))
SHAPE = 16  # a tile's shape is `rows * SHAPE + width`; zero rows stands for one row with several sums
LISTED = 9 * SHAPE
# One row has several sums per column, to hide a multiply-add's latency, and is wide, to read `b` in long runs.
_CHAINS, ONE_ROW_VECTORS = 3, target.REGISTERS // 4
_WIDTHS = range(1, MOST_VECTORS + 1)


def _lanes(pointer: Value) -> int:
    return target.lanes(pointer.load().itemsize)


def _zeros(pointer: Value, *shape: int) -> list[list[Variable]]:
    zero = pointer.load().like(0).splat(_lanes(pointer))
    return [[Variable(zero) for _ in range(shape[1])] for _ in range(shape[0])]


@routine("piipipipirriiiiIii")
def tiles(
    a: Value,
    a_stride: Value,
    a_step: Value,
    b: Value,
    b_stride: Value,
    c: Value,
    c_stride: Value,
    start: Value,
    start_stride: Value,
    gain: Value,
    floor: Value,
    depth: Value,
    columns: Value,
    shape: Value,
    count: Value,
    ahead: Value,
    claimed: Value,
    claimed_stride: Value,
) -> None:
    """`count` tiles, one under another. `a` is only ever broadcast, so it may have any strides.

    Beyond `columns` the product counts as zero. A shape with `LISTED` added hides cache misses behind its
    arithmetic. `ahead` then holds (address, per tile, per number, numbers): step `k` of tile `t` fetches the line at
    `address + t * per tile + numbers[k] * per number`. For one row, it instead takes only the steps in `numbers`.
    If `claimed` is an address, the lines there that match each tile are fetched for writing. Its stride counts bytes.
    """
    lanes = _lanes(a)
    shapes = [rows * SHAPE + width for width in _WIDTHS for rows in range(1, MOST_ROWS[width] + 1)]
    one_row = range(1, ONE_ROW_VECTORS + 1)
    listed = [LISTED + shape for shape in (*one_row, *(MOST_ROWS[width] * SHAPE + width for width in _WIDTHS))]
    for key in cases(shape, [*one_row, *shapes, *listed]):
        rows, width = divmod(key % LISTED, SHAPE)
        rows, chains = (rows, 1) if rows else (1, _CHAINS)
        inside = first_lanes(columns - (width - 1) * lanes, lanes)
        address, per_tile, per_number, numbers = ((ahead + i).load() for i in range(4))
        fetched, numbers, skips = Variable(address), numbers.as_pointer(INT32), key > LISTED and chains > 1
        with loop(0, count * rows, rows) as top:
            sums = [_zeros(a, rows, width) for _ in range(chains)]
            a_rows = [a + (top + i) * a_stride for i in range(rows)]
            if chains == 1:
                with when(claimed > 0), loop(top, top + rows) as row:
                    for line in range(0, width * target.VECTOR_BYTES, target.CACHE_LINE):
                        prefetch(claimed + row * claimed_stride + line, to_write=True)
            whole = depth / chains * chains
            with loop(0, whole, chains) as k:
                for offset, chain in enumerate(sums):
                    step = (numbers + k + offset).load().convert(INT64) if skips else k + offset
                    _add_outer_product(chain, a_rows, step * a_step, b + step * b_stride)
                if key > LISTED and not skips:
                    prefetch(fetched.get() + (numbers + k).load().convert(INT64) * per_number)
            fetched.set(fetched.get() + per_tile)
            if chains > 1:
                with loop(whole, depth) as k:
                    step = (numbers + k).load().convert(INT64) if skips else k
                    _add_outer_product(sums[0], a_rows, step * a_step, b + step * b_stride)
            for i in range(rows):
                start_row, c_row = start + (top + i) * start_stride, c + (top + i) * c_stride
                for j in range(width):
                    total = _pairwise([chain[i][j].get() for chain in sums])
                    total = where(inside, total, 0) if j == width - 1 else total
                    total = total.fma(gain.splat(lanes), (start_row + j * lanes).load(lanes))
                    (c_row + j * lanes).store(total.at_least(floor.splat(lanes)))


def _add_outer_product(sums: list[list[Variable]], a_rows: list[Value], a_offset: Value, b_row: Value) -> None:
    lanes = _lanes(b_row)
    b_vectors = [(b_row + j * lanes).load(lanes) for j in range(len(sums[0]))]
    for row_sums, a_row in zip(sums, a_rows, strict=True):
        broadcast = (a_row + a_offset).load().splat(lanes)
        for total, b_vector in zip(row_sums, b_vectors, strict=True):
            total.set(broadcast.fma(b_vector, total.get()))


def _pairwise(terms: list[Value]) -> Value:
    half = len(terms) // 2
    return _pairwise(terms[:half]) + _pairwise(terms[half:]) if half else terms[0]


@routine("pipipipriiiii")
def dots(
    a: Value,
    a_stride: Value,
    b: Value,
    b_stride: Value,
    c: Value,
    c_stride: Value,
    start: Value,
    floor: Value,
    depth: Value,
    shape: Value,
    count: Value,
    across: Value,
    ahead: Value,
) -> None:
    """`count` by `across` tiles of `a @ b.T`, where both are read along their rows and `b` is padded with zeros.

    A tile's width counts columns here. It has one row or the most, `start` is one row, and the gain is 1.
    What lies `ahead` elements after `a` is fetched meanwhile.
    """
    lanes = _lanes(a)
    last = (depth - 1) & -lanes
    for key in cases(shape, [rows * SHAPE + width for width in _WIDTHS for rows in (1, MOST_ROWS[width])]):
        rows, width = divmod(key, SHAPE)
        with loop(0, count * rows, rows) as top, loop(0, across * width, width) as left:
            sums = _zeros(a, rows, width)
            a_rows = [a + (top + i) * a_stride for i in range(rows)]
            b_rows = [b + (left + j) * b_stride for j in range(width)]
            with loop(0, last, lanes) as k:
                _add_products(sums, a_rows, b_rows, k, None)
                for row in a_rows if rows > 1 else ():
                    prefetch(row + k + ahead)
            _add_products(sums, a_rows, b_rows, last, first_lanes(depth - last, lanes))
            totals = _sum_lanes([total.get() for row_sums in sums for total in row_sums])
            for i in range(rows):
                row = totals.shuffle(range(i * width, (i + 1) * width)) + (start + left).load(width)
                (c + (top + i) * c_stride + left).store(row.at_least(floor.splat(width)))


def _add_products(
    sums: list[list[Variable]], a_rows: list[Value], b_rows: list[Value], k: Value, inside: Value | None
) -> None:
    lanes = _lanes(b_rows[0])
    b_vectors = [(row + k).load(lanes) for row in b_rows]
    for row_sums, a_row in zip(sums, a_rows, strict=True):
        a_vector = (a_row + k).load(lanes, inside)  # what follows a row may be NaN, or not there at all
        for total, b_vector in zip(row_sums, b_vectors, strict=True):
            total.set(a_vector.fma(b_vector, total.get()))


def _pairs(vectors: list[Value]) -> list[tuple[Value, Value]]:
    return list(zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False))


def _sum_lanes(vectors: list[Value]) -> Value:
    """A vector whose lane `i` is the sum of `vectors[i]`. Each round halves the terms of two vectors at once."""
    lanes = group = vectors[0].lanes
    while group > 1:
        group //= 2
        low = [i for i in range(2 * lanes) if not i & group]
        vectors = [x.shuffle(low, y) + x.shuffle([i + group for i in low], y) for x, y in _pairs(vectors)]
    while len(vectors) > 1:
        vectors = [x.shuffle(range(2 * x.lanes), y) for x, y in _pairs(vectors)]
    return vectors[0]


@routine("pipiii")
def transpose(source: Value, stride: Value, panel: Value, panel_stride: Value, rows: Value, columns: Value) -> None:
    """Write `source.T` into `panel`, in squares of whole vectors. Rows past the last one repeat it."""
    lanes = _lanes(source)
    with loop(0, rows, lanes) as top, loop(0, columns, lanes) as left:
        square = [(source + (top + i).at_most(rows - 1) * stride + left).load(lanes) for i in range(lanes)]
        for i, vector in enumerate(turned(square)):
            (panel + (left + i) * panel_stride + top).store(vector)
