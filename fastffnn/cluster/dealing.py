"""Deals the rows into one shard per worker, held as pieces that Dask can spill and compute again.

Every row has a place in one order. Each lap along that order gives every shard a batch, and a piece is one shard's
batches from a run of laps, which is called a stretch.
"""

import math
from itertools import pairwise
from operator import getitem
from typing import NamedTuple

import numpy as np
from dask.task_spec import TaskRef

from .graph import Graph
from .order import permuted
from .storage import Part, Stored, fetch, store

# A worker holds about three pieces at once while it deals. Smaller ones mean more tasks, at about 1 ms each.
PIECE_BYTES = 32 << 20
_FAN_OUT = 32  # more pieces than this take further passes, so that tasks do not grow as chunks times pieces


class Layout(NamedTuple):
    rows: int
    batch_size: int
    shards: int
    piece_rows: int  # at most, unless one batch is larger
    key: int | None  # fixes the order; None keeps the rows' own

    @property
    def laps(self) -> int:
        return -(-self.rows // (self.batch_size * self.shards))

    @property
    def stretches(self) -> int:
        return -(-self.laps // max(1, self.piece_rows // self.batch_size))

    def laps_of(self, stretch: int) -> range:
        return range(*(-(-border * self.laps // self.stretches) for border in (stretch, stretch + 1)))

    def rows_in(self, laps: range, shard: int) -> int:
        """Only the very last lap can be short."""
        last_batch = ((laps.stop - 1) * self.shards + shard) * self.batch_size
        return (len(laps) - 1) * self.batch_size + min(max(self.rows - last_batch, 0), self.batch_size)

    def pieces_of(self, places: np.ndarray) -> np.ndarray:
        """Pieces are numbered shard after shard."""
        laps, shards = np.divmod(places // self.batch_size, self.shards)
        return shards * self.stretches + laps * self.stretches // self.laps


def deal(graph: Graph, parts: list[TaskRef], counts: list[int], layout: Layout, folder: str | None) -> list[TaskRef]:
    """From the blocks in their order, and the number of rows in each, to the pieces."""

    def scatter(sources: list[TaskRef], sizes: list[float], pieces: range) -> list[TaskRef]:
        shard, last_shard = pieces[0] // layout.stretches, pieces[-1] // layout.stretches
        home = shard if shard == last_shard else None
        if len(pieces) == 1:
            return [graph.add(_piece, folder, *sources, shard=home)]
        passes = math.ceil(math.log(len(pieces), _FAN_OUT))
        fan_out, shards = math.ceil(len(pieces) ** (1 / passes)), last_shard - shard + 1
        if shards < fan_out:  # with borders between the shards, a row crosses the network once
            fan_out = min(len(pieces), fan_out + -fan_out % shards)
        borders = [pieces.start + len(pieces) * i // fan_out for i in range(fan_out + 1)]
        groups = _groups(sizes, layout.piece_rows)
        splits = [graph.add(_split, layout, borders, folder, *sources[group], shard=home) for group in groups]
        dealt = []
        for i, (start, stop) in enumerate(pairwise(borders)):
            shares = [sum(sizes[group]) * (stop - start) / len(pieces) for group in groups]
            dealt += scatter([graph.add(getitem, split, i) for split in splits], shares, range(start, stop))
        return dealt

    firsts = np.cumsum([0, *counts[:-1]]).tolist()
    placed = [graph.add(_place, part, first, layout) for part, first in zip(parts, firsts, strict=True)]
    return scatter(placed, list(counts), range(layout.shards * layout.stretches))


def _groups(sizes: list[float], limit: int) -> list[slice]:
    """Runs of neighbours that are no larger together than `limit`."""
    starts, filled = [0], 0.0
    for i, size in enumerate(sizes):
        if filled and filled + size > limit:
            starts.append(i)
            filled = 0.0
        filled += size
    return [slice(start, stop) for start, stop in pairwise([*starts, len(sizes)])]


def _place(part: Part, first: int, layout: Layout) -> Part:
    rows = first + part.places
    return part._replace(places=rows if layout.key is None else permuted(rows, layout.rows, (layout.key, 1)))


def _split(layout: Layout, borders: list[int], folder: str | None, *parts: Part | Stored) -> list[Part | Stored]:
    whole = Part.joined([fetch(part, remove=True) for part in parts])
    pieces = layout.pieces_of(whole.places)
    return [store(whole.take(np.flatnonzero((a <= pieces) & (pieces < b))), folder) for a, b in pairwise(borders)]


def _piece(folder: str | None, *parts: Part | Stored) -> Part | Stored:
    whole = Part.joined([fetch(part, remove=True) for part in parts])
    return store(whole.take(np.argsort(whole.places)), folder)
