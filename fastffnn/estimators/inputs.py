"""A way round `validate_data` for plain input. The engine finds NaN and infinity as it reads the rows."""

from typing import Any

import numpy as np
from sklearn.utils.validation import column_or_1d, validate_data

from ..rows import is_sparse
from ..targets import read_sample_weight

FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


def plain_table(model: Any, X: Any, width: int) -> np.ndarray | None:
    """`X` as an array, if it is sure to have the shape, type and feature names that a fitted `model` expects."""
    names = getattr(model, "feature_names_in_", None)
    if names is not None:
        if not (hasattr(X, "iloc") and X.ndim == 2 and X.columns.tolist() == list(names)):
            return None
        X = X.to_numpy()
    is_plain = type(X) is np.ndarray and X.ndim == 2 and X.shape[1] == width and len(X) and X.dtype.kind in "fiub"
    return X if is_plain else None


def checked_inputs(model: Any, X: Any) -> Any:
    return validate_data(model, X, accept_sparse="csr", reset=False)


def checked_pair(model: Any, X: Any, y: Any, reset: bool, numeric: bool) -> tuple[Any, Any]:
    """`X` in a float type, and `y` as an array or sparse matrix, 1-D if it has one column."""
    X, y = validate_data(
        model, X, y, reset=reset, accept_sparse="csr", dtype=FLOATS, multi_output=True, y_numeric=numeric
    )
    if y.ndim == 2 and y.shape[1] == 1:
        y = column_or_1d(y.toarray() if is_sparse(y) else y, warn=True)
    return X, y


def training_pair(model: Any, X: Any, y: Any, reset: bool, numeric: bool) -> tuple[Any, Any]:
    """The same as `checked_pair`, but for values that are not finite, which it may let through."""
    if type(y) is np.ndarray and (y.ndim == 1 or (y.ndim == 2 and y.shape[1] > 1)):
        if not reset:
            table = plain_table(model, X, getattr(model, "n_features_in_", 0))
        else:
            table = X if type(X) is np.ndarray and X.ndim == 2 and X.size else None
        has_plain_targets = y.dtype.kind in ("fiu" if numeric else "iubU")
        if table is not None and table.dtype in FLOATS and has_plain_targets and len(y) == len(table):
            if reset:
                model.n_features_in_ = table.shape[1]
            return table, y
    return checked_pair(model, X, y, reset, numeric)


def row_weights(value: Any, count: int, name: str) -> np.ndarray | None:
    if value is None:
        return None
    weights = read_sample_weight(np.full(count, value) if np.isscalar(value) else value, count, name)
    return weights.astype(np.float64, copy=False)


def require_some_weight(weights: np.ndarray, rows: str) -> None:
    if not weights.any():
        raise ValueError(f"sample_weight must be above zero for one of the {rows} rows at least, got all zeros")
