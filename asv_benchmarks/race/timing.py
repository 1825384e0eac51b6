"""The stopwatch. Machines are noisy in one direction only, so the best run counts."""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial

RUN_SECONDS = 0.07
RUNS = 5
PATIENCE_SECONDS = 0.5  # slow contenders stop after this, though not before their second run


def seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def best_seconds(*runs: Callable[[], object], rounds: int = RUNS) -> list[float]:
    """After a warm-up the runs take turns, so that a noisy moment falls on them all."""
    for run in runs:
        run()
    times = [[seconds(run) for run in runs] for _ in range(rounds)]
    return [min(column) for column in zip(*times, strict=True)]


def seconds_per_repetition(ways: Sequence[Callable[[int], object]]) -> float:
    """The best of several ways to repeat the same work, each repeated enough to hide what a call costs once."""
    best = math.inf
    for repeat in ways:
        repeat(1)
        count, elapsed = 1, seconds(partial(repeat, 1))
        while elapsed < RUN_SECONDS / 2:
            count = math.ceil(count * RUN_SECONDS / elapsed)
            repeat(count)  # JAX compiles again for each count
            elapsed = seconds(partial(repeat, count))
        runs = max(2, min(RUNS, int(PATIENCE_SECONDS / elapsed)))
        best = min(best, elapsed / count, *(seconds(partial(repeat, count)) / count for _ in range(runs - 1)))
    return best
