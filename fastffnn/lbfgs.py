"""SciPy's L-BFGS-B on an engine's parameters."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy.optimize import minimize
from threadpoolctl import ThreadpoolController

from .engine import Engine

_BLAS = ThreadpoolController().select(user_api="blas")
_limits: list[Any] = []  # one for each running search; only the first knows the thread counts as they were
_limiting = threading.Lock()


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """BLAS's idle threads spin between SciPy's vector operations, which made our gradients five times slower."""
    with _limiting:
        _limits.append(_BLAS.limit(limits=1))
    try:
        yield
    finally:
        with _limiting:
            _limits.pop().restore_original_limits()


def search(
    engine: Engine,
    objective: Callable[[], tuple[float, np.ndarray]],
    accepted: Callable[[float], bool],
    options: dict[str, float],
) -> Any:
    """Minimise `objective` of the engine's parameters, and return SciPy's result.

    After each iteration `accepted` hears the objective, and may say stop. However the search ends, the engine is not
    left at a point that the line search was only trying.
    """
    best = engine.flatten(engine.state[0]).astype(np.float64)
    is_trial = False

    def tried(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal is_trial
        is_trial = True
        with np.errstate(all="ignore"):
            engine.assign(engine.state[0], parameters)
            loss, gradient = objective()
        return loss, gradient.astype(np.float64, copy=False)

    def iterated(intermediate_result: Any) -> None:
        nonlocal is_trial
        best[:] = intermediate_result.x
        engine.assign(engine.state[0], best)
        is_trial = False
        if accepted(float(intermediate_result.fun)):
            raise StopIteration

    try:
        with _one_blas_thread():
            return minimize(tried, best.copy(), jac=True, method="L-BFGS-B", callback=iterated, options=options)
    finally:
        if is_trial:
            engine.assign(engine.state[0], best)
