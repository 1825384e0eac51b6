"""Which rows of a block a `validation` fraction holds out. The answer does not depend on the chunks."""

from typing import Any, NamedTuple

import numpy as np

from ..holdout import held_of_each
from .order import permuted


class Selection(NamedTuple):
    """The first `held` rows of each class in a random order, or all the others. Without classes, all rows are one."""

    totals: np.ndarray
    held: np.ndarray
    earlier: dict[int, np.ndarray]  # from a block's first row to the number of rows of each class before it
    key: int
    is_held_out: bool = False

    @classmethod
    def for_training(cls, blocks: list[range], counts: np.ndarray, fraction: Any, key: int) -> "Selection":
        """`counts` is (blocks, classes)."""
        totals, earlier = counts.sum(axis=0), counts.cumsum(axis=0) - counts
        starts = [block.start for block in blocks]
        return cls(totals, held_of_each(totals, fraction), dict(zip(starts, earlier, strict=True)), key)

    @property
    def is_stratified(self) -> bool:
        return len(self.totals) > 1

    @property
    def size(self) -> int:
        return int((self.held if self.is_held_out else self.totals - self.held).sum())

    def among(self, rows: range, classes: np.ndarray | None) -> np.ndarray:
        """The selected ones, counted from the first of `rows`."""
        classes = np.zeros(len(rows), np.int64) if classes is None else classes
        groups = np.split(np.argsort(classes, kind="stable"), np.bincount(classes).cumsum()[:-1])
        is_held = np.zeros(len(rows), bool)
        for index, members in enumerate(groups):
            if len(members):
                ranks = self.earlier[rows.start][index] + np.arange(len(members))
                is_held[members] = permuted(ranks, int(self.totals[index]), (self.key, 0, index)) < self.held[index]
        return np.flatnonzero(is_held == self.is_held_out)
