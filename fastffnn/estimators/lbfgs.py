"""The solver "lbfgs": SciPy's L-BFGS-B on the loss that scikit-learn reports, with its options."""

from typing import Any

import numpy as np
from scipy.optimize import minimize

from ..engine import Engine, Samples
from ..training import add_l2
from .inputs import require_some_weight
from .settings import LOSS_CAPS, Settings


def minimise(model: Any, engine: Engine, settings: Settings, samples: Samples) -> str | None:
    """Train `engine`, and set `n_iter_` and `loss_`. Return SciPy's reason if it stopped short of convergence."""
    architecture, total = engine.architecture, float(samples.X.count)
    if samples.weights is not None:
        require_some_weight(samples.weights, "training")
        total = float(samples.weights.sum())
    share, cap = settings.reported_share(architecture.sizes[-1]), LOSS_CAPS[architecture.dtype]
    accepted = engine.flatten(engine.state[0])
    model.n_iter_ = 0

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        engine.assign(engine.state[0], parameters)
        loss, gradient = engine.gradient(samples, loss_cap=cap)
        return add_l2(engine, loss * share, gradient, settings.alpha) / total, gradient / total

    def iterated(intermediate_result: Any) -> None:
        accepted[:] = intermediate_result.x
        model.n_iter_ += 1
        model.loss_ = float(intermediate_result.fun)
        if settings.verbose:
            print(f"Iteration {model.n_iter_}, loss = {model.loss_:.8f}")

    options = {"maxiter": settings.max_iter, "maxfun": settings.max_fun, "gtol": settings.tol}
    try:
        with np.errstate(all="ignore"):
            result = minimize(
                objective, accepted.copy(), jac=True, method="L-BFGS-B", callback=iterated, options=options
            )
        accepted = result.x
    finally:
        engine.assign(engine.state[0], accepted)  # after an interrupt, not the line search's last trial
    model.n_iter_, model.loss_ = min(result.nit, settings.max_iter), float(result.fun)
    return str(result.message) if result.status else None
