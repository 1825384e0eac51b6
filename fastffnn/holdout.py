"""What the `validation` argument of `fit` means, and which rows a fraction holds out."""

import math
from typing import Any

import numpy as np

from . import checks

HELD_WEIGHTS = "sample_weight of the validation rows"  # their name in errors


def given_set(validation: Any) -> tuple[Any, Any, Any] | None:
    """`X`, `y` and the sample weights, unless `validation` is a fraction or None."""
    if not isinstance(validation, tuple | list):
        return None
    if len(validation) not in (2, 3):
        raise ValueError(f"validation must be (X, y), (X, y, sample_weight) or a fraction, got {len(validation)} items")
    return validation[0], validation[1], validation[2] if len(validation) == 3 else None


def held_count(count: int, fraction: Any, classes: int) -> int:
    """Each of the classes keeps at least one row for training."""
    fraction = checks.number("validation", fraction, positive=True, below=1)
    if held := min(math.floor(fraction * count + 0.5), count - classes):
        return held
    raise ValueError(f"validation={fraction} must hold out at least one row, got none of these {count}")


def split(count: int, fraction: Any, classes: np.ndarray | None, key: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows to train on and rows to hold out. Those are evenly spaced among the rows sorted by class."""
    order = np.random.default_rng(key).permutation(count)
    is_first = np.arange(count) == 0
    if classes is not None:
        order = order[np.argsort(classes[order], kind="stable")]
        is_first[1:] = np.diff(classes[order]) != 0
    candidates = order[~is_first]
    wanted = held_count(count, fraction, count - len(candidates))
    is_held = np.zeros(count, bool)
    is_held[candidates[((np.arange(wanted) + 0.5) * (len(candidates) / wanted)).astype(np.int64)]] = True
    return np.flatnonzero(~is_held), np.flatnonzero(is_held)


def held_of_each(counts: np.ndarray, fraction: Any) -> np.ndarray:
    """How many rows to hold out of classes of these sizes, spaced as in `split` but without listing the rows."""
    wanted = held_count(int(counts.sum()), fraction, int(np.count_nonzero(counts)))
    borders = np.cumsum(np.maximum(counts - 1, 0)).tolist()  # Python's integers, as the products may pass 64 bits
    return np.diff([(2 * border * wanted + borders[-1] - 1) // (2 * borders[-1]) for border in borders], prepend=0)
