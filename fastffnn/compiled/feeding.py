"""Handing samples to the kernels: in place where they can read them, or else converted a chunk at a time."""

from typing import Any

import numpy as np

from fastffnn_kernels.cuts import power_of_two

from ..engine import Samples
from ..form import Scaling
from ..rows import Index, Rows

# By type code, as the kernels go: where a long double has 64 bits, its dtype equals float64 and its code does not.
_FLOATS, _READABLE = "fd", "fdB?"
_COST_OF_NON_ZERO = 8  # in dense inputs
Scalings = tuple[np.ndarray | None, np.ndarray | None]  # of X and of y


def handle(array: np.ndarray | None) -> int:
    return 0 if array is None else id(array)


def statistics(scaling: Scaling | None) -> np.ndarray | None:
    return None if scaling is None else np.array([scaling.mean, 1 / scaling.scale, scaling.scale])


def _in_place(rows: Rows) -> np.ndarray | None:
    values = rows.values
    if not isinstance(values, np.ndarray) or values.dtype.char not in _READABLE or not values.dtype.isnative:
        return None
    return values.view(np.uint8) if values.dtype.kind == "b" else values


def _has_plain_rows(X: np.ndarray, dtype: np.dtype) -> bool:
    return X.dtype == dtype and X.strides[1] == dtype.itemsize and not X.strides[0] % dtype.itemsize


class Feed:
    """Owns the arrays that a job has handles of."""

    def __init__(self, samples: Samples, dtype: np.dtype, scalings: Scalings) -> None:
        X, y, self._weights = self._samples = samples
        self.count, self._dtype, self._scalings = X.count, dtype, scalings
        is_sparse = X.is_sparse and scalings[0] is None  # centring leaves no zeros
        self.sparsity = power_of_two(X.count * X.width // (_COST_OF_NON_ZERO * X.values.nnz + 1)) if is_sparse else 0
        arrays: Any = _csr_arrays(X, dtype) if is_sparse else (_in_place(X), None, None)
        self._X, self._indices, self._pointers = arrays
        self._y = _in_place(y) if isinstance(y, Rows) else y
        self._X_origin, self._y_origin = 0 if self._X is None else -1, 0 if self._y is None else -1
        # Whether a product could take its rows from X as it is.
        self.is_plain = arrays[0] is X.values and scalings[0] is None and _has_plain_rows(X.values, dtype)
        # Values per row that have to be converted.
        self.staged_width = X.width * (self._X is None) + (y.width if isinstance(y, Rows) and self._y is None else 0)

    def stage(self, index: Index, position: int) -> None:
        """Convert the rows that come next, from this position in the epoch."""
        X, y, _ = self._samples
        if self._X_origin >= 0:
            is_direct = self._scalings[0] is None and isinstance(X.values, np.ndarray)  # frames come as float64
            self._X, self._X_origin = X.dense(index, self._dtype if is_direct else np.float64), position
        if self._y_origin >= 0 and isinstance(y, Rows):
            self._y, self._y_origin = y.dense(index), position

    def fields(self) -> tuple[Any, ...]:
        """`Job.X` to `Job.weights`."""
        X_scaling, y_scaling = self._scalings
        X = id(self._X), handle(self._indices), handle(self._pointers), self._X_origin, handle(X_scaling)
        return *X, id(self._y), self._y_origin, handle(y_scaling), handle(self._weights)


def _packed(vector: np.ndarray, dtype: Any) -> np.ndarray:
    """The kernels take an element's size from the stride, and NumPy calls one element contiguous with any stride."""
    vector = np.ascontiguousarray(vector, dtype)
    return vector if vector.strides[0] == vector.itemsize else vector.copy()


def _csr_arrays(X: Rows, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Checked, because SciPy does not stop anyone from building a matrix whose indices point outside it."""
    matrix = X.values
    values = _packed(matrix.data, matrix.dtype.char if matrix.dtype.char in _FLOATS else dtype)
    indices, pointers = (
        _packed(x, np.int32 if x.dtype == np.int32 else np.int64) for x in (matrix.indices, matrix.indptr)
    )
    used = slice(pointers[0], pointers[-1])
    if (
        len(pointers) != X.count + 1
        or not 0 <= used.start <= used.stop <= min(len(values), len(indices))
        or np.less(pointers[1:], pointers[:-1]).any()
        or not 0 <= indices[used].min(initial=0) <= indices[used].max(initial=0) < X.width
    ):
        raise ValueError(f"{X.name} must be a valid sparse matrix, got indices outside its shape")
    if not float(max(values[used].max(initial=0), -values[used].min(initial=0))) <= float(np.finfo(dtype).max):
        X.check_finite(dtype)
    return values, indices, pointers
