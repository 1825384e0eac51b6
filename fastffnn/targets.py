"""From `y`, sample weights and class weights as users give them to what an engine reads."""

from numbers import Real
from typing import Any

import numpy as np

from . import checks
from .architecture import Architecture
from .form import Form
from .frames import is_pandas, select_columns
from .rows import (
    CHUNK_VALUES,
    WORKING_WIDTH,
    Rows,
    as_numbers,
    as_rows,
    as_table,
    chunks_of,
    is_missing,
    is_sparse,
    slices,
)

Targets = Rows | np.ndarray  # values of shape (n, out), or one class index per row where there are several outputs
_RANGES = {"cross_entropy": (0, 1), "binary_cross_entropy": (0, 1), "poisson": (0, np.inf)}


def read_targets(
    y: Any, count: int, architecture: Architecture, form: Form, single: bool = False, name: str = "y"
) -> tuple[Targets, np.ndarray | None]:
    """Return the targets of `count` samples, and the labels of the classes: those recorded, or else those found."""
    outputs, classes = architecture.sizes[-1], form.classes
    if form.target_columns and getattr(y, "shape", ())[1:] != (1,):
        y = select_columns(name, y, form.target_columns)
    if architecture.class_count and count > CHUNK_VALUES and is_pandas(y) and y.shape in ((count,), (count, 1)):
        series = y.squeeze()
        if series.dtype.kind in "OU" and series.dtype != object:
            return _read_coded(series, architecture, form, name)
    table = as_table(name, y)
    if (single and table.ndim == 1) or (count == 1 and table.ndim == 0):
        table = table.reshape(1, -1)
    if outputs > 1 and table.shape == (count, outputs):
        if classes is None and architecture.class_count:
            classes = np.arange(outputs)
        return _in_range(as_rows(name, table), architecture), classes
    if table.shape not in ((count,), (count, 1)):
        raise wrong_target_shape(name, table.shape, count, outputs)
    column = (table.toarray() if is_sparse(table) else table).reshape(count)
    if not architecture.class_count:
        if outputs > 1 or _is_text(column):
            kind, got = (ValueError, "one value per sample") if outputs > 1 else (checks.ContentError, "text")
            raise kind(
                f"{name} must be numbers of shape ({count}, {outputs}), got {got}; "
                'class labels need output="softmax" or "sigmoid"'
            )
        return _in_range(as_rows(name, column[:, None]), architecture), None
    indices, classes = _read_labels(name, column, architecture, classes)
    return (indices if outputs > 1 else Rows(name, indices[:, None])), classes


def wrong_target_shape(name: str, shape: tuple[int, ...], count: int, outputs: int) -> ValueError:
    return ValueError(
        f"{name} must have shape ({count}, {outputs}), or one value for each of the {count} rows of X, "
        f"got shape {shape}"
    )


def _read_coded(series: Any, architecture: Architecture, form: Form, name: str) -> tuple[Targets, np.ndarray | None]:
    """Categories or text, which as one array would be a Python object per row. Only the distinct ones are read."""
    parts, found = [], list[Any]()
    for part in slices(len(series), WORKING_WIDTH):
        codes, labels = series.iloc[part].factorize(use_na_sentinel=False)
        parts.append((len(found), codes.astype(_index_type(len(labels)))))
        found += labels.tolist()
    targets, classes = read_targets(np.fromiter(found, object), len(found), architecture, form, name=name)
    table = targets.values if isinstance(targets, Rows) else targets.astype(_index_type(architecture.class_count))
    values = np.concatenate([table[first:][codes] for first, codes in parts])
    return Rows(name, values) if isinstance(targets, Rows) else values, classes


def _is_text(column: np.ndarray) -> bool:
    return column.dtype.kind in "UST" or (column.dtype == object and len(column) > 0 and isinstance(column[0], str))


def _in_range(targets: Rows, architecture: Architecture) -> Rows:
    if architecture.loss_name in _RANGES:
        low, high = _RANGES[architecture.loss_name]
        for index in targets.chunks():
            values = targets.take(index)
            if values.min() < low or values.max() > high:
                raise ValueError(
                    f"{targets.name} must be from {low} to {high} for the {architecture.loss_name} loss, "
                    f"got values from {values.min():g} to {values.max():g}"
                )
    return targets


def _read_labels(
    name: str, column: np.ndarray, architecture: Architecture, classes: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's class index (for one unit, its target) and the classes."""
    count, one_unit = architecture.class_count, architecture.sizes[-1] == 1
    if column.dtype.kind == "O" and len(column) and isinstance(column[0], Real | np.bool_):
        column = _typed(name, column.tolist())
    if column.dtype.kind in "biuf" and (classes is None or classes.tolist() == list(range(count))):
        indices = _fractions(column) if one_unit else _indices(column, count)
        if indices is not None:
            if classes is None:
                classes = np.arange(count).astype(bool if column.dtype == bool and count == 2 else int)
            return indices, classes
    found, inverse = _distinct(name, column)
    if classes is None:
        if len(found) != count:
            targets = "targets from 0 to 1" if one_unit else f"class indices from 0 to {count - 1}"
            raise ValueError(
                f"{name} must hold {targets} or exactly {count} distinct labels, got {len(found)}: {_some(found)}"
            )
        return inverse, found
    return _positions(name, found.tolist(), classes).astype(_index_type(count))[inverse], classes


def _fractions(column: np.ndarray) -> np.ndarray | None:
    return column if 0 <= column.min() <= column.max() <= 1 else None


def _index_type(classes: int) -> np.dtype:
    return np.min_scalar_type(classes)


def _indices(column: np.ndarray, count: int) -> np.ndarray | None:
    """Whole numbers below `count`."""
    if column.dtype == np.int64:
        unsigned = column.view(np.uint64)  # negative numbers become the largest
        return column if unsigned.item(unsigned.argmax()) < count else None
    if not 0 <= column.min() <= column.max() < count:
        return None
    indices = column.astype(_index_type(count), copy=False)
    return indices if column.dtype.kind != "f" or np.array_equal(indices, column) else None


def _typed(name: str, labels: list[Any]) -> np.ndarray:
    kinds = set(map(type, labels))
    if all(issubclass(kind, str) for kind in kinds):
        return np.array([str.__str__(label) for label in labels])  # NumPy garbles the members of a text Enum
    if any(all(issubclass(kind, family) for kind in kinds) for family in (bytes, Real | np.bool_)):
        array = np.array(labels)
        if array.dtype == object:
            raise ValueError(f"{name} must hold labels that fit 64 bits, got {_some(array)}")
        return array
    if any(map(is_missing, labels)):
        raise ValueError(f"{name} must have a label for every row, got NaN or a missing value")
    raise checks.ContentError(f"{name} must be all numbers or all text, got {sorted(kind.__name__ for kind in kinds)}")


def _distinct(name: str, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted labels, and each row's place among them."""
    if column.dtype.kind in "OT":  # hashing beats sorting Python strings tenfold
        labels = column.tolist()
        try:
            distinct = list(set(labels))
        except TypeError as error:
            raise checks.ContentError(f"{name} must hold one label per row, got an {error}") from None
        found, order = np.unique(_typed(name, distinct), return_inverse=True)
        places = dict(zip(distinct, order.tolist(), strict=True))
        return found, np.fromiter(map(places.__getitem__, labels), _index_type(len(found)), len(labels))
    if column.dtype.kind not in "biufUS":
        raise checks.ContentError(f"{name} must hold real numbers or text as labels, got dtype {column.dtype}")
    found = np.unique(np.concatenate([np.unique(column[part]) for part in slices(len(column), WORKING_WIDTH)]))
    if found.dtype.kind == "f" and not np.isfinite(found).all():
        raise ValueError(f"{name} must have a label for every row, got NaN, infinity or a missing value")
    inverse = np.empty(len(column), _index_type(len(found)))
    for part in slices(len(column), WORKING_WIDTH):
        inverse[part] = np.searchsorted(found, column[part])
    return found, inverse


def _positions(name: str, labels: list[Any], classes: np.ndarray) -> np.ndarray:
    positions = {label: position for position, label in enumerate(classes.tolist())}
    if unknown := [label for label in labels if label not in positions]:
        raise ValueError(f"{name} must hold labels from {_some(classes)}, got the unknown {_some(unknown)}")
    return np.array([positions[label] for label in labels], np.int64)


def _some(labels: Any) -> str:
    shown = labels[:12].tolist() if isinstance(labels, np.ndarray) else labels[:12]
    return f"{shown}{' and more' if len(labels) > 12 else ''}"


def most_probable(logits: np.ndarray) -> np.ndarray:
    """Class indices. Logits still differ where probabilities have saturated."""
    return (logits[:, 0] > 0).astype(np.int64) if logits.shape[1] == 1 else logits.argmax(axis=1)


def class_indices(targets: Targets, architecture: Architecture) -> np.ndarray | None:
    """Each row's class, or None for regression and multi-label targets."""
    if isinstance(targets, np.ndarray):
        return targets
    if not architecture.class_count:
        return None
    indices = np.empty(targets.count, _index_type(architecture.class_count))
    for part in slices(targets.count, targets.width):
        values = targets.dense(part)
        if architecture.output_name == "sigmoid" and targets.width > 1 and ((values > 0.5).sum(axis=1) != 1).any():
            return None
        indices[part] = most_probable(values - 0.5)
    return indices


def classes_to_weigh(targets: Targets, architecture: Architecture) -> np.ndarray:
    """Each row's class, for `class_weight`."""
    if (indices := class_indices(targets, architecture)) is None:
        raise ValueError("class_weight needs a softmax or sigmoid output and one class per row; use sample_weight")
    return indices


def class_counts(indices: np.ndarray, subset: np.ndarray | None, classes: int) -> np.ndarray:
    parts = chunks_of(len(indices), subset, WORKING_WIDTH)
    return sum((np.bincount(indices[part], minlength=classes) for part in parts), np.zeros(classes, np.int64))


def check_weight_shape(name: str, shape: tuple[int, ...], count: int) -> None:
    if shape not in ((count,), (count, 1)):
        raise ValueError(f"{name} must have shape ({count},), one weight per row, got shape {shape}")


def read_sample_weight(sample_weight: Any, count: int, name: str = "sample_weight") -> np.ndarray:
    """As given, if that is an array of real numbers."""
    weights = as_numbers(name, sample_weight)
    check_weight_shape(name, weights.shape, count)
    if count and not 0 <= weights.min() <= weights.max() < np.inf:
        raise ValueError(f"{name} must be finite and not negative, got values from {weights.min()} to {weights.max()}")
    return weights.reshape(count)


def weight_of_classes(class_weight: Any, classes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """One weight per class, given the number of training rows in each."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        return counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)
    if not hasattr(class_weight, "items"):  # a Series will do
        kind = ValueError if isinstance(class_weight, str) else TypeError
        raise kind(f'class_weight must be "balanced" or a mapping from label to weight, got {class_weight!r}')
    weights = np.ones(len(classes))
    given = {label: checks.number("each class_weight", weight) for label, weight in class_weight.items()}
    weights[_positions("class_weight", list(given), classes)] = list(given.values())
    return weights


def all_zero_weights(name: str) -> ValueError:
    return ValueError(f"{name} must give some row a positive weight, got all zeros")
