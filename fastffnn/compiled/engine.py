"""The engine's methods, each as a request for a plan and a run of it."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NoReturn

import numpy as np

from fastffnn_kernels import launch
from fastffnn_kernels.cuts import Network
from fastffnn_kernels.layout import aligned
from fastffnn_kernels.records import Job
from fastffnn_kernels.scheduling import Schedule

from ..architecture import Architecture
from ..engine import Descent, Engine, Epochs, Losses, Samples
from ..form import Form
from ..rows import ROW_NUMBER, Rows
from . import running
from .feeding import Feed, Scalings, handle
from .running import BAD_INPUT, BATCH_LOSS, EPOCHS, FIRST_LOSS, STEPS, WORST_LOSS, Course, Paced
from .shortcuts import CompiledShortcuts

_NO_TARGETS = np.empty(0, np.int64)
_NO_TRAINING = (0,) * (len(Job._fields) - Job._fields.index("learning_rates"))


def _planned_rows(count: int) -> int:
    """Without a gradient, one plan serves all sizes up to a power of two."""
    return 1 << (count - 1).bit_length()


class CompiledEngine(Engine):
    def __init__(self, architecture: Architecture) -> None:
        sizes, activations, dtype = architecture.sizes, architecture.activations, architecture.dtype
        self._network = network = Network(sizes, dtype, activations, architecture.loss, architecture.dropout)
        self._schedule = lru_cache(32)(partial(Paced.of, network))
        self._course = lru_cache(32)(partial(Course.of, network))
        super().__init__(architecture, aligned(3 * network.layout.vector_size, dtype).reshape(3, -1))

    def layers_of(self, vector: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        return self._network.layout.views(vector)

    def use_form(self, form: Form) -> None:
        super().use_form(form)
        self._scalings = Scalings.of(form.input_scaling, form.target_scaling, self.state.dtype)
        self.shortcuts: CompiledShortcuts = CompiledShortcuts(
            self._network, self.state, self._scalings, self.output_dtype, form.flat_targets
        )

    def _plan(
        self, goal: str, feed: Feed, threads: int | None, batch_size: int = 0, *stepping: Any
    ) -> tuple[Paced, Course]:
        course = self._course(goal, *feed.shape, batch_size, feed.sparsity)
        workers = running.workers_for(threads, course.workers)
        planned = course.batch_size if goal in ("train", "gradient") else _planned_rows(course.batch_size)
        return self._schedule(
            goal, planned, workers, feed.sparsity, feed.full_columns, feed.is_plain, *stepping
        ), course

    def _refuse(self, samples: Samples) -> NoReturn:
        self.check_finite(samples.X, samples.y)
        raise ValueError(f"{samples.X.name} and its targets must not change during a call")

    def _pass(
        self,
        goal: str,
        samples: Samples,
        subset: np.ndarray | None,
        threads: int | None,
        outputs: tuple[np.ndarray, ...] = (),
        loss_cap: float = math.inf,
        places: np.ndarray | None = None,
    ) -> tuple[float, Any]:
        """One pass over the rows that changes no parameter. Return the loss and the gradient, if those are its goal."""
        orders = None if subset is None else np.ascontiguousarray(subset, ROW_NUMBER)[None]
        feed = Feed(samples, orders, self.state.dtype, self._scalings)
        feed.places = places
        paced, course = self._plan(goal, feed, threads)
        schedule, settings = paced.schedule, (loss_cap, *_NO_TRAINING)
        scratch, results = running.take_scratch(schedule.scratch_bytes), running.new_results(schedule)
        running.run(paced, self.state, scratch, feed, course, settings, results, outputs)
        gradient = self.flatten(self._gradient_in(scratch, schedule)) if goal == "gradient" else None
        running.give_back(scratch)
        if results.item(BAD_INPUT):
            if schedule.plan.reads_in_place:  # bad rows, or only an overflow? Gathering tells
                return self._pass(goal, samples, np.arange(course.rows, dtype=ROW_NUMBER), threads, outputs, loss_cap)
            self._refuse(samples)
        return results.item(BATCH_LOSS), gradient

    def _copy(self, X: Rows, rows: np.ndarray | None, out: np.ndarray, threads: int | None) -> None:
        """A `Copier`. It reads the rows in their stored order, so that neighbours share cache lines."""
        places = None
        if rows is not None:
            pairs = np.empty((len(rows), 2), ROW_NUMBER)
            pairs[:, 0], pairs[:, 1] = np.arange(len(rows), dtype=ROW_NUMBER), rows
            pairs.view(np.int64).sort(axis=0)  # by row, as the higher half; several times faster than argsort
            places, rows = pairs.T.copy()
        self._pass("copy", Samples(X, _NO_TARGETS), rows, threads, (out,), places=places)

    def _gradient_in(self, scratch: running.Scratch, schedule: Schedule) -> np.ndarray:
        return scratch.memory[: schedule.scratch_bytes].view(self.state.dtype)[schedule.plan.first_partial :]

    def _per_row(self, goal: str, samples: Samples, widths: Sequence[int], last_dtype: np.dtype) -> list[np.ndarray]:
        count = samples.X.count
        outputs = [np.empty((count, width), self.state.dtype) for width in widths[:-1]]
        outputs.append(np.empty((count, widths[-1]), last_dtype))
        if count:
            self._pass(goal, samples, None, None, tuple(outputs))
        return outputs

    def predict(
        self, X: Rows, threads: int | None = None, *, logits: bool = False, subset: np.ndarray | None = None
    ) -> np.ndarray:
        goal, count = "logits" if logits else "predict", X.count if subset is None else len(subset)
        is_few = 0 < count <= self._network.few_rows and subset is None
        if is_few and (outputs := self.shortcuts.table(goal, _planned_rows(count), X.values)) is not None:
            return outputs
        outputs = np.empty((count, self.architecture.sizes[-1]), self.output_dtype)
        if count:
            self._pass(goal, Samples(X, _NO_TARGETS), subset, threads, (outputs,))
        return outputs

    def forward(self, X: Rows) -> list[np.ndarray]:
        return self._per_row("forward", Samples(X, _NO_TARGETS), self.architecture.sizes[1:], self.output_dtype)

    def residuals(self, samples: Samples) -> list[np.ndarray]:
        return self._per_row("residuals", samples, self.architecture.sizes[1:], self.state.dtype)

    def jacobian(self, X: Rows) -> np.ndarray:
        inputs, outputs = self.architecture.sizes[0], self.architecture.sizes[-1]
        flat = self._per_row("jacobian", Samples(X, _NO_TARGETS), [outputs * inputs], self.state.dtype)[0]
        return flat.reshape(X.count, outputs, inputs)

    def loss(self, samples: Samples, subset: np.ndarray | None = None, threads: int | None = None) -> float:
        return self._pass("loss", samples, subset, threads)[0]

    def gradient(
        self,
        samples: Samples,
        subset: np.ndarray | None = None,
        threads: int | None = None,
        loss_cap: float = math.inf,
    ) -> tuple[float, np.ndarray]:
        return self._pass("gradient", samples, subset, threads, loss_cap=loss_cap)

    def step(self, gradient: np.ndarray, descent: Descent, rate: float) -> float:
        paced = self._schedule("step", 1, 1, 0, None, False, descent.rule, True)
        schedule, rates = paced.schedule, np.array([rate], np.float64)
        scratch, results = running.take_scratch(schedule.scratch_bytes), running.new_results(schedule)
        padded = self._gradient_in(scratch, schedule)
        padded[:] = 0
        self.assign(padded, gradient)
        unread = Feed(Samples(Rows("X", self.state), _NO_TARGETS), None, self.state.dtype, Scalings())
        settings = self._settings(Epochs(_NO_TARGETS, 1, rates), descent)
        self.steps += 1
        running.run(paced, self.state, scratch, unread, Course(1, 1, 1, 1, 1), settings, results)
        running.give_back(scratch)
        return float(results[EPOCHS + 1 :].sum())

    def shuffled(self, rows: np.ndarray | int, key: int, first: int, epochs: int) -> np.ndarray:
        numbers = None if isinstance(rows, int) else np.ascontiguousarray(rows, ROW_NUMBER)
        orders = np.empty((epochs, rows if isinstance(rows, int) else len(rows)), ROW_NUMBER)
        launch.shuffler()(handle(numbers), id(orders), orders.shape[1], key, first, epochs)
        return orders

    def _settings(self, epochs: Epochs, descent: Descent) -> tuple[Any, ...]:
        """`Job.loss_cap` and the fields after it, which end as `Descent`'s run from `momentum` to `batch_l2`."""
        counters = epochs.key, epochs.first, self.steps
        return descent.loss_cap, id(epochs.learning_rates), handle(epochs.divisors), *counters, *descent[1:-1]

    def train(
        self,
        samples: Samples,
        epochs: Epochs,
        descent: Descent,
        threads: int | None = None,
        report: Callable[[float], None] | None = None,
    ) -> Losses:
        orders = epochs.orders
        if orders.strides[1] != ROW_NUMBER.itemsize or orders.dtype != ROW_NUMBER:
            orders = np.ascontiguousarray(orders, ROW_NUMBER)
        feed = Feed(samples, orders, self.state.dtype, self._scalings, partial(self._copy, threads=threads))
        is_regularised = bool(descent.l2 or descent.batch_l2 or descent.weight_decay)
        paced, course = self._plan("train", feed, threads, epochs.batch_size, descent.rule, is_regularised)
        schedule = paced.schedule
        results = running.new_results(schedule, course.epochs)

        def goes_on() -> bool:
            if report and results.item(STEPS):
                report(results.item(STEPS) / -(-course.rows // course.batch_size))
            return bool(results.item(WORST_LOSS) < math.inf)

        scratch, settings = running.take_scratch(schedule.scratch_bytes), self._settings(epochs, descent)
        try:
            running.run(paced, self.state, scratch, feed, course, settings, results, (), goes_on)
        finally:  # Ctrl-C may come before a job or after it, and only the kernels know which steps were taken
            self.steps += int(results.item(STEPS))
        running.give_back(scratch)
        if results.item(BAD_INPUT):
            self._refuse(samples)
        if not results.item(WORST_LOSS) < math.inf:  # the run ended early, and bad rows are the better explanation
            self.check_finite(samples.X, samples.y)
        slots, first, worst = schedule.plan.slots, results.item(FIRST_LOSS), results.item(WORST_LOSS)
        penalty = results[EPOCHS:].reshape(-1, 1 + slots)[:, 1:].sum(axis=1) if slots > 1 else results[EPOCHS + 1 :: 2]
        return Losses(results[EPOCHS :: 1 + slots], penalty, first, worst)
