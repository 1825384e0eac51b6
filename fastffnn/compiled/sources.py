"""Where the kernels read a table from: the user's own memory, or a window of rows that is refilled as they go."""

import mmap
from collections.abc import Callable
from typing import Any

import numpy as np

from fastffnn_kernels.gathering import READABLE

from ..rows import CHUNK_VALUES, Index, Rows

_WINDOW_BYTES, _MAPPED_WINDOW_BYTES = 48 << 20, 8 << 20
_COPYING_ROWS = 600  # the copy's own scratch holds about so many, up to its limit
_SORTING_BYTES = 16  # per row of a window
# Writes the rows with these numbers, or all, into an array: scaled, in the network's dtype and stored by rows.
Copier = Callable[[Rows, np.ndarray | None, np.ndarray], None]


class Source:
    """`table` is in the user's units if there is a `scaling` to apply."""

    origin = -1  # or the position in the epoch of the table's first row
    window_rows = 0  # the most to stage at once, or 0 if the table is whole

    def __init__(self, table: np.ndarray, scaling: np.ndarray | None) -> None:
        self.table, self.scaling = table, scaling

    def stage(self, index: Index, position: int) -> None:
        """Make ready the rows that come next, from this position in the epoch."""


class _Converted(Source):
    """NumPy converts what the kernels cannot read."""

    def __init__(self, rows: Rows, scaling: np.ndarray | None, dtype: np.dtype) -> None:
        super().__init__(np.empty(0, dtype if scaling is None else np.float64), scaling)
        self._rows, self.window_rows = rows, max(1, CHUNK_VALUES // rows.width)

    def stage(self, index: Index, position: int) -> None:
        self.table, self.origin = self._rows.dense(index, self.table.dtype), position


class _Whole(Source):
    """A scaled copy of all the rows, which is kept as their `prepared`."""

    def __init__(self, table: np.ndarray, scaled_by: np.ndarray | None) -> None:
        super().__init__(table, None)
        self.scaled_by = scaled_by


class _Windowed(Source):
    """A scaled copy of the rows that come next."""

    def __init__(self, rows: Rows, copy: Copier, window_rows: int, dtype: np.dtype) -> None:
        super().__init__(np.empty((window_rows, rows.width), dtype), None)
        self._rows, self._copy, self.window_rows = rows, copy, window_rows

    def stage(self, index: Any, position: int) -> None:
        if len(self.table) < len(index):  # one slab, which may be larger than a window
            self.table = np.empty((len(index), self._rows.width), self.table.dtype)
        self._copy(self._rows, index, self.table)
        self.origin = position


def readable(values: np.ndarray) -> np.ndarray | None:
    """The kernels go by type code, and one type can have two: `long` and `long long`, say."""
    dtype = values.dtype
    if not dtype.isnative or dtype.kind not in "biuf":  # other libraries' types reuse NumPy's letters
        return None
    if ord(dtype.char) in READABLE:
        return values
    twin = np.dtype(f"{'u' if dtype.kind == 'b' else dtype.kind}{dtype.itemsize}") if dtype.kind != "f" else dtype
    return values.view(twin) if ord(twin.char) in READABLE else None


def readable_vector(values: np.ndarray) -> np.ndarray:
    if (view := readable(values)) is not None:
        return view
    with np.errstate(over="ignore"):
        return values.astype(np.float64)


def _in_place(rows: Rows) -> np.ndarray | None:
    if not rows.columns:
        return readable(rows.values) if isinstance(rows.values, np.ndarray) else None
    columns = np.fromiter(map(readable, rows.columns), object, rows.width)
    return None if any(column is None for column in columns) else columns[None]


def _is_mapped(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


def source_of(rows: Rows, scaling: np.ndarray | None, dtype: np.dtype) -> Source:
    if rows.prepared and rows.prepared.scaled_by is scaling:
        return rows.prepared
    table = _in_place(rows)
    return _Converted(rows, scaling, dtype) if table is None else Source(table, scaling)


def for_shuffling(source: Source, rows: Rows, dtype: np.dtype, copy: Copier) -> Source:
    """Stored by columns, a shuffled row costs a cache miss per value, so training reads a copy that is stored by rows.

    A table that fits one window is copied once, as is one that needs converting. A larger one is copied in every epoch.
    """
    if not source.window_rows:
        table = source.table
        is_by_rows = table.dtype != object and abs(table.strides[1]) <= abs(table.strides[0])
        if is_by_rows or rows.width == 1:
            return source
    room, row_bytes = _MAPPED_WINDOW_BYTES if _is_mapped(rows.values) else _WINDOW_BYTES, rows.width * dtype.itemsize
    room -= min(_COPYING_ROWS * row_bytes, room // 2)
    if rows.count * row_bytes <= room:
        rows.prepared = None  # any earlier copy goes first
        whole = _Whole(np.empty((rows.count, rows.width), dtype), source.scaling)
        copy(rows, None, whole.table)
        rows.prepared = whole
        return whole
    if source.window_rows:
        return source
    return _Windowed(rows, copy, max(1, room // (row_bytes + _SORTING_BYTES)), dtype)
