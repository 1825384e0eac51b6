"""Data in this process's memory, checked and ready for an engine. `cluster` offers the same names for Dask."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from . import checks
from .architecture import Architecture
from .engine import Descent, Engine, Epochs, Losses, Samples
from .form import Form, Spread
from .rows import Rows, column_names, read_inputs, slices
from .targets import (
    class_indices,
    most_probable,
    read_sample_weight,
    read_targets,
    weight_of_classes,
    with_mean_one,
)


class Passes(NamedTuple):
    """Some epochs of minibatch descent, before their rows are put in order."""

    learning_rates: np.ndarray
    batch_size: int | None
    shuffle: bool
    descent: Descent
    key: int
    first: int


class Data(Protocol):
    """What training and scoring ask of data, wherever it is. Losses and gradients are weighted means, without L2."""

    count: int

    def loss(self, engine: Engine, threads: int | None) -> float: ...

    def gradient(self, engine: Engine, threads: int | None) -> tuple[float, np.ndarray]: ...

    def accuracy(self, engine: Engine, threads: int | None) -> float: ...

    def descend(self, engine: Engine, passes: Passes, threads: int | None, report: Callable[[float], None]) -> Losses:
        """Train `engine` in place."""


class Dataset:
    """Samples whose weights have a mean of 1, or the rows of them that `subset` names."""

    def __init__(self, samples: Samples, subset: np.ndarray | None = None) -> None:
        self.samples, self.subset = samples, subset
        self.count = samples.X.count if subset is None else len(subset)

    def loss(self, engine: Engine, threads: int | None) -> float:
        return engine.loss(self.samples, self.subset, threads) / self.count

    def gradient(self, engine: Engine, threads: int | None) -> tuple[float, np.ndarray]:
        loss, gradient = engine.gradient(self.samples, self.subset, threads)
        gradient /= self.count
        return loss / self.count, gradient

    def accuracy(self, engine: Engine, threads: int | None) -> float:
        """The weighted share of rows that are right; for multi-label targets, right in every label."""
        X, y, weights = self.samples
        indices, right = class_indices(y, engine.architecture), 0.0
        for index in X.chunks(self.subset, engine.architecture.sizes[-1]):
            logits = _logits(engine, X, index, threads)
            if indices is None:
                assert isinstance(y, Rows)
                hits = ((logits > 0) == (y.dense(index) > 0.5)).all(axis=1)
            else:
                hits = most_probable(logits) == indices[index]
            right += float(hits.sum() if weights is None else weights[index][hits].sum())
        return right / self.count

    def descend(self, engine: Engine, passes: Passes, threads: int | None, report: Callable[[float], None]) -> Losses:
        rates, batch_size = passes.learning_rates, min(passes.batch_size or self.count, self.count)
        if passes.shuffle and batch_size < self.count:
            orders = engine.shuffled(
                self.count if self.subset is None else self.subset, passes.key, passes.first, len(rates)
            )
        else:
            rows = np.arange(self.count) if self.subset is None else self.subset
            orders = rows[None] if len(rates) == 1 else np.broadcast_to(rows, (len(rates), self.count))
        epochs = Epochs(orders, batch_size, rates, passes.key, passes.first)
        return engine.train(self.samples, epochs, passes.descent, threads, report)


def _logits(engine: Engine, X: Rows, index: slice | np.ndarray, threads: int | None) -> np.ndarray:
    part = X.values[index] if isinstance(X.values, np.ndarray) else X.take(index)
    try:
        return engine.predict(Rows(X.name, part), threads, logits=True)
    except ValueError:
        engine.check_finite(X)  # to name the row by its place in the whole
        raise


def predict(engine: Engine, X: Any, threads: int | None) -> Any:
    rows, single = read_inputs(X, engine.architecture.sizes[0], engine.form.columns)
    outputs = engine.predict(rows, threads)
    outputs = outputs[:, 0] if engine.form.flat_targets else outputs
    return outputs[0] if single else outputs


def predict_classes(engine: Engine, X: Any, threads: int | None) -> Any:
    rows, single = read_inputs(X, engine.architecture.sizes[0], engine.form.columns)
    indices = np.empty(rows.count, np.int64)
    outputs = engine.architecture.sizes[-1]
    is_view = isinstance(rows.values, np.ndarray)
    for part in slices(rows.count, outputs) if is_view else rows.chunks(extra_width=outputs):
        indices[part] = most_probable(_logits(engine, rows, part, threads))
    labels = indices if engine.form.classes is None else engine.form.classes[indices]
    return labels[0] if single else labels


def read_samples(
    architecture: Architecture, form: Form, X: Any, y: Any, sample_weight: Any = None, prefix: str = ""
) -> tuple[Samples, np.ndarray | None, bool]:
    """Return the samples with their weights as given, the classes, and whether `X` was one sample."""
    rows, single = read_inputs(X, architecture.sizes[0], form.columns, prefix + "X")
    if not rows.count:
        raise ValueError(f"{prefix}X must have at least one row, got none")
    targets, classes = read_targets(y, rows.count, architecture, form, single, prefix + "y")
    if sample_weight is not None:
        sample_weight = read_sample_weight(sample_weight, rows.count, prefix + "sample_weight")
    return Samples(rows, targets, sample_weight), classes, single


def _normalised(samples: Samples, subset: np.ndarray | None = None, name: str = "sample_weight") -> Dataset:
    if samples.weights is not None:
        samples = samples._replace(weights=with_mean_one(samples.weights, subset, name))
    return Dataset(samples, subset)


def for_scoring(architecture: Architecture, form: Form, X: Any, y: Any, sample_weight: Any = None) -> Data:
    return _normalised(read_samples(architecture, form, X, y, sample_weight)[0])


def for_training(
    architecture: Architecture,
    form: Form,
    key: int,
    X: Any,
    y: Any,
    sample_weight: Any,
    class_weight: Any,
    validation: Any,
) -> tuple[Form, Data, Data | None]:
    """Return the form, which the first `fit` learns here, the training data and the validation data."""
    (rows, targets, weights), classes, _ = read_samples(architecture, form, X, y, sample_weight)
    precision = np.float64 if architecture.standardize else architecture.dtype
    samples = Samples(rows.for_random_access(precision), targets, weights)
    subset: np.ndarray | None = None
    held_out: Data | None = None
    if validation is not None and not isinstance(validation, tuple | list):
        subset, others = split(rows.count, validation, class_indices(targets, architecture), key)
        held_out = _normalised(samples, others, "sample_weight of the validation rows")
    if not form.recorded:
        form = _learn_form(architecture, X, y, samples, classes, subset)
    if isinstance(validation, tuple | list):
        if len(validation) not in (2, 3):
            raise ValueError(
                f"validation must be (X, y), (X, y, sample_weight) or a fraction, got {len(validation)} items"
            )
        X_held, y_held, weights_held = (*validation, None)[:3]
        given = read_samples(architecture, form, X_held, y_held, weights_held, "validation ")[0]
        held_out = _normalised(given, name="validation sample_weight")
    if class_weight is not None:
        indices = class_indices(targets, architecture)
        if indices is None or classes is None:
            raise ValueError("class_weight needs a softmax or sigmoid output and one class per row; use sample_weight")
        counts = np.bincount(indices if subset is None else indices[subset], minlength=len(classes))
        by_class = weight_of_classes(class_weight, classes, counts)[indices]
        samples = samples._replace(weights=by_class if weights is None else by_class * weights)
    return form, _normalised(samples, subset, "sample_weight" if class_weight is None else "class_weight"), held_out


def split(count: int, fraction: Any, classes: np.ndarray | None, key: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows to train on and rows to hold out. Each class gives its share, and keeps at least one row for training."""
    fraction = checks.number("validation", fraction, positive=True, below=1)
    order = np.random.default_rng(key).permutation(count)
    is_first = np.arange(count) == 0
    if classes is not None:
        order = order[np.argsort(classes[order], kind="stable")]
        is_first[1:] = np.diff(classes[order]) != 0
    candidates = order[~is_first]
    wanted = min(math.floor(fraction * count + 0.5), len(candidates))
    if not wanted:
        raise ValueError(f"validation={fraction} must hold out at least one row, got none of these {count}")
    is_held = np.zeros(count, bool)
    is_held[candidates[((np.arange(wanted) + 0.5) * (len(candidates) / wanted)).astype(np.int64)]] = True
    return np.flatnonzero(~is_held), np.flatnonzero(is_held)


def _learn_form(
    architecture: Architecture, X: Any, y: Any, samples: Samples, classes: np.ndarray | None, subset: np.ndarray | None
) -> Form:
    outputs = architecture.sizes[-1]
    target_columns = column_names(y) if outputs > 1 and isinstance(samples.y, Rows) else None
    form = Form(True, column_names(X), target_columns, classes, outputs == 1 and np.ndim(y) < 2)
    if architecture.standardize:
        form = replace(form, input_scaling=Spread.of(samples.X, subset).scaling())
        if architecture.output_name == "identity":
            assert isinstance(samples.y, Rows)
            form = replace(form, target_scaling=Spread.of(samples.y, subset).scaling())
    return form
