"""`X`, `y` and the sample weights, cut at the same rows, and how a task reads one block of them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from dask.task_spec import TaskRef

from ..architecture import Architecture
from ..dataset import no_rows
from ..form import Form, Scaling
from ..rows import Rows, read_inputs
from ..targets import (
    Targets,
    check_weight_shape,
    class_indices,
    classes_to_weigh,
    read_sample_weight,
    read_targets,
    wrong_target_shape,
)
from .chunks import Chunks, input_chunks, rows_counted_from
from .graph import Graph, Scheduler
from .selection import Selection
from .storage import Part


class Reading(NamedTuple):
    """What is settled over all the rows, and so cannot be left to each chunk."""

    architecture: Architecture
    form: Form
    selection: Selection | None = None  # None takes all the rows
    prefix: str = ""
    class_weights: np.ndarray | None = None
    largest_weight: float = 1.0
    mean_weight: float = 1.0  # as a share of the largest


@dataclass
class Block:
    """The same rows of each argument, as the user's chunks hold them. `inputs` and `targets` check all of them."""

    reading: Reading
    rows: range
    X: Any
    y: Any
    sample_weight: Any

    @cached_property
    def subset(self) -> np.ndarray | None:
        selection = self.reading.selection
        if selection is None:
            return None
        return selection.among(self.rows, self.row_classes() if selection.is_stratified else None)

    @property
    def count(self) -> int:
        return len(self.rows if self.subset is None else self.subset)

    def _selected(self, values: Any) -> Any:
        return values if self.subset is None else values[self.subset]

    def inputs(self) -> Rows:
        reading = self.reading
        return read_inputs(self.X, reading.architecture.sizes[0], reading.form.columns, reading.prefix + "X")[0]

    def targets(self) -> Targets:
        reading = self.reading
        return read_targets(self.y, len(self.rows), reading.architecture, reading.form, name=reading.prefix + "y")[0]

    def row_classes(self) -> np.ndarray | None:
        """Of all the rows, selected or not. None for regression and multi-label targets."""
        return class_indices(self.targets(), self.reading.architecture)

    def classes_to_weigh(self) -> np.ndarray:
        return self._selected(classes_to_weigh(self.targets(), self.reading.architecture))

    def weights(self) -> np.ndarray | None:
        reading, weights = self.reading, None
        if self.sample_weight is not None:
            name = reading.prefix + "sample_weight"
            weights = self._selected(read_sample_weight(self.sample_weight, len(self.rows), name)).astype(np.float64)
        if reading.class_weights is not None:
            by_class = reading.class_weights[self.classes_to_weigh()]
            weights = by_class if weights is None else by_class * weights
        return None if weights is None else weights / reading.largest_weight / reading.mean_weight

    def part(self) -> Part:
        """The selected rows, with their places counted from 0."""
        form, targets = self.reading.form, self.targets()
        X = self._packed(self.inputs(), form.input_scaling)
        y = self._packed(targets, form.target_scaling) if isinstance(targets, Rows) else targets
        return Part(self._selected(X), self._selected(y), self.weights(), np.arange(self.count))

    def _packed(self, table: Rows, scaling: Scaling | None) -> Any:
        """Finite numbers, row by row, in no more bytes than they need. Here an error can still name their row."""
        dtype = self.reading.architecture.dtype
        precision = np.dtype(np.float64) if scaling else dtype
        values = table.values
        if table.is_sparse:
            values = table.take(slice(None), precision)
        elif not (isinstance(values, np.ndarray) and np.can_cast(values.dtype, precision)):
            values = table.packed(precision)
        if not np.isfinite(values.data if table.is_sparse else values).all():
            table.check_finite(dtype, scaling)
        return values if table.is_sparse else np.ascontiguousarray(values)


class Source:
    def __init__(self, architecture: Architecture, form: Form, X: Any, y: Any, sample_weight: Any, prefix: str) -> None:
        self.scheduler = Scheduler()
        self.X, single = input_chunks(X, architecture.sizes[0], form.columns, prefix + "X")
        if single and np.ndim(y) < 2:
            y = np.reshape(y, (1, -1))
        is_one_column = getattr(y, "shape", ())[1:] == (1,)
        self.y = Chunks(prefix + "y", y, None if is_one_column else form.target_columns)
        self.sample_weight = None if sample_weight is None else Chunks(prefix + "sample_weight", sample_weight)
        tables = [table for table in (self.X, self.y, self.sample_weight) if table]
        self._measure([table for table in tables if not table.is_measured])
        self.count = sum(self.X.lengths)
        if not self.count:
            raise no_rows(prefix + "X")
        if self.y.shape not in ((self.count,), (self.count, 1), (self.count, architecture.sizes[-1])):
            raise wrong_target_shape(self.y.name, self.y.shape, self.count, architecture.sizes[-1])
        if self.sample_weight:
            check_weight_shape(self.sample_weight.name, self.sample_weight.shape, self.count)
        lengths = [length for length in (self.X if self.X.is_lazy else self._finest(tables)).lengths if length]
        self.blocks = [range(stop - n, stop) for n, stop in zip(lengths, accumulate(lengths), strict=True)]

    @staticmethod
    def _finest(tables: list[Chunks]) -> Chunks:
        return max(tables, key=lambda table: len(table.lengths))

    def _measure(self, tables: list[Chunks]) -> None:
        graph = Graph()
        asked = [graph.add(_length, table.chunk(graph, i)) for table in tables for i in range(len(table.lengths))]
        lengths = iter(self.scheduler.run(graph, asked) if asked else ())
        for table in tables:
            table.lengths = [next(lengths) for _ in table.lengths]

    def each(
        self, graph: Graph, function: Callable[[Block], Any], reading: Reading, *, with_inputs: bool = True
    ) -> list[TaskRef]:
        """A task for each block. One that goes without `X` does not have it computed."""
        tables = (self.X if with_inputs else None, self.y, self.sample_weight)
        cuts = [table.cut(graph, self.blocks) if table else [None] * len(self.blocks) for table in tables]
        shared = graph.constant(reading)
        return [graph.add(_read, function, shared, *block) for block in zip(self.blocks, *cuts, strict=True)]

    def count_in(self, reading: Reading) -> int:
        return self.count if reading.selection is None else reading.selection.size

    def per_block(self, function: Callable[[Block], Any], reading: Reading) -> list[Any]:
        """Small results that need no `X`."""
        graph = Graph()
        return self.scheduler.run(graph, self.each(graph, function, reading, with_inputs=False))

    def total(
        self,
        function: Callable[[Block], Any],
        merge: Callable[[Any, Any], Any],
        reading: Reading,
        *,
        with_inputs: bool = False,
    ) -> Any:
        graph = Graph()
        results = self.each(graph, function, reading, with_inputs=with_inputs)
        return self.scheduler.run(graph, [graph.merged(merge, results)])[0]


def _length(chunk: Any) -> int:
    return chunk.shape[0]


def _read(function: Callable[[Block], Any], reading: Reading, rows: range, X: Any, y: Any, weights: Any) -> Any:
    with rows_counted_from(rows.start):
        return function(Block(reading, rows, X, y, weights))
