"""Settles what depends on all the rows: labels, scaling, weights and held-out rows. Each takes a pass, if needed."""

from dataclasses import replace
from typing import Any

import numpy as np

from .. import dataset
from ..architecture import Architecture
from ..dataset import Data
from ..form import Form, Spread
from ..holdout import HELD_WEIGHTS, given_set
from ..rows import Rows, as_table, is_lazy, is_sparse
from ..targets import all_zero_weights, read_targets, weight_of_classes
from .data import ChunkedData
from .selection import Selection
from .source import Block, Reading, Source

_SPARE_LABELS = 1000  # beyond the number of classes; more can only be soft targets, or a mistake


def for_scoring(architecture: Architecture, form: Form, X: Any, y: Any, sample_weight: Any) -> Data:
    return ChunkedData(*_opened(architecture, form, X, y, sample_weight), is_reused=False)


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
    given = given_set(validation)
    if not is_lazy(X, y, sample_weight):
        assert given
        form, data, _ = dataset.for_training(architecture, form, key, X, y, sample_weight, class_weight, None)
        return form, data, _validation(architecture, form, *given)
    source = Source(architecture, form, X, y, sample_weight, "")
    reading = _with_classes(source, Reading(architecture, form))
    if validation is not None and not given:
        reading = reading._replace(selection=_split(source, reading, validation, key))
    if not form.recorded:
        form = _learn_form(source, reading)
        reading = reading._replace(form=form)
    held_out = _validation(architecture, form, *given) if given else None
    if reading.selection is not None:
        others = reading._replace(selection=reading.selection._replace(is_held_out=True))
        held_out = ChunkedData(source, _with_mean_one(source, others, HELD_WEIGHTS))
    if class_weight is not None:
        counts = source.total(_class_counts, np.add, reading)
        assert reading.form.classes is not None
        reading = reading._replace(class_weights=weight_of_classes(class_weight, reading.form.classes, counts))
    reading = _with_mean_one(source, reading, "sample_weight" if class_weight is None else "class_weight")
    return form, ChunkedData(source, reading), held_out


def _opened(
    architecture: Architecture, form: Form, X: Any, y: Any, sample_weight: Any, prefix: str = ""
) -> tuple[Source, Reading]:
    source = Source(architecture, form, X, y, sample_weight, prefix)
    reading = _with_classes(source, Reading(architecture, form, prefix=prefix))
    return source, _with_mean_one(source, reading, prefix + "sample_weight")


def _validation(architecture: Architecture, form: Form, X: Any, y: Any, sample_weight: Any) -> Data:
    if is_lazy(X, y, sample_weight):
        return ChunkedData(*_opened(architecture, form, X, y, sample_weight, "validation "))
    return dataset.for_scoring(architecture, form, X, y, sample_weight, "validation ")


def _split(source: Source, reading: Reading, fraction: Any, key: int) -> Selection:
    counts = source.per_block(_class_sizes, reading) if reading.architecture.class_count else [None]
    if any(count is None for count in counts):
        counts = [[len(block)] for block in source.blocks]
    return Selection.for_training(source.blocks, np.array(counts), fraction, key)


def _class_sizes(block: Block) -> np.ndarray | None:
    classes = block.row_classes()
    return None if classes is None else np.bincount(classes, minlength=block.reading.architecture.class_count)


def _has_columns(source: Source) -> bool:
    return source.y.like.shape[1:] not in ((), (1,))


def _with_classes(source: Source, reading: Reading) -> Reading:
    """The distinct labels of all chunks stand in for `y`, so the usual rules tell indices from names."""
    architecture, form = reading.architecture, reading.form
    if form.classes is not None or not architecture.class_count:
        return reading
    classes: np.ndarray | None = np.arange(architecture.sizes[-1])
    if not _has_columns(source):
        labels = source.total(_labels, _more_labels, reading)[1]
        classes = read_targets(labels, len(labels), architecture, form, name=source.y.name)[1]
    return reading._replace(form=replace(form, classes=classes))


def _labels(block: Block) -> tuple[int, np.ndarray]:
    table = as_table(block.reading.prefix + "y", block.y)
    limit = block.reading.architecture.class_count + _SPARE_LABELS
    return limit, _distinct((table.toarray() if is_sparse(table) else table).ravel(), limit)


def _more_labels(one: tuple[int, np.ndarray], other: tuple[int, np.ndarray]) -> tuple[int, np.ndarray]:
    return one[0], _distinct(np.concatenate([one[1], other[1]]), one[0])


def _distinct(labels: np.ndarray, limit: int) -> np.ndarray:
    """About `limit` at most, with the smallest and the largest numbers among them."""
    found = np.fromiter(dict.fromkeys(labels.tolist()), object) if labels.dtype == object else np.unique(labels)
    return found if len(found) <= limit else np.concatenate([found[:limit], found[-1:]])


def _learn_form(source: Source, reading: Reading) -> Form:
    def spread(of_targets: bool) -> Spread:
        measure = _target_spread if of_targets else _input_spread
        return source.total(measure, Spread.merge, reading, with_inputs=not of_targets)

    X, y = source.X.like, source.y.like
    return dataset.new_form(reading.architecture, X, y, _has_columns(source), reading.form.classes, spread)


def _input_spread(block: Block) -> Spread | None:
    return Spread.of(block.inputs(), block.subset) if block.count else None


def _target_spread(block: Block) -> Spread | None:
    targets = block.targets()
    assert isinstance(targets, Rows)
    return Spread.of(targets, block.subset) if block.count else None


def _class_counts(block: Block) -> np.ndarray:
    return np.bincount(block.classes_to_weigh(), minlength=block.reading.architecture.class_count)


def _with_mean_one(source: Source, reading: Reading, name: str) -> Reading:
    if source.sample_weight is None and reading.class_weights is None:
        return reading
    if (found := source.total(_weight_sum, _more_weight, reading)) is None:
        raise all_zero_weights(name)
    return reading._replace(largest_weight=found[0], mean_weight=found[1] / source.count_in(reading))


def _weight_sum(block: Block) -> tuple[float, float] | None:
    """The largest weight, and the sum in units of it, which cannot overflow."""
    weights = block.weights()
    assert weights is not None
    largest = float(weights.max(initial=0))
    return (largest, float((weights / largest).sum())) if largest else None


def _more_weight(*sums: tuple[float, float]) -> tuple[float, float]:
    largest = max(unit for unit, _ in sums)
    return largest, sum(unit / largest * total for unit, total in sums)
