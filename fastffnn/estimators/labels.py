"""Class labels by scikit-learn's rules. Plain ones go round its checks, which would outlast a small fit."""

from typing import Any

import numpy as np
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils.multiclass import unique_labels

from ..rows import Rows, is_sparse
from ..targets import Targets

_MANY_LABELS = 1024  # from here on, two passes for the extremes are faster than a search for each label


def _is_plain(y: Any) -> bool:
    return y.ndim == 1 and y.dtype.kind in "iubU"


def find_classes(y: Any) -> np.ndarray:
    """The sorted labels, or the column numbers of a multi-label matrix. Any other kind of `y` is refused."""
    if _is_plain(y):
        if y.dtype.kind in "iu" and 0 <= y.min() <= y.max() < len(y):
            classes = np.flatnonzero(np.bincount(y.astype(np.intp, copy=False))).astype(y.dtype)
        elif y.dtype.kind == "U":
            classes = np.array(np.unique(y).tolist())  # no wider than the longest label
        else:
            classes = np.unique(y)
        if 2 * len(classes) <= len(y):  # with more, scikit-learn may want to warn that this looks like regression
            return classes
    return LabelBinarizer().fit(y).classes_


def same_classes(known: np.ndarray, given: Any) -> bool:
    listed = given.tolist() if type(given) is np.ndarray else given
    return (type(listed) is list and listed == known.tolist()) or np.array_equal(known, unique_labels(given))


def class_positions(y: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each label's place in the sorted `classes`."""
    last = len(classes) - 1
    are_indices = len(y) >= _MANY_LABELS and y.dtype.kind in "iu" and classes.tolist() == list(range(last + 1))
    if are_indices and 0 <= y.min() <= y.max() <= last:
        return y.astype(np.int64, copy=False)
    try:
        positions = classes.searchsorted(y)
        if not np.count_nonzero(classes.take(positions, mode="clip") != y):
            return positions
    except TypeError:  # text among numbers
        pass
    raise ValueError(f"y must hold only labels from classes_, {classes}, got {unique_labels(y)}")


def label_matrix(y: Any, classes: np.ndarray) -> np.ndarray:
    """Multi-label targets as booleans."""
    if y.ndim != 2 or y.shape[1] != len(classes):
        raise ValueError(f"y must have one column for each of the {len(classes)} labels, got shape {y.shape}")
    matrix = y.astype(bool)
    if (y != matrix).sum():
        find_classes(y)  # it refuses all but a matrix of two whole numbers
    return matrix.toarray() if is_sparse(matrix) else matrix


def label_indices(targets: Targets) -> np.ndarray:
    """Each row's place in the classes, also where one unit has them as its targets."""
    return targets.values[:, 0].astype(np.int64) if isinstance(targets, Rows) else targets
