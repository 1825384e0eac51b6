"""Handing samples to the kernels."""

from typing import NamedTuple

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

    sparsity = 0
    full_columns: int | None = None
    places: np.ndarray | None = None  # where in the outputs each row goes, if not in the order of the visits
    _sparse_handles: tuple[int, ...] = (0,) * 5  # `Job.X_indices` to `Job.X_full`
    _weight_handles: tuple[int, ...] = (0,) * 3

    def __init__(
        self,
        samples: Samples,
        orders: np.ndarray | None,
        dtype: np.dtype,
        scalings: Scalings,
        copy: Copier | None = None,
    ) -> None:
        """`orders` is (epochs, rows), or None for all rows once."""
        X, y, weights, factors, classes = samples
        self.orders, self.shape = orders, (1, X.count) if orders is None else orders.shape
        if weights is not None or factors is not None:
            self._weights = [None if x is None else readable_vector(x) for x in (weights, factors, classes)]
            self._weight_handles = tuple(map(handle, self._weights))
        if X.is_sparse:
            self._use_sparse(X, scalings)
        else:
            self.X = source_of(X, scalings.X, dtype)
            self.X = for_shuffling(self.X, X, dtype, copy) if copy else self.X
        self.y = source_of(y, scalings.y, dtype) if isinstance(y, Rows) else Source(readable_vector(y), scalings.y)
        first, second = self.X.window_rows, self.y.window_rows
        self.window_rows = min(first, second) if first and second else first or second
        # Whether a product could take its rows from X as it is.
        is_as_given = orders is None and self.X.table is X.values and scalings.X is None
        self.is_plain = is_as_given and _has_plain_rows(X.values, dtype)

    def _use_sparse(self, X: Rows, scalings: Scalings) -> None:
        self.X = Source(readable_vector(X.values.data), scalings.X)
        self._sparse = *_checked_indices(X), *(scalings.centring or (None,) * 3)
        self._sparse_handles = tuple(map(handle, self._sparse))
        self.full_columns = len(scalings.centring.full) if scalings.centring else None
        entries = X.values.nnz + X.count * (self.full_columns or 0)
        self.sparsity = power_of_two(X.count * X.width // (_COST_OF_NON_ZERO * entries + 1))

    def fields(self) -> tuple[int, ...]:
        """`Job.orders` to `Job.classes`."""
        X, y = self.X, self.y
        return (
            handle(self.orders), handle(self.places), id(X.table), X.origin, handle(X.scaling), *self._sparse_handles,
            id(y.table), y.origin, handle(y.scaling), *self._weight_handles,
        )  # fmt: skip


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
