"""The rows that early stopping watches, and its score. scikit-learn's metrics would take longer than a small epoch."""

import math

import numpy as np
from sklearn.model_selection import train_test_split

from ..engine import Engine, Samples
from ..rows import Rows
from ..targets import most_probable
from .inputs import require_some_weight


def split(samples: Samples, engine: Engine, fraction: float, rng: np.random.RandomState) -> tuple[np.ndarray, Samples]:
    """The numbers of the rows to train on, and a copy of the others."""
    X, y, weights, *_ = samples
    strata = None
    if isinstance(y, Rows) and y.width == 1 and engine.architecture.class_count:
        strata = y.values.astype(bool)
        if 2 <= np.count_nonzero(strata) <= len(strata) - 2:
            strata = strata[:, 0]  # the same split far sooner; only the complaint about a lone row would differ
    training, held = train_test_split(np.arange(X.count), test_size=fraction, random_state=rng, stratify=strata)
    if len(held) < 2:
        raise ValueError(
            f"The validation set is too small: validation_fraction={fraction} holds out one of {X.count} rows, "
            "and a score needs two. Raise it, or give more rows."
        )
    targets = Rows(y.name, y.values[held]) if isinstance(y, Rows) else y[held]
    return training, Samples(Rows(X.name, X.values[held]), targets, None if weights is None else weights[held])


class Validation:
    """Weighted accuracy for a classifier, and R² averaged over the outputs for a regressor."""

    def __init__(self, engine: Engine, samples: Samples) -> None:
        self._engine, (self._X, y, weights, *_) = engine, samples
        engine.check_finite(self._X, y)
        if weights is not None:
            require_some_weight(weights, "validation")
        self._weights = weights
        self._is_classifier = bool(engine.architecture.class_count)
        self._y = y.dense(slice(None)) if isinstance(y, Rows) else y
        if not self._is_classifier:
            self._spread = self._sum((self._y - np.average(self._y, axis=0, weights=weights)) ** 2).tolist()

    def _sum(self, per_row: np.ndarray) -> np.ndarray:
        return np.add.reduce(per_row) if self._weights is None else np.einsum("i,i...", self._weights, per_row)

    def score(self) -> float:
        """NaN once training has diverged."""
        outputs = self._engine.predict(self._X, logits=self._is_classifier)
        if self._is_classifier:
            return self._accuracy(outputs) if np.isfinite(outputs).all() else math.nan
        with np.errstate(all="ignore"):
            errors = self._sum((outputs - self._y) ** 2).tolist()
        # A constant target scores 1 if it is met exactly, and 0 otherwise.
        scores = [1 - e / spread if spread else float(not e) for e, spread in zip(errors, self._spread, strict=True)]
        return sum(scores) / len(scores) if math.isfinite(sum(errors) + sum(scores)) else math.nan

    def _accuracy(self, logits: np.ndarray) -> float:
        hits = most_probable(logits) == self._y if self._y.ndim == 1 else ((logits > 0) == self._y).all(axis=1)
        if self._weights is None:
            return int(np.count_nonzero(hits)) / len(hits)
        return float((self._weights * hits).sum() / self._weights.sum())
