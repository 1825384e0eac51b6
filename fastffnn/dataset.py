"""Data in this process's memory, checked and ready for an engine. `cluster` offers the same names for Dask."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from .architecture import Architecture
from .engine import Descent, Engine, Epochs, Losses, Samples
from .form import Form, Spread
from .frames import column_names
from .holdout import HELD_WEIGHTS, given_set, split
from .rows import CHUNK_VALUES, ROW_NUMBER, WORKING_WIDTH, Rows, chunks_of, read_inputs, slices
from .targets import (
    all_zero_weights,
    class_counts,
    class_indices,
    classes_to_weigh,
    most_probable,
    read_sample_weight,
    read_targets,
    weight_of_classes,
)

_MOST_ROWS = np.iinfo(ROW_NUMBER).max
_SAFE_WEIGHT = 1e20  # between this and its inverse, no sum overflows and no weight that matters is subnormal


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
        return self.hits(engine, threads) / self.count

    def hits(self, engine: Engine, threads: int | None, *, is_multi_label: bool = False) -> float:
        """The weight of the rows that are right; for multi-label targets, right in every label.

        `is_multi_label` is for a part of such targets, whose own rows may happen to have one label each.
        """
        samples = self.samples
        X, y = samples.X, samples.y
        indices, right = None if is_multi_label else class_indices(y, engine.architecture), 0.0
        for index in X.chunks(self.subset, engine.architecture.sizes[-1]):
            logits = _logits(engine, X, index, threads)
            if indices is None:
                assert isinstance(y, Rows)
                hits = ((logits > 0) == (y.dense(index) > 0.5)).all(axis=1)
            else:
                hits = most_probable(logits) == indices[index]
            right += float(samples.weights_of(index)[hits].sum() if samples.is_weighted else hits.sum())
        return right

    def descend(self, engine: Engine, passes: Passes, threads: int | None, report: Callable[[float], None]) -> Losses:
        rates, batch_size = passes.learning_rates, min(passes.batch_size or self.count, self.count)
        if passes.shuffle and batch_size < self.count:
            orders = engine.shuffled(
                self.count if self.subset is None else self.subset, passes.key, passes.first, len(rates)
            )
        else:
            rows = np.arange(self.count, dtype=ROW_NUMBER) if self.subset is None else self.subset
            orders = rows[None] if len(rates) == 1 else np.broadcast_to(rows, (len(rates), self.count))
        epochs = Epochs(orders, batch_size, rates, passes.key, passes.first)
        return engine.train(self.samples, epochs, passes.descent, threads, report)


def _logits(engine: Engine, X: Rows, index: slice | np.ndarray, threads: int | None) -> np.ndarray:
    if not X.is_sparse and (isinstance(index, np.ndarray) or not isinstance(X.values, np.ndarray)):
        subset = np.arange(index.start, index.stop) if isinstance(index, slice) else index
        return engine.predict(X, threads, logits=True, subset=subset)
    try:
        return engine.predict(Rows(X.name, X.values[index]), threads, logits=True)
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
    outputs = engine.architecture.sizes[-1]
    if rows.count * outputs <= CHUNK_VALUES:
        indices = most_probable(engine.predict(rows, threads, logits=True))
    else:
        indices = np.empty(rows.count, np.int64)
        for part in rows.chunks(extra_width=outputs) if rows.is_sparse else slices(rows.count, outputs):
            indices[part] = most_probable(_logits(engine, rows, part, threads))
    labels = indices if engine.form.classes is None else engine.form.classes[indices]
    return labels[0] if single else labels


def no_rows(name: str) -> ValueError:
    return ValueError(f"{name} must have at least one row, got none")


def read_samples(
    architecture: Architecture, form: Form, X: Any, y: Any, sample_weight: Any = None, prefix: str = ""
) -> tuple[Samples, np.ndarray | None, bool]:
    """Return the samples with their weights as given, the classes, and whether `X` was one sample."""
    rows, single = read_inputs(X, architecture.sizes[0], form.columns, prefix + "X")
    if not rows.count:
        raise no_rows(prefix + "X")
    targets, classes = read_targets(y, rows.count, architecture, form, single, prefix + "y")
    if sample_weight is not None:
        sample_weight = read_sample_weight(sample_weight, rows.count, prefix + "sample_weight")
    return Samples(rows, targets, sample_weight), classes, single


def _normalised(samples: Samples, subset: np.ndarray | None, name: str) -> Dataset:
    """The factors give the weights a mean of 1, so that those need no copy."""
    data, weights = Dataset(samples, subset), samples.weights
    if not samples.is_weighted:
        return data
    if weights is not None and (largest := float(weights.max())) and not 1 / _SAFE_WEIGHT < largest < _SAFE_WEIGHT:
        samples = samples._replace(weights=np.divide(weights, largest, dtype=np.float64))
    total = sum(samples.weights_of(index).sum() for index in chunks_of(samples.X.count, subset, WORKING_WIDTH))
    if not total:
        raise all_zero_weights(name)
    factors = np.ones(1) if samples.factors is None else samples.factors
    return Dataset(samples._replace(factors=factors * (data.count / total)), subset)


def for_scoring(architecture: Architecture, form: Form, X: Any, y: Any, sample_weight: Any, prefix: str = "") -> Data:
    samples = read_samples(architecture, form, X, y, sample_weight, prefix)[0]
    return _normalised(samples, None, prefix + "sample_weight")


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
    samples, classes, _ = read_samples(architecture, form, X, y, sample_weight)
    rows, targets = samples.X, samples.y
    if rows.count > _MOST_ROWS:
        raise ValueError(f"X must have at most {_MOST_ROWS:,} rows, got {rows.count:,}; fit takes more as a Dask array")
    precision = np.float64 if architecture.standardize else architecture.dtype
    samples = Samples(rows.for_many_epochs(precision), targets, samples.weights)
    subset: np.ndarray | None = None
    held_out: Data | None = None
    given = None if validation is None else given_set(validation)
    if validation is not None and not given:
        subset, others = split(rows.count, validation, class_indices(targets, architecture), key)
        held_out = _normalised(samples, others, HELD_WEIGHTS)
    if not form.recorded:
        form = _learn_form(architecture, X, y, samples, classes, subset)
    if given:
        held_out = for_scoring(architecture, form, *given, "validation ")
    if class_weight is not None:
        indices = classes_to_weigh(targets, architecture)
        assert classes is not None
        counts = class_counts(indices, subset, len(classes))
        by_class = weight_of_classes(class_weight, classes, counts) * (counts > 0)
        samples = samples._replace(factors=by_class / (by_class.max() or 1), classes=indices)
    return form, _normalised(samples, subset, "sample_weight" if class_weight is None else "class_weight"), held_out


def _learn_form(
    architecture: Architecture, X: Any, y: Any, samples: Samples, classes: np.ndarray | None, subset: np.ndarray | None
) -> Form:
    def spread(of_targets: bool) -> Spread:
        table = samples.y if of_targets else samples.X
        assert isinstance(table, Rows)
        return Spread.of(table, subset)

    return new_form(architecture, X, y, isinstance(samples.y, Rows), classes, spread)


def new_form(
    architecture: Architecture,
    X: Any,
    y: Any,
    has_values: bool,
    classes: np.ndarray | None,
    spread: Callable[[bool], Spread],
) -> Form:
    """What the first `fit` records.

    `has_values` says that `y` has a value for each output, and not a label. `spread(of_targets)` measures the inputs or
    the targets of the training rows.
    """
    outputs = architecture.sizes[-1]
    target_columns = column_names(y) if outputs > 1 and has_values else None
    form = Form(True, column_names(X), target_columns, classes, outputs == 1 and np.ndim(y) < 2)
    if architecture.standardize:
        form = replace(form, input_scaling=spread(False).scaling())
        if architecture.output_name == "identity":
            form = replace(form, target_scaling=spread(True).scaling())
    return form
