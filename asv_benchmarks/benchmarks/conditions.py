"""Scenarios about the process around the library: its start, its neighbours, its threads and its signals."""

import importlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from . import scenarios
from .workloads import Workload

# Workloads whose steps are short, yet worth two threads: those suffer most when threads wait for each other.
THREADED = ("default", "mnist", "tabular")

FIRST_RESULT = """
import numpy as np
from fastffnn import Network

X = np.random.default_rng(0).normal(size=(256, 4))
net = Network([4, 16, 16, 3], output="softmax", seed=0)
net.fit(X, X[:, :3].argmax(axis=1), epochs=2)
net.predict(X)
"""

WITH_EMPTY_CACHE = """
import os, tempfile

cache = tempfile.TemporaryDirectory()
os.environ["NUMBA_CACHE_DIR"] = cache.name
"""

TRIVIAL_NUMBA = """
from numba import njit

@njit(cache=True)
def add_one(x):
    return x + 1

add_one(1)
"""

_SPIN = """
import os

parent = os.getppid()
print(flush=True)
while os.getppid() == parent:  # so as not to outlive a benchmark that is killed
    sum(range(100_000))
"""


@contextmanager
def busy_processes(count: int = 2) -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(count):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", _SPIN], stdout=subprocess.PIPE))
            stack.callback(process.kill)
            assert process.stdout is not None
            process.stdout.readline()
        yield


def choose_threading_layer(layer: str) -> None:
    """Only for a process that has not started one yet."""
    os.environ["NUMBA_THREADING_LAYER"] = layer
    if layer == "omp":
        try:
            importlib.import_module("numba.np.ufunc.omppool")
        except ImportError as error:
            raise scenarios.Unavailable("Numba finds no OpenMP library") from error


def interrupt_latency(delay: float = 0.7) -> float:
    """Seconds from Ctrl-C to KeyboardInterrupt, inside a single batch of several TFLOP."""
    workload = Workload("huge batch", (16, 2048, 2048, 10), None)
    scenarios.training(workload, data=workload.data(1000), epochs=1)()  # compile first
    run = scenarios.training(workload, data=workload.data(200_000), epochs=10)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
    timer = threading.Timer(delay, signal.raise_signal, [signal.SIGINT])
    # Count from when the signal is due, since a kernel that held the GIL would hold up the timer too.
    due = time.perf_counter() + delay
    timer.start()
    try:
        run()
    except KeyboardInterrupt:
        return time.perf_counter() - due
    finally:
        timer.cancel()
    raise RuntimeError("fit returned without raising KeyboardInterrupt")
