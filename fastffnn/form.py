"""What the first `fit` learns about the form of its data, and how to translate to and from it."""

from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from .rows import Index, Rows


class Scaling(NamedTuple):
    """Per column, in float64."""

    mean: np.ndarray
    scale: np.ndarray

    def apply(self, values: np.ndarray, columns: Index = slice(None)) -> np.ndarray:
        return (values - self.mean[columns]) / self.scale[columns]

    def undo(self, values: np.ndarray) -> np.ndarray:
        return values * self.scale + self.mean


class Spread(NamedTuple):
    """Column statistics that can be merged across chunks without cancellation."""

    rows: int
    mean: np.ndarray
    squares: np.ndarray  # Σ (x - mean)²

    @classmethod
    def of(cls, table: Rows, subset: np.ndarray | None = None) -> "Spread":
        summarise = cls._of_sparse if table.is_sparse else cls._of
        with np.errstate(all="ignore"):
            spread = reduce(cls.merge, (summarise(table.take(index)) for index in table.chunks(subset)))
        if not np.isfinite(spread.squares).all():
            table.check_finite(np.dtype(np.float64))
            raise ValueError(f"{table.name} must have a finite variance to be standardised, got values too large")
        return spread

    @classmethod
    def _of(cls, values: np.ndarray) -> "Spread":
        # Measured from the first row, a constant column has no spread at all. The fixed order fixes the rounding.
        centred = np.subtract(values, values[0], order="C")
        offset = centred.mean(axis=0)
        centred -= offset
        return cls(len(values), values[0] + offset, np.einsum("ij,ij->j", centred, centred))

    @classmethod
    def _of_sparse(cls, matrix: Any) -> "Spread":
        """The time goes with the stored values: all of a column's zeros are one term."""
        entries, (rows, width) = matrix.tocoo(copy=True), matrix.shape
        entries.sum_duplicates()
        zeros = rows - np.bincount(entries.col, minlength=width)

        def total(centre: np.ndarray, power: int) -> np.ndarray:
            stored = np.bincount(entries.col, (entries.data - centre[entries.col]) ** power, width)
            return stored + zeros * (-centre) ** power

        first = matrix[:1].toarray()[0]
        mean = first + total(first, 1) / rows
        return cls(rows, mean, total(mean, 2))

    def merge(self, other: "Spread") -> "Spread":
        rows, gap = self.rows + other.rows, other.mean - self.mean
        between = gap**2 * (self.rows * other.rows / rows)
        return Spread(rows, self.mean + gap * (other.rows / rows), self.squares + other.squares + between)

    def scaling(self) -> Scaling:
        deviation = np.sqrt(self.squares / self.rows)
        is_constant = deviation <= 8 * np.finfo(np.float64).eps * np.abs(self.mean)
        return Scaling(self.mean, np.where(is_constant, 1.0, deviation))


@dataclass(frozen=True, eq=False)
class Form:
    recorded: bool = False
    columns: tuple[Any, ...] | None = None
    target_columns: tuple[Any, ...] | None = None
    classes: np.ndarray | None = None
    flat_targets: bool = False  # `y` was 1-D for one output, so predictions are too
    input_scaling: Scaling | None = None
    target_scaling: Scaling | None = None
