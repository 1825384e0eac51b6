"""SciPy's L-BFGS-B on an engine's parameters."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
from scipy.optimize import minimize
from threadpoolctl import ThreadpoolController

from .engine import Engine

_BLAS = ThreadpoolController().select(user_api="blas")
_limiting = threading.Lock()


def _limit_blas(until_end: ExitStack) -> None:
    """BLAS's idle threads spin between SciPy's vector operations, which made our gradients five times slower.

    The limit is the whole process's, and only the thread that set it can lift it. So one search holds it at a time,
    and any other asks again at each evaluation.
    """
    if _limiting.acquire(blocking=False):
        until_end.callback(_limiting.release)
        until_end.enter_context(_BLAS.limit(limits=1))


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
    is_trial, until_end = False, ExitStack()

    def tried(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal is_trial
        is_trial = True
        _limit_blas(until_end)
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
        with until_end:
            return minimize(tried, best.copy(), jac=True, method="L-BFGS-B", callback=iterated, options=options)
    finally:
        if is_trial:
            engine.assign(engine.state[0], best)
