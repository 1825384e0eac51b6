"""Cold starts, peak memory, threads among other processes, and Ctrl-C."""

import subprocess
import sys
from contextlib import ExitStack

from . import conditions, memory, scenarios
from .workloads import WORKLOADS


class WarmCache:
    def setup(self) -> None:
        subprocess.run([sys.executable, "-c", conditions.FIRST_RESULT], check=True)

    def timeraw_first_result(self) -> str:
        return conditions.FIRST_RESULT


class EmptyCache:
    repeat = 2

    def timeraw_first_result(self) -> str:
        return conditions.WITH_EMPTY_CACHE + conditions.FIRST_RESULT


class Memory:
    params = (list(memory.CASES),)
    param_names = ("case",)
    unit = "bytes"

    def setup_cache(self) -> None:
        """Compile in another process, or the compiler's memory would be the peak."""
        memory.many_rows("fit")()

    def setup(self, case: str) -> None:
        self.run = memory.many_rows(case)

    def peakmem_million_rows(self, case: str) -> None:
        self.run()

    def track_beyond_data_and_result(self, case: str) -> int:
        return memory.extra_bytes(self.run)


class BesideBusyProcesses:
    params = (list(conditions.THREADED), [1, None])
    param_names = ("workload", "threads")

    def setup(self, name: str, threads: int | None) -> None:
        self.run = scenarios.warmed(scenarios.training(WORKLOADS[name], threads=threads))
        self.neighbours = ExitStack()
        self.neighbours.enter_context(conditions.busy_processes())

    def teardown(self, name: str, threads: int | None) -> None:
        self.neighbours.close()

    def time_fit(self, name: str, threads: int | None) -> None:
        self.run()


class ThreadingLayers:
    params = (list(conditions.THREADED), ["omp", "workqueue"])
    param_names = ("workload", "layer")

    def setup(self, name: str, layer: str) -> None:
        conditions.choose_threading_layer(layer)
        self.run = scenarios.warmed(scenarios.training(WORKLOADS[name]))

    def time_fit(self, name: str, layer: str) -> None:
        self.run()


class Interrupt:
    unit = "seconds"

    def track_latency_in_one_huge_batch(self) -> float:
        return conditions.interrupt_latency()
