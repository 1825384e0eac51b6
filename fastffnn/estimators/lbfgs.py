"""The solver "lbfgs": SciPy's L-BFGS-B on the loss that scikit-learn reports, with its options."""

from typing import Any

import numpy as np

from ..engine import Engine, Samples
from ..lbfgs import search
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
    model.n_iter_ = 0

    def objective() -> tuple[float, np.ndarray]:
        loss, gradient = engine.gradient(samples, loss_cap=cap)
        return add_l2(engine, loss * share, gradient, settings.alpha) / total, gradient / total

    def accepted(loss: float) -> bool:
        model.n_iter_, model.loss_ = model.n_iter_ + 1, loss
        if settings.verbose:
            print(f"Iteration {model.n_iter_}, loss = {loss:.8f}")
        return False

    options = {"maxiter": settings.max_iter, "maxfun": settings.max_fun, "gtol": settings.tol}
    result = search(engine, objective, accepted, options)
    model.n_iter_, model.loss_ = min(result.nit, settings.max_iter), float(result.fun)
    return str(result.message) if result.status else None
