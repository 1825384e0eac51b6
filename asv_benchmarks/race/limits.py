"""What each feature may cost, measured against that limit. Every group runs in a process of its own."""

import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

from ..benchmarks import conditions, memory, scenarios
from ..benchmarks.workloads import SMOOTH_ACTIVATIONS, WORKLOADS, in_dtype
from .processes import in_new_process
from .report import figure, markdown
from .timing import best_seconds, seconds

MIB = 2**20
INDEX_BYTES = 8
SCRATCH_MIB = 64  # the copies of these networks' parameters are too small to count


class Reading(NamedTuple):
    what: str
    value: float
    limit: float
    unit: str = "×"


class Outcome(NamedTuple):
    readings: Sequence[Reading] = ()
    skipped: str = ""
    failed: str = ""


def _ratio(run: scenarios.Run, baseline: scenarios.Run) -> float:
    slow, plain = best_seconds(run, baseline, rounds=7)
    return slow / plain


def _feature_seconds(name: str) -> float:
    return best_seconds(scenarios.FEATURES[name]())[0]


def features(*comparisons: tuple[str, str, float]) -> list[Reading]:
    return [
        Reading(f"{name}, over {plain}", _ratio(scenarios.FEATURES[name](), scenarios.FEATURES[plain]()), limit)
        for name, plain, limit in comparisons
    ]


def cold_start() -> list[Reading]:
    with tempfile.TemporaryDirectory() as folder:

        def script(name: str, code: str) -> scenarios.Run:
            path = Path(folder, name)  # Numba caches only functions that are in files
            path.write_text(code)
            return partial(subprocess.run, [sys.executable, path], check=True)

        warm = _ratio(script("warm.py", conditions.FIRST_RESULT), script("trivial.py", conditions.TRIVIAL_NUMBA))
        empty = seconds(script("empty.py", conditions.WITH_EMPTY_CACHE + conditions.FIRST_RESULT))
    return [
        Reading("a new process's first result, over a trivial cached Numba function's", warm, 1.4),
        Reading("the same with an empty compile cache", empty, 10, " s"),
    ]


def busy() -> list[Reading]:
    readings = []
    for name in conditions.THREADED:
        runs = [scenarios.warmed(scenarios.training(WORKLOADS[name], threads=threads)) for threads in (None, 1)]
        with conditions.busy_processes():
            # Here the disturbance is the subject, and the best run is the one that escaped it.
            ratio = median(seconds(runs[0]) / seconds(runs[1]) for _ in range(11))
        readings.append(Reading(f"default threads over one, beside two busy processes: {name}", ratio, 1.2))
    return readings


def _seconds_on_layer(layer: str) -> list[float]:
    conditions.choose_threading_layer(layer)
    return best_seconds(*(scenarios.training(WORKLOADS[name]) for name in conditions.THREADED), rounds=15)


def workqueue() -> list[Reading]:
    times = [in_new_process(_seconds_on_layer, layer) for layer in ("workqueue", "omp")]
    return [
        Reading(f"workqueue over OpenMP: {name}", queue / openmp, 1.1)
        for name, queue, openmp in zip(conditions.THREADED, *times, strict=True)
    ]


def float64() -> list[Reading]:
    ratios = [
        _ratio(scenarios.training(in_dtype(each, "float64")), scenarios.training(each)) for each in WORKLOADS.values()
    ]
    return [Reading("float64 over float32, geometric mean of training", geometric_mean(ratios), 2.3)]


def call_overhead(method: str) -> list[Reading]:
    tiny = WORKLOADS["tiny"]
    step = best_seconds(scenarios.training(tiny))[0] / (tiny.epochs * tiny.steps)
    call = _feature_seconds(f"{method} calls") / scenarios.CALLS
    return [Reading(f"a `{method}` call on one batch of tiny, above the step", (call - step) * 1e6, 25, " µs")]


def as_numba() -> list[Reading]:
    call = _feature_seconds("as_numba calls") / scenarios.COMPILED_CALLS
    return [Reading("an `as_numba()` call on 16-16-16", call * 1e9, 100, " ns")]


def _scratch_mib(case: str, run: scenarios.Run, rows: int) -> float:
    indices = 0 if case.endswith("predict") else INDEX_BYTES * rows
    return max(0, memory.extra_bytes(run) - indices) / MIB


def scratch() -> list[Reading]:
    sizes = {case: _scratch_mib(case, memory.many_rows(case), memory.ROWS) for case in memory.CASES}
    return [Reading(f"scratch for a million rows: {case}", size, SCRATCH_MIB, " MiB") for case, size in sizes.items()]


def ten_times_the_rows() -> list[Reading]:
    readings = []
    for case in ("fit", "full batch", "predict"):
        runs = {rows: memory.many_rows(case, rows) for rows in (10 * memory.ROWS, memory.ROWS)}
        large, small = (_scratch_mib(case, run, rows) for rows, run in runs.items())
        slow, quick = best_seconds(*runs.values(), rounds=2)
        # The limits are ten times and nothing, with room for noise.
        readings.append(Reading(f"time for ten million rows over one million: {case}", slow / quick, 11))
        readings.append(Reading(f"further scratch for ten million rows: {case}", large - small, 1, " MiB"))
    return readings


def new_function() -> list[Reading]:
    return [Reading("compiling a new function", _feature_seconds("new function"), 1, " s")]


def interrupt() -> list[Reading]:
    latency = max(conditions.interrupt_latency(delay) for delay in (0.3, 0.65, 1.0))
    return [Reading("Ctrl-C inside one huge batch, worst of three", latency, 0.5, " s")]


LIMITS: dict[str, Callable[[], list[Reading]]] = {
    "cold_start": cold_start,
    "busy": busy,
    "workqueue": workqueue,
    "late_epoch": partial(features, ("late epoch", "early epoch", 1.1)),
    "float64": float64,
    "smooth": partial(features, *((name, "relu", 1.6) for name in SMOOTH_ACTIVATIONS)),
    "own_function": partial(features, ("own silu", "silu", 1.15), ("own squared_error", "squared_error", 1.15)),
    "dropout": partial(features, ("dropout and class weights", "relu", 1.3)),
    "dataframe": partial(
        features, *((f"{size}float64 DataFrame", f"{size}float32 array", 1.2) for size in ("", "large "))
    ),
    "sparse": partial(
        features,
        *(
            (f"{kind} {use}", f"dense {use}", limit)
            for kind in ("sparse", "standardised sparse")
            for use, limit in (("predict", 0.2), ("fit", 0.5))
        ),
    ),
    "gradient": partial(features, ("loss_and_gradient", "predict", 3.5)),
    "fit_call": partial(call_overhead, "fit"),
    "partial_fit_call": partial(call_overhead, "partial_fit"),
    "as_numba": as_numba,
    "memory": scratch,
    "ten_times": ten_times_the_rows,
    "new_function": new_function,
    "interrupt": interrupt,
}


def measure_limit(name: str) -> Outcome:
    print(f"limit: {name}", file=sys.stderr)
    try:
        return Outcome(in_new_process(LIMITS[name]))
    except scenarios.Unavailable as reason:
        return Outcome(skipped=str(reason))
    except Exception as error:  # the other limits are still worth having
        traceback.print_exc()
        return Outcome(failed=type(error).__name__)


def limits_table(outcomes: dict[str, Outcome]) -> str:
    rows = []
    for name, (readings, skipped, failed) in outcomes.items():
        if not readings:
            rows.append([name, skipped or failed, "–", "–", "skipped" if skipped else "**failed**"])
        for what, value, limit, unit in readings:
            rows.append([name, what, figure(value) + unit, f"{limit:g}{unit}", "yes" if value <= limit else "**no**"])
    return f"### Limits\n\n{markdown(['name', 'what', 'measured', 'at most', 'holds'], rows)}\n"
