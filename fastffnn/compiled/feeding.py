"""Handing samples to the kernels."""

from typing import Any, NamedTuple

import numpy as np

from fastffnn_kernels.cuts import power_of_two
from fastffnn_kernels.sparse import Centring

from ..engine import Samples
from ..form import Scaling
from ..rows import Rows
from .sources import Copier, Source, for_shuffling, readable_vector, source_of

_COST_OF_NON_ZERO = 8  # in dense inputs


def handle(array: np.ndarray | None) -> int:
    return 0 if array is None else id(array)


def _statistics(scaling: Scaling | None) -> np.ndarray | None:
    return None if scaling is None else np.array([scaling.mean, 1 / scaling.scale, scaling.scale])


class Scalings(NamedTuple):
    """A form's, as the kernels read them."""

    X: np.ndarray | None = None
    y: np.ndarray | None = None
    centring: Centring | None = None

    @classmethod
    def of(cls, inputs: Scaling | None, targets: Scaling | None, dtype: np.dtype) -> "Scalings":
        return cls(_statistics(inputs), _statistics(targets), inputs and Centring.of(*inputs, dtype))


def _has_plain_rows(X: np.ndarray, dtype: np.dtype) -> bool:
    return X.dtype == dtype and X.strides[1] == dtype.itemsize and not X.strides[0] % dtype.itemsize


class Feed:
    """Owns the arrays that a job has handles of. Give `copy` if the rows will be shuffled."""

    def __init__(self, samples: Samples, dtype: np.dtype, scalings: Scalings, copy: Copier | None = None) -> None:
        X, y, weights, self._factors, self._classes = samples
        self._weights = None if weights is None else readable_vector(weights)
        self.count, self.sparsity = X.count, 0
        self.full_columns: int | None = None
        self._sparse: tuple[np.ndarray | None, ...] = (None,) * 5  # `Job.X_indices` to `Job.X_full`
        if X.is_sparse:
            self._sparse = *_checked_indices(X), *(scalings.centring or (None,) * 3)
            self.X = Source(readable_vector(X.values.data), scalings.X)
            self.full_columns = len(scalings.centring.full) if scalings.centring else None
            entries = X.values.nnz + X.count * (self.full_columns or 0)
            self.sparsity = power_of_two(X.count * X.width // (_COST_OF_NON_ZERO * entries + 1))
        else:
            self.X = source_of(X, scalings.X, dtype)
            self.X = for_shuffling(self.X, X, dtype, copy) if copy else self.X
        self.y = source_of(y, scalings.y, dtype) if isinstance(y, Rows) else Source(y, scalings.y)
        self.window_rows = min(self.X.window_rows or self.y.window_rows, self.y.window_rows or self.X.window_rows)
        # Whether a product could take its rows from X as it is.
        self.is_plain = self.X.table is X.values and scalings.X is None and _has_plain_rows(X.values, dtype)

    def fields(self) -> tuple[Any, ...]:
        """`Job.X` to `Job.classes`."""
        X, y, weights = self.X, self.y, (self._weights, self._factors, self._classes)
        sparse = map(handle, self._sparse) if self.sparsity else (0, 0, 0, 0, 0)
        return (
            id(X.table),
            X.origin,
            handle(X.scaling),
            *sparse,
            id(y.table),
            y.origin,
            handle(y.scaling),
            *map(handle, weights),
        )


def _packed(vector: np.ndarray) -> np.ndarray:
    """The kernels take an index's size from the stride, and NumPy calls one element contiguous with any stride."""
    vector = np.ascontiguousarray(vector, np.int32 if vector.dtype == np.int32 else np.int64)
    return vector if vector.strides[0] == vector.itemsize else vector.copy()


def _checked_indices(X: Rows) -> tuple[np.ndarray, np.ndarray]:
    """SciPy does not stop anyone from building a matrix whose indices point outside it."""
    matrix = X.values
    indices, pointers = _packed(matrix.indices), _packed(matrix.indptr)
    used = slice(pointers[0], pointers[-1])
    if (
        len(pointers) != X.count + 1
        or not 0 <= used.start <= used.stop <= min(len(matrix.data), len(indices))
        or np.less(pointers[1:], pointers[:-1]).any()
        or not 0 <= indices[used].min(initial=0) <= indices[used].max(initial=0) < X.width
    ):
        raise ValueError(f"{X.name} must be a valid sparse matrix, got indices outside its shape")
    return indices, pointers
