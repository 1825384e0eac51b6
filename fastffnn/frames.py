"""DataFrames, without importing their libraries: columns by name, and as arrays that need no copy."""

import sys
from typing import Any

import numpy as np

_FEW_VALUES = 1 << 20  # copying these is quicker than handling their columns one by one


def is_pandas(value: Any) -> bool:
    return hasattr(type(value), "iloc")


def is_one_block(frame: Any) -> bool:
    """Whether the whole DataFrame can be had as an array of numbers without a copy."""
    first_row = frame.iloc[:1].to_numpy()
    return first_row.dtype.kind in "biuf" and np.may_share_memory(first_row, frame.iloc[:1, 0].to_numpy())


def _view(column: Any) -> np.ndarray | None:
    if column.dtype.kind not in "biuf":
        return None
    array = column.to_numpy()
    is_view = isinstance(column.dtype, np.dtype) or np.may_share_memory(array, column.iloc[:1].to_numpy())
    return array if is_view else None


def column_views(frame: Any) -> list[np.ndarray] | None:
    views = []
    for _, column in frame.items():
        if (view := _view(column)) is None:
            return None
        views.append(view)
    return views


def column_names(value: Any) -> tuple[Any, ...] | None:
    """The names of the columns of a DataFrame or an Arrow table, as values that a file can hold."""
    if type(value) is np.ndarray:
        return None
    if is_pandas(value):
        return _plain(value.columns.tolist()) if value.ndim == 2 else None
    if hasattr(value, "column_names"):
        return _plain(value.column_names)
    return _plain(value.columns) if hasattr(value, "columns") and hasattr(value, "to_numpy") else None


def _plain(names: Any) -> tuple[Any, ...]:
    return tuple(name if type(name) in (str, int) else str(name) for name in names)


def _is_named_row(value: Any, expected: tuple[Any, ...]) -> bool:
    """Whether this is a Series such as `frame.iloc[0]`, whose index is the frame's columns and not row labels."""
    is_series = is_pandas(value) and value.ndim == 1
    return is_series and len(expected) > 1 and all(type(name) is str and name in value.index for name in expected)


def select_columns(name: str, value: Any, expected: tuple[Any, ...] | None) -> Any:
    """Put a DataFrame's columns in the order that the first `fit` saw, and drop any others."""
    if not expected:
        return value
    is_row = _is_named_row(value, expected)
    found = _plain(value.index) if is_row else column_names(value)
    if found is None or found == expected:
        return value
    positions = {column: position for position, column in enumerate(found)}
    if missing := [column for column in expected if column not in positions]:
        raise ValueError(f"{name} lacks the columns {missing[:10]} that the network was trained on")
    wanted = set(expected)
    if len(wanted) < len(expected) or sum(column in wanted for column in found) > len(wanted):
        raise ValueError(f"{name} cannot be matched by column name, because some names occur twice")
    order = [positions[column] for column in expected]
    if is_pandas(value):
        if not is_row and value.size > _FEW_VALUES:  # `iloc` would copy the columns that share a block
            columns = {name: value.iloc[:, place] for name, place in zip(expected, order, strict=True)}
            return sys.modules["pandas"].DataFrame(columns, copy=False)
        return value.iloc[order] if is_row else value.iloc[:, order]
    return value.select(order) if hasattr(value, "column_names") else value[:, order]
