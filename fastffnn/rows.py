"""Tables of numbers in whatever form users hold them, read a chunk at a time and never modified."""

import copy
import sys
from collections.abc import Iterator, Mapping, Set
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from .checks import ContentError
from .frames import column_views, is_one_block, is_pandas, select_columns

CHUNK_VALUES = 1 << 20  # 8 MiB in float64: small beside the scratch limit, large beside a call's overhead
WORKING_WIDTH = 8  # the values that a row counts as in a chunk of labels or weights, temporaries included
ROW_NUMBER = np.dtype(np.int32)
Index = slice | np.ndarray


class Rows:
    """A 2-D array, a pandas DataFrame or a CSR matrix, with the name of the argument that it came as."""

    __slots__ = ("columns", "count", "is_sparse", "name", "prepared", "values", "width")

    def __init__(self, name: str, values: Any) -> None:
        self.name, self.values = name, values
        self.count, self.width = values.shape
        is_array = isinstance(values, np.ndarray)
        self.is_sparse = not is_array and is_sparse(values)
        # A DataFrame's columns as arrays of numbers, if all can be had without a copy.
        self.columns = None if is_array or self.is_sparse else column_views(values)
        self.prepared: Any = None  # an engine's own copy of a small table, which lasts as long as these rows

    def take(self, index: Index, dtype: Any = np.float64) -> Any:
        """Some rows as floats: a CSR matrix if these are sparse. What `dtype` cannot hold becomes infinite."""
        with np.errstate(over="ignore"):
            if self.columns:
                return np.array([column[index] for column in self.columns], dtype).T
            part = self.values.iloc[index] if is_pandas(self.values) else self.values[index]
            if self.is_sparse:
                return part.astype(dtype, copy=False)
            return np.asarray(_as_numbers(self.name, part), dtype)

    def dense(self, index: Index, dtype: Any = np.float64) -> np.ndarray:
        part = self.take(index, dtype)
        return part.toarray() if self.is_sparse else part

    def chunks(self, subset: np.ndarray | None = None, extra_width: int = 0) -> Iterator[Index]:
        """Indices that cover all the rows, or those in `subset`, with room for `extra_width` results per row."""
        values_per_row = self.values.nnz // max(1, self.count) + 1 if self.is_sparse else self.width
        return chunks_of(self.count, subset, values_per_row + extra_width)

    def packed(self, dtype: Any) -> np.ndarray:
        """A copy of dense rows."""
        packed = np.empty(self.values.shape, dtype)
        for index in self.chunks():
            packed[index] = self.take(index, dtype)
        return packed

    def for_many_epochs(self, dtype: Any) -> "Rows":
        """Convert what is not yet an array of numbers, once: that takes many times as long as an epoch."""
        values = self.values
        if self.columns or self.is_sparse or (isinstance(values, np.ndarray) and values.dtype != object):
            return self
        if isinstance(values, np.ndarray):
            return Rows(self.name, self.packed(dtype))

        def converted(column: Any) -> np.ndarray:
            if column.dtype.kind in "biuf" and (array := column.to_numpy()).dtype != object:
                return array
            return Rows(self.name, column.to_frame()).packed(dtype)[:, 0]

        rows = copy.copy(self)
        rows.columns = [converted(column) for _, column in values.items()]
        return rows

    def check_finite(self, dtype: np.dtype, scaling: Any = None) -> None:
        """Raise for a value that is not finite once it is scaled and converted."""

        def is_bad(values: np.ndarray, columns: Index) -> np.ndarray:
            with np.errstate(all="ignore"):
                return ~np.isfinite((scaling.apply(values, columns) if scaling else values).astype(dtype))

        for index in self.chunks():
            assert isinstance(index, slice)
            values, columns = self.take(index), np.arange(self.width)
            if self.is_sparse:  # a column's extremes, zeros included, speak for it
                values = values.tocsc()
                extremes = np.vstack([values.min(axis=0).toarray(), values.max(axis=0).toarray()])
                columns = columns[is_bad(extremes, columns).any(axis=0)][:1]
                values = values[:, columns].toarray()
            if (bad := is_bad(values, columns)).any():
                row, place = np.argwhere(bad)[0]
                cause = "NaN or a missing value" if np.isnan(values[row, place]) else "infinity or a value too large"
                raise ValueError(
                    f"{self.name} must hold finite {dtype} numbers, got {cause} "
                    f"in row {index.start + row}, column {columns[place]}"
                )


def chunks_of(count: int, subset: np.ndarray | None, width: int) -> Iterator[Index]:
    for part in slices(count if subset is None else len(subset), width):
        yield part if subset is None else subset[part]


def slices(count: int, width: int) -> Iterator[slice]:
    step = max(1, CHUNK_VALUES // width)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def is_lazy(*values: Any) -> bool:
    """Whether any is a Dask collection."""
    return any(hasattr(type(value), "__dask_graph__") for value in values if value is not None)


def is_sparse(value: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return hasattr(value, "nnz") and sparse is not None and sparse.issparse(value)


def as_array(name: str, value: Any) -> np.ndarray:
    """A plain array of any dtype, without a copy where there is no need for one."""
    if type(value) is np.ndarray:
        return value
    if value is None or isinstance(value, Iterator | Mapping | Set):
        raise TypeError(f"{name} must be an array or a list, got {type(value).__name__}")
    if hasattr(value, "mask") and not callable(value.mask) and np.ma.is_masked(value):
        raise ValueError(f"{name} must have no missing values, got masked ones")
    if hasattr(type(value), "detach"):  # a tensor that tracks gradients, or of a half type that NumPy lacks
        value = value.detach()
        value = value.float() if "bfloat" in str(value.dtype) else value
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must have rows of equal length: {error}") from None
    if isinstance(value, list | tuple):
        if array.dtype.kind in "US":  # NumPy turns the numbers and NaN among text into text
            return np.array(value, object)
        if array.ndim > 1 and any(hasattr(row, "mask") and np.ma.is_masked(row) for row in value):
            raise ValueError(f"{name} must have no missing values, got masked ones")
    return array


def is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ in ("NAType", "NaTType") or value != value


def _as_numbers(name: str, values: Any) -> np.ndarray:
    """An array of a real dtype, with NaN for what is missing."""
    if is_pandas(values):
        dtypes = set(values.dtypes)
        if not all(dtype.kind in "biuf" for dtype in dtypes):
            values = values.to_numpy(object)
        elif all(isinstance(dtype, np.dtype) for dtype in dtypes):  # nothing is masked, so this can be a view
            values = values.to_numpy(dtypes.pop() if len(dtypes) == 1 else np.float64)
        else:
            values = values.to_numpy(np.float64, na_value=np.nan)
    if values.dtype != object:
        if values.dtype.kind in "biuf" or np.can_cast(values.dtype, np.float64):
            return values
        kind = {"c": "complex numbers", "U": "text", "S": "text", "T": "text"}.get(values.dtype.kind, "other values")
        raise ContentError(f"{name} must hold real numbers, got {kind} of dtype {values.dtype}")
    real = Real | Decimal | np.bool_
    if not all(issubclass(kind, real) for kind in set(map(type, values.flat))):
        for value in values.flat:
            if not isinstance(value, real) and (isinstance(value, np.ndarray) or not is_missing(value)):
                kind = "text" if isinstance(value, str | bytes) else type(value).__name__
                raise ContentError(f"{name} must hold real numbers, got {kind}: {value!r:.40}")
        values = np.array([value if isinstance(value, real) else np.nan for value in values.flat]).reshape(values.shape)
    try:
        return values.astype(np.float64)
    except OverflowError:
        raise ValueError(f"{name} must hold finite numbers, got a value too large for any float") from None


def as_numbers(name: str, value: Any) -> np.ndarray:
    return _as_numbers(name, as_array(name, value))


def as_table(name: str, value: Any) -> Any:
    """An array of any shape and dtype, a CSR matrix, or a DataFrame too large to convert at once."""
    if type(value) is np.ndarray:
        return value
    if is_sparse(value):
        _as_numbers(name, np.empty(0, value.dtype))
        return value.tocsr() if value.ndim == 2 else value.toarray()
    if is_pandas(value) and value.ndim == 2 and value.shape[1] > 1:
        return value if value.size > CHUNK_VALUES and not is_one_block(value) else _as_numbers(name, value)
    return as_array(name, value)


def as_rows(name: str, table: Any) -> Rows:
    """Check the dtype of a 2-D result of `as_table`."""
    if isinstance(table, np.ndarray) and table.dtype.kind not in "biuf":
        is_converted_later = table.dtype == object and table.size > CHUNK_VALUES
        table = table if is_converted_later else _as_numbers(name, table)
    return Rows(name, table)


def read_inputs(X: Any, width: int, columns: tuple[Any, ...] | None, name: str = "X") -> tuple[Rows, bool]:
    """Return the rows of `X`, and whether it was one sample without a first axis."""
    table = as_table(name, X if columns is None else select_columns(name, X, columns))
    shape = table.shape
    if len(shape) == 2 and shape[1] == width:
        return as_rows(name, table), False
    if len(shape) == 1 and (width == 1 or shape[0] in (0, width)):
        return as_rows(name, table.reshape(-1, width)), width > 1 and shape[0] > 0
    if not shape and table.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be an array of numbers, got {type(X).__name__}")
    advice = "; flatten each sample with X.reshape(len(X), -1)" if len(shape) > 2 else ""
    raise ValueError(f"{name} must have shape (n, {width}), one row per sample, got shape {shape}{advice}")
