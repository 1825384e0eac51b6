"""Carrying out a plan as a series of jobs, each short enough for Ctrl-C and a progress bar to get their turn."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastffnn_kernels import cores, launch
from fastffnn_kernels.layout import aligned
from fastffnn_kernels.records import Job, Result, pack
from fastffnn_kernels.scheduling import Schedule

from .feeding import Feed, handle
from .pacing import Pacer

# In vector multiply-adds: about 2 µs a step to pay for its hand-overs, and 20 µs a call for waking a thread.
_STEP_WORK_PER_WORKER = 15_000
_CALL_WORK_PER_WORKER = 150_000
_OPERATION_WORK = 200  # each takes about 40 ns to begin, which is nearly all of a tiny network's step
_KEPT_SCRATCH_BYTES = 32 << 20
BAD_INPUT, BATCH_LOSS, FIRST_LOSS, WORST_LOSS, STEPS, EPOCHS = map(int, Result)  # plain integers index faster


class Scratch(NamedTuple):
    memory: np.ndarray
    address: int


_idle_scratch: list[Scratch] = []  # fresh memory would cost a fault per page on every call


def take_scratch(size: int) -> Scratch:
    try:
        scratch = _idle_scratch.pop()
        if len(scratch.memory) >= size:
            return scratch
    except IndexError:
        pass
    memory = aligned(size, np.dtype(np.uint8))
    return Scratch(memory, memory.ctypes.data)


def give_back(scratch: Scratch) -> None:
    if len(scratch.memory) <= _KEPT_SCRATCH_BYTES:
        _idle_scratch.append(scratch)


def workers_for(threads: int | None, step_work: int, call_work: int) -> int:
    wanted = min(step_work // _STEP_WORK_PER_WORKER, call_work // _CALL_WORK_PER_WORKER, threads or math.inf)
    return 1 if wanted < 2 else int(min(wanted, cores.available()))


class Paced(NamedTuple):
    schedule: Schedule
    pacer: Pacer


class Course(NamedTuple):
    """Which rows are visited, in what batches, and the work of one batch."""

    orders: np.ndarray | None  # (epochs, rows), or None for all rows once
    epochs: int
    rows: int  # in an epoch
    batch_size: int
    step_work: int
    places: np.ndarray | None = None  # where in the outputs each row goes, if not in the order of the visits

    def rows_before(self, slab: int, slab_rows: int) -> int:
        step, within = divmod(slab, -(-self.batch_size // slab_rows))
        epoch, batch = divmod(step, -(-self.rows // self.batch_size))
        return epoch * self.rows + min(self.rows, batch * self.batch_size + within * slab_rows)


def new_results(schedule: Schedule, epochs: int = 1) -> np.ndarray:
    return np.zeros(EPOCHS + epochs * (1 + schedule.plan.slots))


def run(
    paced: Paced,
    state: np.ndarray,
    scratch: Scratch,
    feed: Feed,
    course: Course,
    settings: tuple[Any, ...],
    results: np.ndarray,
    outputs: Sequence[np.ndarray] = (),
    goes_on: Callable[[], bool] | None = None,
) -> None:
    """Fill in `results`, stopping early at bad input or when `goes_on`, which is asked between jobs, says no.

    `settings` are the fields from `Job.loss_cap` on.
    """
    orders, epochs, count, batch_size, step_work, places = course
    (schedule, pacer), plan = paced, paced.schedule.plan
    slabs_per_batch = -(-batch_size // plan.slab)
    slabs_per_epoch, slab_work = -(-count // batch_size) * slabs_per_batch, step_work // slabs_per_batch

    handles = np.array([id(output) for output in outputs], np.int64) if outputs else None
    start, end = 0, epochs * slabs_per_epoch
    staged_until = 0 if feed.window_rows else end
    while start < end and not results.item(BAD_INPUT) and (not start or not goes_on or goes_on()):
        if start == staged_until:
            epoch = start // slabs_per_epoch
            staged_until = min(start + max(1, feed.window_rows // plan.slab), (epoch + 1) * slabs_per_epoch)
            first, last = course.rows_before(start, plan.slab), course.rows_before(staged_until, plan.slab)
            rows = slice(first - epoch * count, last - epoch * count)
            for source in feed.X, feed.y:
                source.stage(rows if orders is None else orders[epoch, rows], rows.start)
        workers, work = pacer.next_job(slab_work)
        stop = min(start + max(1, work // (slab_work + _OPERATION_WORK * schedule.operation_count)), staged_until)
        claims = launch.new_claims(schedule.task_count) if workers > 1 else None
        where = id(schedule.packed), id(state), scratch.address, handle(claims), start, stop, count, batch_size
        job = pack(
            Job, (*where, handle(orders), *feed.fields(), handle(handles), handle(places), id(results), *settings)
        )
        began = time.perf_counter()
        launch.run(job, state.itemsize, workers)
        if schedule.workers > 1 and (
            rows_done := course.rows_before(stop, plan.slab) - course.rows_before(start, plan.slab)
        ):
            pacer.record(workers, -(-rows_done * step_work // batch_size), time.perf_counter() - began)
        start = stop
