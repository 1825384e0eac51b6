"""The kernels that Python calls, each compiled or loaded when it is first needed."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import prange, types

from . import cores, native, randomness
from .memory import emitted, null_pointer
from .routines import load_routines
from .vectors import INT64, Value
from .workers import CLAIM_WORDS, work

_THREE_INTEGERS = types.void(*[types.int64] * 3)
_threads_in_use = threading.Lock()  # the workqueue layer aborts the process if two threads enter it


def _call(address: Value, *arguments: Value) -> None:
    kind = ir.FunctionType(ir.VoidType(), [INT64] * len(arguments))
    address.builder.call(address.builder.inttoptr(address.raw, kind.as_pointer()), [x.raw for x in arguments])


_call_address = emitted(lambda *arguments: types.void, _call)


@cache
def _worker(itemsize: int) -> Any:
    def run_worker(job: int, worker: int, workers: int) -> None:
        work(job, worker, workers, null_pointer(itemsize))

    load_routines(itemsize)
    return native.compile_entry(f"work_{itemsize}", run_worker, _THREE_INTEGERS, nogil=True)


@cache
def _alone(itemsize: int) -> Callable[[int, int, int], None]:
    return native.entry_point(_worker(itemsize))


@cache
def _team(itemsize: int) -> Callable[[int, int], None]:
    def run_team(address: int, job: int, workers: int) -> None:
        for worker in prange(workers):
            _call_address(address, job, np.int64(worker), workers)

    cores.start_threading_layer()
    team = native.compile_entry("team", run_team, _THREE_INTEGERS, nogil=True, parallel=True)
    address = native.address_of(_worker(itemsize))

    def launch(job: int, workers: int) -> None:
        allowed = numba.get_num_threads()
        if workers >= allowed:
            team(address, job, allowed)
            return
        try:
            numba.set_num_threads(workers)  # or all of Numba's threads would wake
            team(address, job, workers)
        finally:
            numba.set_num_threads(allowed)

    return launch


def new_claims(task_count: int) -> np.ndarray:
    return np.zeros((task_count + 2) * CLAIM_WORDS, np.int64)


def run(job: bytes, itemsize: int, workers: int) -> None:
    """Carry out a packed job on at most this many threads."""
    if workers == 1 or not _threads_in_use.acquire(blocking=False):
        _alone(itemsize)(id(job), 0, 1)
        return
    try:
        _team(itemsize)(id(job), workers)
    finally:
        _threads_in_use.release()


@cache
def shuffler() -> Any:
    return native.compile_entry("shuffle", randomness.shuffle, types.void(*[types.int64] * 6), nogil=True)
