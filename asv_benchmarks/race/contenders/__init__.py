"""One module per contender, with one function per task: from a workload to a `Trial`, or None if it cannot run it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...benchmarks.workloads import Workload

CHECK_STEPS = 3  # enough to use the optimizer's state, too few for rounding to send contenders apart
CHUNK_ROWS = 2048


class Trial(NamedTuple):
    ways: Sequence[Callable[[int], object]]  # each repeats the work so many times; the fastest counts
    evidence: list[float]  # on which all contenders must agree


def repeating(call: Callable[..., object], *arguments: Any) -> Callable[[int], None]:
    def repeat(count: int) -> None:
        for _ in range(count):
            call(*arguments)

    return repeat


def sample(arrays: Iterable[Any], count: int = 64) -> list[float]:
    """The same few values of each array, whichever contender made it."""
    rng = np.random.default_rng(0)
    flat = (np.asarray(array).ravel() for array in arrays)
    return [float(value) for array in flat for value in rng.choice(array, min(count, array.size), replace=False)]


def check_rows(workload: Workload) -> tuple[int, int]:
    """How many rows and epochs make CHECK_STEPS unshuffled steps."""
    return (CHECK_STEPS * workload.batch_size, 1) if workload.batch_size else (workload.rows, CHECK_STEPS)


def movement(workload: Workload, layers: Iterable[tuple[Any, Any]]) -> list[float]:
    """How training moved each `(in, out)` matrix and bias. The weights themselves would agree with no training."""
    pairs = zip(layers, workload.initial_layers(), strict=True)
    return sample(np.asarray(new) - old for layer, initial in pairs for new, old in zip(layer, initial, strict=True))


def in_chunks(predict: Callable[[Any], Any], X: Any) -> np.ndarray:
    """Chunks keep a framework's intermediate results in cache."""
    return np.concatenate([predict(X[start : start + CHUNK_ROWS]) for start in range(0, len(X), CHUNK_ROWS)])
