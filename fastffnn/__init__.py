"""Feed-forward neural networks at the speed of your CPU."""

from typing import Any

from . import checks
from .gradient_check import check_gradient
from .history import History
from .network import Network, load
from .optimizers import LBFGS, SGD, Adam

__all__ = ["LBFGS", "SGD", "Adam", "History", "Network", "check_gradient", "load"]


def __getattr__(name: str) -> Any:
    if name in ("MLPClassifier", "MLPRegressor"):  # importing scikit-learn takes a second
        return getattr(checks.require("fastffnn.estimators", "sklearn"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
