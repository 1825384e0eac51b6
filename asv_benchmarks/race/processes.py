"""New processes on chosen cores. Thread pools disturb one another, so no two contenders share one."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar
from unittest.mock import patch

Result = TypeVar("Result")

THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
# These would hold OpenBLAS to older kernels, or us to other than our default threads.
HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "NUMBA_NUM_THREADS", *THREAD_SETTINGS)
CAN_PIN = hasattr(os, "sched_setaffinity")


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if CAN_PIN else list(range(os.cpu_count() or 1))


def pin(cores: list[int]) -> None:
    """Confine this thread, and the threads and processes that it starts from now on."""
    if CAN_PIN:
        os.sched_setaffinity(0, cores)


def in_new_process(function: Callable[..., Result], *arguments: Any, threads: int | None = None) -> Result:
    """Call `function` on `threads` cores, or else with default threads on all the cores of this process."""
    cores = usable_cores()
    environment = {name: value for name, value in os.environ.items() if name not in HANDICAPS}
    if threads is not None:
        environment |= dict.fromkeys(THREAD_SETTINGS, str(threads))
    # The child inherits both before it loads any library that sizes a thread pool.
    pin(cores[:threads])
    try:
        spawn = multiprocessing.get_context("spawn")
        with patch.dict(os.environ, environment, clear=True), ProcessPoolExecutor(1, spawn) as pool:
            return pool.submit(function, *arguments).result()
    finally:
        pin(cores)
