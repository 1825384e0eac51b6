"""Predictions for one row or a few, where Python's share of the time would otherwise be large."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from fastffnn_kernels import embedding, few_rows, launch
from fastffnn_kernels.cuts import Cuts, Network, Request
from fastffnn_kernels.planning import Planner
from fastffnn_kernels.records import Job, Layer, Operation, RowJob, pack, pack_job

from ..engine import Shortcuts
from . import running
from .feeding import Scalings, handle
from .sources import readable

_SCRATCH, _CLAIMS, _X, _OUTPUTS, _RESULTS = map(Job._fields.index, ("scratch", "claims", "X", "outputs", "results"))


class CompiledShortcuts(Shortcuts):
    """For one form. Each is prepared on its first use."""

    def __init__(self, network: Network, state: np.ndarray, scalings: Scalings, dtype: np.dtype, is_flat: bool) -> None:
        self._network, self._state, self._scalings, self._dtype = network, state, scalings[:2], dtype
        self._is_flat = is_flat
        self._planned: dict[int, tuple[running.Paced, list[int]]] = {}  # by the number of workers
        self._large_row = None if network.few_rows else running.Course.of(network, "predict", 1, 1, 1, 0)
        self._tables: dict[tuple[str, int], Callable[[Any], Any]] = {}

    def _job(self, goal: str, rows: int, is_flat: bool) -> tuple[np.ndarray, object] | None:
        """A packed `RowJob` and all that it has handles of, if the stack has room for it."""
        cuts, state = Cuts(self._network, Request(goal, rows, 1)), self._state
        if cuts.row_size * rows * state.itemsize > few_rows.MOST_STACK_BYTES:
            return None
        operations = [operation for _, operation in Planner(cuts).forward_pass()]
        tables = pack(Layer, *cuts.layers), pack(Operation, *operations)
        where = id(tables[0]), id(tables[1]), len(operations), id(state), cuts.row_size, *map(handle, self._scalings)
        return pack(RowJob, (*where, rows, id(self._dtype), is_flat)), (tables, state, self._scalings, self._dtype)

    def _function(self, goal: str, rows: int, is_flat: bool) -> Callable[[Any], Any]:
        job = self._job(goal, rows, is_flat) if rows <= self._network.few_rows else None
        return few_rows.for_python(*job, self._state.itemsize) if job else Shortcuts().one_row

    def _plan_row(self, workers: int) -> tuple[running.Paced, list[int]]:
        paced, (X_scaling, y_scaling) = running.Paced.of(self._network, "predict", 1, workers), self._scalings
        fields = {"plan": id(paced.schedule.packed), "state": id(self._state), "stop": 1, "epoch_rows": 1}
        fields |= {"batch_size": 1, "X_origin": -1, "X_scaling": handle(X_scaling), "y_scaling": handle(y_scaling)}
        return self._planned.setdefault(workers, (paced, [fields.get(name, 0) for name in Job._fields]))

    def large_row(self, X: Any, threads: int | None) -> Any:
        """`running.run` with all worked out beforehand, which saves 6 µs of a call that takes 40 or more."""
        course, (inputs, *_, outputs) = self._large_row, self._network.layout.sizes
        if not course or type(X) is not np.ndarray or X.shape not in ((inputs,), (1, inputs)):
            return None
        if (row := readable(X if X.ndim == 2 else X[None])) is None:
            return None
        most = running.workers_for(threads, course.workers)
        (schedule, pacer), fields = self._planned.get(most) or self._plan_row(most)
        out, job = (np.empty((1, outputs), self._dtype),), fields.copy()
        scratch, results = running.take_scratch(schedule.scratch_bytes), running.new_results(schedule)
        workers, claims = pacer.next_job(course.step_work)[0], launch.new_claims(schedule.task_count)
        job[_SCRATCH], job[_CLAIMS], job[_X] = scratch.address, id(claims), id(row)
        job[_OUTPUTS], job[_RESULTS], began = id(out), id(results), time.perf_counter()
        launch.run(pack_job(*job), self._state.itemsize, workers)
        pacer.record(workers, course.step_work, time.perf_counter() - began)
        running.give_back(scratch)
        result = out[0][:, 0] if self._is_flat else out[0]
        return None if results.item(running.BAD_INPUT) else result if X.ndim == 2 or inputs == 1 else result[0]

    def one_row(self, X: Any) -> Any:
        self.one_row = self._function("predict", 1, self._is_flat)  # type: ignore[method-assign, assignment]
        return self.one_row(X)

    def table(self, goal: str, most_rows: int, X: Any) -> np.ndarray | None:
        """The (n, out) result for a 2-D `X`."""
        if (goal, most_rows) not in self._tables:
            self._tables[goal, most_rows] = self._function(goal, most_rows, False)
        return self._tables[goal, most_rows](X)

    def as_numba(self) -> Any:
        job, sizes, itemsize = self._job("row", 1, False), self._network.layout.sizes, self._state.itemsize
        if job is None:
            most = few_rows.MOST_STACK_BYTES // itemsize
            raise ValueError(f"as_numba works on the stack, so the widths must add up to under {most}, got {sizes}")
        return embedding.as_function(*job, itemsize, sizes[0], sizes[-1])
