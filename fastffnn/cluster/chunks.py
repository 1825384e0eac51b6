"""Any table, lazy or not, as chunks of whole rows."""

import math
import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import dask
import numpy as np
from dask.task_spec import TaskRef
from dask.utils import parse_bytes

from ..frames import select_columns
from ..rows import as_array, as_table, is_lazy, is_sparse, read_inputs
from .graph import Graph
from .storage import stacked


class Chunks:
    """`lengths` are NaN where Dask does not know them, and `like` is a table of the same kind that costs nothing."""

    def __init__(self, name: str, table: Any, columns: tuple[Any, ...] | None = None) -> None:
        self.name, self.is_lazy = name, is_lazy(table)
        self.is_sparse = is_sparse(getattr(table, "_meta", table))
        self.lengths: list[Any]
        if not self.is_lazy:
            table = select_columns(name, table, columns)
            self.like = table if hasattr(table, "iloc") else as_table(name, table)
            self._tasks, self._keys, self.lengths = {}, [], list(self.like.shape[:1])
        elif not hasattr(table, "_meta"):
            raise TypeError(f"{name} must be a Dask array, DataFrame or Series, got {type(table).__name__}")
        else:
            blocks = list(self._of_frame(table, columns) if hasattr(table._meta, "iloc") else self._of_array(table))
            self._tasks, self._keys = dict(blocks[0].dask), [block.key for block in blocks]
        if not self.like.ndim:
            raise ValueError(f"{name} must have one row per sample, got shape ()")

    def _of_array(self, array: Any) -> Any:
        if any(map(math.isnan, array.shape[1:])):
            array = array.copy().compute_chunk_sizes()
        if array.ndim == 2 and array.numblocks[1] > 1:
            joined_bytes = max(array.chunks[0]) * array.shape[1] * array.itemsize
            too_large = joined_bytes > parse_bytes(dask.config.get("array.chunk-size")) and array.dtype != object
            array = array.rechunk({0: "auto", 1: -1} if too_large else {1: -1}, method="tasks")
        self.like = np.broadcast_to(np.zeros((), array.dtype), [0 if math.isnan(n) else n for n in array.shape])
        self.lengths = list(array.chunks[0]) if array.ndim else []
        return array.to_delayed().flat

    def _of_frame(self, frame: Any, columns: tuple[Any, ...] | None) -> Any:
        self.like = select_columns(self.name, frame._meta, columns)
        if self.like.shape != frame._meta.shape:  # so that Parquet reads no other columns
            frame = frame[list(self.like.columns)]
        partitions = frame.to_delayed()
        self.lengths = [math.nan] * len(partitions)
        return partitions

    @property
    def shape(self) -> tuple[int, ...]:
        return sum(self.lengths), *self.like.shape[1:]

    @property
    def is_measured(self) -> bool:
        return not any(map(math.isnan, self.lengths))

    def chunk(self, graph: Graph, index: int) -> TaskRef:
        graph.include(self._tasks)
        return TaskRef(self._keys[index])

    def cut(self, graph: Graph, blocks: list[range]) -> Iterator[TaskRef]:
        """These ranges of rows, wherever the chunks' own borders are."""
        borders = [0, *accumulate(self.lengths)]
        for block in blocks:
            start, stop = block.start, block.stop
            if not self.is_lazy:
                yield graph.constant(_rows(self.like, slice(start, stop)))
                continue
            indices = range(bisect_right(borders, start) - 1, bisect_right(borders, stop - 1))
            chunks = [self.chunk(graph, i) for i in indices]
            if borders[indices[0]] == start and borders[indices[0] + 1] == stop:
                yield chunks[0]
            else:
                ranges = [slice(max(0, start - borders[i]), stop - borders[i]) for i in indices]
                yield graph.add(_recut, ranges, *chunks)


def _rows(table: Any, rows: slice) -> Any:
    if is_sparse(table):
        return table.tocsr()[rows]
    return table.iloc[rows] if hasattr(table, "iloc") else as_array("a chunk", table)[rows]


def _recut(ranges: list[slice], *chunks: Any) -> Any:
    return stacked([_rows(chunk, rows) for chunk, rows in zip(chunks, ranges, strict=True) if chunk.shape[0]])


def input_chunks(X: Any, width: int, columns: tuple[Any, ...] | None, name: str = "X") -> tuple[Chunks, bool]:
    """The chunks of `X`, checked as far as can be without computing, and whether it was one sample."""
    chunks = Chunks(name, X, columns)
    single = read_inputs(chunks.like[:0] if hasattr(chunks.like, "iloc") else chunks.like, width, None, name)[1]
    return Chunks(name, np.reshape(X, (1, width))) if single else chunks, single


@contextmanager
def rows_counted_from(start: float, chunk: int = 0) -> Iterator[None]:
    """Make an error about a chunk name the row by its place in the whole, or else name the chunk."""

    def relocated(match: re.Match[str]) -> str:
        return f"{match[0]} of chunk {chunk}" if math.isnan(start) else f"in row {start + int(match[1])}"

    try:
        yield
    except ValueError as error:
        error.args = (re.sub(r"in row (\d+)", relocated, str(error)),)
        raise
