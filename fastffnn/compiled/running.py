"""Carrying out a plan as a series of jobs, each short enough for Ctrl-C and a progress bar to get their turn."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastffnn_kernels import cores, launch
from fastffnn_kernels.cuts import Cuts, Network, Request
from fastffnn_kernels.layout import aligned
from fastffnn_kernels.records import Result, pack_job
from fastffnn_kernels.scheduling import Schedule, Scheduler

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


def workers_for(threads: int | None, wanted: int) -> int:
    return 1 if wanted < 2 or threads == 1 else min(wanted, threads or wanted, cores.available())


class Paced(NamedTuple):
    schedule: Schedule
    pacer: Pacer

    @classmethod
    def of(cls, network: Network, *request: Any) -> "Paced":
        schedule = Scheduler(Cuts(network, Request(*request))).schedule()
        return cls(schedule, Pacer(schedule.workers))


class Course(NamedTuple):
    """How many rows are visited, in what batches, and the work that they are."""

    epochs: int
    rows: int  # in an epoch
    batch_size: int
    step_work: int
    workers: int  # as many as would pay

    @classmethod
    def of(cls, network: Network, goal: str, epochs: int, rows: int, batch_size: int, sparsity: int) -> "Course":
        batch_size = min(batch_size or rows, rows)
        step_work = network.work(goal, batch_size, sparsity)
        call_work = step_work * rows * epochs // batch_size
        workers = min(step_work // _STEP_WORK_PER_WORKER, call_work // _CALL_WORK_PER_WORKER)
        return cls(epochs, rows, batch_size, step_work, workers)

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
    outputs: tuple[np.ndarray, ...] = (),
    goes_on: Callable[[], bool] | None = None,
) -> None:
    """Fill in `results`, stopping early at bad input or when `goes_on`, which is asked between jobs, says no.

    `settings` are the fields from `Job.loss_cap` on.
    """
    (epochs, count, batch_size, step_work, _), (schedule, pacer) = course, paced
    slab, orders = schedule.plan.slab, feed.orders
    slabs_per_batch = -(-batch_size // slab)
    slabs_per_epoch, slab_work = -(-count // batch_size) * slabs_per_batch, step_work // slabs_per_batch
    start, end = 0, epochs * slabs_per_epoch
    staged_until = 0 if feed.window_rows else end
    while True:
        if start == staged_until:
            epoch = start // slabs_per_epoch
            staged_until = min(start + max(1, feed.window_rows // slab), (epoch + 1) * slabs_per_epoch)
            rows = slice(*(course.rows_before(edge, slab) - epoch * count for edge in (start, staged_until)))
            for source in (feed.X, feed.y) if rows.start < rows.stop else ():  # a short last batch has empty slabs
                source.stage(rows if orders is None else orders[epoch, rows], rows.start)
        workers, work = pacer.next_job(slab_work)
        stop = min(start + (work // (slab_work + _OPERATION_WORK * schedule.operation_count) or 1), staged_until)
        claims = launch.new_claims(schedule.task_count) if workers > 1 else None
        job = pack_job(
            id(schedule.packed), id(state), scratch.address, handle(claims), start, stop, count, batch_size,
            *feed.fields(), id(outputs), id(results), *settings,
        )  # fmt: skip
        if schedule.workers == 1:
            launch.run(job, state.itemsize, 1)
        else:
            began = time.perf_counter()
            launch.run(job, state.itemsize, workers)
            seconds, is_all = time.perf_counter() - began, stop - start == end
            if done := count * epochs if is_all else course.rows_before(stop, slab) - course.rows_before(start, slab):
                pacer.record(workers, -(-done * step_work // batch_size), seconds)
        if stop == end or results.item(BAD_INPUT) or (goes_on and not goes_on()):
            return
        start = stop
