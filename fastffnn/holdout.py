"""What the `validation` argument of `fit` means, and which rows a fraction holds out."""

import math
from typing import Any

import numpy as np

from . import checks
from .rows import ROW_NUMBER, WORKING_WIDTH, slices
from .targets import class_counts

HELD_WEIGHTS = "sample_weight of the validation rows"  # their name in errors


def given_set(validation: Any) -> tuple[Any, Any, Any] | None:
    """`X`, `y` and the sample weights, unless `validation` is a fraction or None."""
    if not isinstance(validation, tuple | list):
        return None
    if len(validation) not in (2, 3):
        raise ValueError(f"validation must be (X, y), (X, y, sample_weight) or a fraction, got {len(validation)} items")
    return validation[0], validation[1], validation[2] if len(validation) == 3 else None


def _held_count(count: int, fraction: Any, classes: int) -> int:
    """Each of the classes keeps at least one row for training."""
    fraction = checks.number("validation", fraction, positive=True, below=1)
    if held := min(math.floor(fraction * count + 0.5), count - classes):
        return held
    raise ValueError(f"validation={fraction} must hold out at least one row, got none of these {count}")


def split(count: int, fraction: Any, classes: np.ndarray | None, key: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows to train on, and rows to hold out: the first few of each class in a random order."""
    classes = np.zeros(count, np.uint8) if classes is None else classes
    wanted = held_of_each(class_counts(classes, None, int(classes.max()) + 1), fraction)
    order, is_held = np.arange(count, dtype=ROW_NUMBER), np.zeros(count, bool)
    np.random.default_rng(key).shuffle(order)
    for part in slices(count, WORKING_WIDTH):
        met = classes[order[part]]
        counts = np.bincount(met, minlength=len(wanted))
        ends = counts.cumsum() - counts + wanted  # of each class's held rows, once sorted by class
        is_held[order[part][np.argsort(met, kind="stable")[np.arange(len(met)) < ends.repeat(counts)]]] = True
        wanted -= counts
        if wanted.max() <= 0:
            break
    order = np.arange(count, dtype=ROW_NUMBER)
    return order[~is_held], order[is_held]


def held_of_each(counts: np.ndarray, fraction: Any) -> np.ndarray:
    """How many rows to hold out of classes of these sizes: they are evenly spaced among the rows sorted by class."""
    wanted = _held_count(int(counts.sum()), fraction, int(np.count_nonzero(counts)))
    borders = np.cumsum(np.maximum(counts - 1, 0)).tolist()  # Python's integers, as the products may pass 64 bits
    return np.diff([(2 * border * wanted + borders[-1] - 1) // (2 * borders[-1]) for border in borders], prepend=0)
