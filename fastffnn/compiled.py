"""The engine on the kernels: it turns each request into jobs of a bounded length."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from fastffnn_kernels import cores, launch, one_row
from fastffnn_kernels.layout import Layout, aligned
from fastffnn_kernels.planning import Network, Planner, Request
from fastffnn_kernels.records import Job, Result, RowJob, pack, pack_all

from .architecture import Architecture
from .engine import Descent, Engine, Epochs, Losses, Samples
from .form import Form, Scaling
from .rows import CHUNK_VALUES, Rows

_READABLE = {np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.uint8)}
_CALL_PRODUCTS = 1 << 28
_STEP_PRODUCTS_PER_WORKER = 15_000
_CALL_PRODUCTS_PER_WORKER = 150_000
_KEPT_SCRATCH_BYTES = 32 << 20
_BAD_INPUT, _FIRST_LOSS, _WORST_LOSS, _EPOCHS = map(
    int, (Result.BAD_INPUT, Result.FIRST_LOSS, Result.WORST_LOSS, Result.EPOCHS)
)

_idle_scratch: list[tuple[np.ndarray, int]] = []  # with their addresses; fresh memory would cost a fault per page


def _handle(array: np.ndarray | None) -> int:
    return 0 if array is None else id(array)


def _statistics(scaling: Scaling | None) -> np.ndarray | None:
    return None if scaling is None else np.array([scaling.mean, 1 / scaling.scale, scaling.scale])


def _take_scratch(size: int) -> tuple[np.ndarray, int]:
    try:
        scratch = _idle_scratch.pop()
        if len(scratch[0]) >= size:
            return scratch
    except IndexError:
        pass
    memory = aligned(size, np.dtype(np.uint8))
    return memory, memory.ctypes.data


class CompiledEngine(Engine):
    def __init__(self, architecture: Architecture) -> None:
        is_relu = [isinstance(rule, str) and rule == "relu" for rule in architecture.activations[:-1]]
        self._layout = layout = Layout(architecture.sizes, architecture.dtype, is_relu, architecture.dropout)
        self._network = network = Network(layout, architecture.activations, architecture.loss)
        self._schedule = lru_cache(32)(lambda *request: Planner(network, Request(*request)).schedule())
        super().__init__(architecture, aligned(3 * layout.vector_size, architecture.dtype).reshape(3, -1))

    def layers_of(self, vector: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        return self._layout.views(vector)

    def use_form(self, form: Form) -> None:
        super().use_form(form)
        self._scalings = _statistics(form.input_scaling), _statistics(form.target_scaling)
        self._row: tuple[Any, ...] | None = None

    def _prepare_row(self) -> tuple[Any, ...]:
        planner = Planner(self._network, Request("predict", 1, 1))
        tables = pack_all(planner.layers), pack_all([planner.forward(i) for i in range(len(planner.layers))])
        scalings = self._scalings
        job = pack(
            RowJob(
                id(tables[0]),
                len(planner.layers),
                id(tables[1]),
                id(self.state),
                planner.row_size + 16,
                *map(_handle, scalings),
            )
        )
        itemsize = self._layout.dtype.itemsize
        is_small = planner.row_size * itemsize <= one_row.MOST_STACK_BYTES and self._layout.vector_products < 30_000
        self._row = (
            one_row.for_arrays(itemsize) if is_small else None,
            id(job),
            self.output_dtype,
            (job, tables, scalings),
        )
        return self._row

    def predict_row(self, x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | None:
        predict, job, dtype, _keep_alive = self._row or self._prepare_row()
        out = np.empty(shape, dtype)
        return out if predict and predict(job, id(x), id(out)) else None

    def _workers(self, threads: int | None, step_products: int, call_products: int) -> int:
        wanted = min(step_products // _STEP_PRODUCTS_PER_WORKER, call_products // _CALL_PRODUCTS_PER_WORKER)
        return 1 if wanted < 2 or threads == 1 else min(wanted, threads or wanted, cores.available())

    def _sparse_arrays(self, X: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        matrix = X.values
        values = np.ascontiguousarray(
            matrix.data, None if matrix.dtype in _READABLE and matrix.dtype.kind == "f" else np.float64
        )
        indices, pointers = (
            np.ascontiguousarray(x, np.int32 if x.dtype == np.int32 else np.int64)
            for x in (matrix.indices, matrix.indptr)
        )
        is_sound = len(pointers) == X.count + 1 and pointers[0] >= 0 and pointers[-1] <= min(len(values), len(indices))
        used = slice(pointers[0], pointers[-1]) if is_sound else slice(0)
        if (
            not is_sound
            or (pointers[1:] < pointers[:-1]).any()
            or indices[used].min(initial=0) < 0
            or indices[used].max(initial=0) >= X.width
        ):
            raise ValueError(f"{X.name} must be a valid sparse matrix, got indices outside its shape")
        if not max(values[used].max(initial=0), -values[used].min(initial=0)) <= float(
            np.finfo(self._layout.dtype).max
        ):
            self.check_finite(X)
        return values, indices, pointers

    def _run(
        self,
        goal: str,
        samples: Samples,
        threads: int | None,
        orders: np.ndarray | None = None,
        outputs: Sequence[np.ndarray] = (),
        loss_cap: float = math.inf,
        epochs: Epochs | None = None,
        descent: Descent | None = None,
        report: Callable[[float], None] | None = None,
    ) -> tuple[np.ndarray, np.ndarray | None]:
        X, y, weights = samples
        layout, scalings = self._layout, self._scalings
        epoch_count, count = (1, X.count) if orders is None else orders.shape
        batch_size = min(epochs.batch_size, count) if epochs else count
        is_sparse = X.is_sparse and scalings[0] is None
        passes = 3 if goal in ("train", "gradient", "residuals") else layout.sizes[-1] + 1 if goal == "jacobian" else 1
        row_products = layout.vector_products * passes + sum(layout.sizes) + 100
        step_products = row_products * batch_size + layout.vector_products * (16 if epochs else 8)
        batches = -(-count // batch_size)
        workers = self._workers(threads, step_products, step_products * batches * epoch_count)
        planned = batch_size if goal in ("train", "gradient") else 1 << (batch_size - 1).bit_length()
        rule, is_regularised = (
            (descent.rule, bool(descent.l2 or descent.batch_l2 or descent.weight_decay)) if descent else ("", False)
        )
        schedule = self._schedule(goal, planned, workers, is_sparse, rule, is_regularised)
        plan = schedule.plan
        slabs_per_batch = -(-batch_size // plan.slab)
        slabs_per_epoch = batches * slabs_per_batch
        slabs_per_call = max(1, _CALL_PRODUCTS * slabs_per_batch // step_products)

        inputs: Any = self._sparse_arrays(X) if is_sparse else (X.values, None, None)
        targets = y.values if isinstance(y, Rows) else y
        stages_X = not is_sparse and not (isinstance(X.values, np.ndarray) and X.values.dtype in _READABLE)
        stages_y = isinstance(y, Rows) and not (isinstance(targets, np.ndarray) and targets.dtype in _READABLE)
        if stages_X or stages_y:
            width = X.width * stages_X + layout.sizes[-1] * stages_y
            slabs_per_call = max(1, min(slabs_per_call, CHUNK_VALUES // (width * plan.slab)))
        results = np.zeros(_EPOCHS + epoch_count * (1 + plan.slots))
        handles = np.array([id(output) for output in outputs], np.int64) if outputs else None
        training: tuple[Any, ...] = ()
        first_step = self.steps
        if epochs and descent:
            training = (
                id(epochs.learning_rates),
                _handle(epochs.divisors),
                epochs.key,
                epochs.first,
                first_step,
                *descent[1:9],
            )

        def position(slab: int) -> int:
            batch, within = divmod(slab, slabs_per_batch)
            return min(count, batch * batch_size + within * plan.slab)

        scratch = _take_scratch(schedule.scratch_size * layout.dtype.itemsize)
        start, end = 0, epoch_count * slabs_per_epoch
        while start < end:
            stop, origin = min(start + slabs_per_call, end), -1
            if stages_X or stages_y:
                epoch, within = divmod(start, slabs_per_epoch)
                stop = min(stop, (epoch + 1) * slabs_per_epoch)
                origin = position(within)
                index: Any = slice(origin, position(within + stop - start))
                index = index if orders is None else orders[epoch, index]
                if stages_X:
                    inputs = X.dense(index, np.float64 if scalings[0] is not None else layout.dtype), None, None
                if stages_y:
                    assert isinstance(y, Rows)
                    targets = y.dense(index)
            claims = launch.new_claims(schedule.task_count) if workers > 1 else None
            job = Job(
                id(schedule.packed), id(self.state), scratch[1], _handle(claims), start, stop, count, batch_size, _handle(orders),
                id(inputs[0]), _handle(inputs[1]), _handle(inputs[2]), origin if stages_X else -1, _handle(scalings[0]),
                id(targets), origin if stages_y else -1, _handle(scalings[1]), _handle(weights), _handle(handles), id(results), loss_cap, *training,
            )  # fmt: skip
            if epochs:
                self.steps = first_step + stop // slabs_per_batch
            launch.run(pack(job), layout.dtype.itemsize, workers)
            if results[_BAD_INPUT]:
                self.check_finite(X, y)
                raise ValueError(f"{X.name} and its targets must hold finite numbers, and not change during the call")
            start = stop
            if report and start < end:
                report(start / slabs_per_epoch)
            if epochs and not results[_WORST_LOSS] < math.inf:
                self.check_finite(X, y)
                break
        gradient = None
        if goal == "gradient":
            gradient = self.flatten(
                scratch[0][plan.first_partial * layout.dtype.itemsize :][
                    : layout.vector_size * layout.dtype.itemsize
                ].view(layout.dtype)
            )
        if len(scratch[0]) <= _KEPT_SCRATCH_BYTES:
            _idle_scratch.append(scratch)
        return results, gradient

    def _per_row(
        self, goal: str, samples: Samples, widths: Sequence[int], last_dtype: np.dtype, threads: int | None = None
    ) -> list[np.ndarray]:
        count = samples.X.count
        outputs = [np.empty((count, width), self._layout.dtype) for width in widths[:-1]]
        outputs.append(np.empty((count, widths[-1]), last_dtype))
        if count:
            self._run(goal, samples, threads, outputs=outputs)
        return outputs

    def predict(self, X: Rows, threads: int | None = None, *, logits: bool = False) -> np.ndarray:
        return self._per_row(
            "logits" if logits else "predict",
            Samples(X, _NO_TARGETS),
            self._layout.sizes[-1:],
            self.output_dtype,
            threads,
        )[0]

    def forward(self, X: Rows) -> list[np.ndarray]:
        return self._per_row("forward", Samples(X, _NO_TARGETS), self._layout.sizes[1:], self.output_dtype)

    def residuals(self, samples: Samples) -> list[np.ndarray]:
        return self._per_row("residuals", samples, self._layout.sizes[1:], self._layout.dtype)

    def jacobian(self, X: Rows) -> np.ndarray:
        inputs, outputs = self._layout.sizes[0], self._layout.sizes[-1]
        flat = self._per_row("jacobian", Samples(X, _NO_TARGETS), [outputs * inputs], self._layout.dtype)[0]
        return flat.reshape(X.count, outputs, inputs)

    def loss(self, samples: Samples, subset: np.ndarray | None = None, threads: int | None = None) -> float:
        orders = None if subset is None else np.ascontiguousarray(subset, np.int64)[None]
        return float(self._run("loss", samples, threads, orders)[0][_EPOCHS])

    def gradient(
        self,
        samples: Samples,
        subset: np.ndarray | None = None,
        threads: int | None = None,
        loss_cap: float = math.inf,
    ) -> tuple[float, np.ndarray]:
        orders = None if subset is None else np.ascontiguousarray(subset, np.int64)[None]
        results, gradient = self._run("gradient", samples, threads, orders, loss_cap=loss_cap)
        assert gradient is not None
        return float(results[_EPOCHS]), gradient

    def step(self, gradient: np.ndarray, descent: Descent, rate: float) -> float:
        layout = self._layout
        schedule = self._schedule("step", 1, 1, False, descent.rule, True)
        plan, scratch = schedule.plan, aligned(schedule.scratch_size, layout.dtype)
        self.assign(scratch[plan.first_partial :], gradient)
        results, rates = np.zeros(_EPOCHS + 1 + plan.slots), np.array([rate], float)
        self.steps += 1
        job = Job(
            id(schedule.packed),
            id(self.state),
            scratch.ctypes.data,
            0,
            0,
            1,
            1,
            1,
            *[0] * 11,
            id(results),
            0.0,
            id(rates),
            0,
            0,
            0,
            self.steps - 1,
            *descent[1:9],
        )
        launch.run(pack(job), layout.dtype.itemsize, 1)
        return float(results[_EPOCHS + 1 :].sum())

    def shuffled(self, rows: np.ndarray, key: int, first: int, epochs: int) -> np.ndarray:
        rows, orders = np.ascontiguousarray(rows, np.int64), np.empty((epochs, len(rows)), np.int64)
        launch.shuffler()(id(rows), id(orders), len(rows), key, first, epochs)
        return orders

    def train(
        self,
        samples: Samples,
        epochs: Epochs,
        descent: Descent,
        threads: int | None = None,
        report: Callable[[float], None] | None = None,
    ) -> Losses:
        orders = epochs.orders
        if orders.dtype != np.int64 or orders.strides[1] != 8:
            orders = np.ascontiguousarray(orders, np.int64)
        results = self._run("train", samples, threads, orders, (), descent.loss_cap, epochs, descent, report)[0]
        sums = results[_EPOCHS:].reshape(len(orders), -1) / orders.shape[1]
        return Losses(sums[:, 0], sums[:, 1:].sum(axis=1), results.item(_FIRST_LOSS), results.item(_WORST_LOSS))


_NO_TARGETS = np.empty(0, np.int64)
