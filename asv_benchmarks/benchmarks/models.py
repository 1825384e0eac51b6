"""A workload as a `Network` or as an estimator."""

import importlib
import warnings
from typing import Any

import numpy as np

from .workloads import SEED, Workload

SKLEARN_ACTIVATIONS = {"identity": "identity", "sigmoid": "logistic", "tanh": "tanh", "relu": "relu"}


def network(workload: Workload, library: str = "fastffnn", **overrides: Any) -> Any:
    settings = {"activation": workload.activation, "output": workload.output, "loss": workload.loss} | overrides
    net = importlib.import_module(library).Network(list(workload.sizes), dtype=workload.dtype, seed=SEED, **settings)
    for layer, (W, b) in enumerate(workload.initial_layers()):
        net.weights[layer], net.biases[layer] = W.T, b
    return net


def fit_options(workload: Workload, library: str = "fastffnn") -> dict[str, Any]:
    module = importlib.import_module(library)
    if workload.optimizer == "adam":
        optimizer = module.Adam(workload.learning_rate)
    else:
        optimizer = module.SGD(workload.learning_rate, momentum=workload.momentum)
    return {"batch_size": workload.batch_size, "optimizer": optimizer, "progress": False}


def suits_estimators(workload: Workload) -> bool:
    """Whether scikit-learn can express it. It gives two classes one unit, and has to see every class."""
    if workload.activation not in SKLEARN_ACTIVATIONS:
        return False
    if workload.output == "softmax":
        return 2 < workload.sizes[-1] <= workload.rows
    return workload.loss in ("binary_cross_entropy", "squared_error")


def estimator(workload: Workload, library: str = "fastffnn", **overrides: Any) -> Any:
    """One that trains for exactly `max_iter` epochs."""
    from sklearn.exceptions import ConvergenceWarning

    warnings.simplefilter("ignore", ConvergenceWarning)
    module = importlib.import_module(library)
    model = (module.MLPClassifier if workload.classifies else module.MLPRegressor)(
        hidden_layer_sizes=workload.sizes[1:-1],
        activation=SKLEARN_ACTIVATIONS[workload.activation],
        solver=workload.optimizer,
        alpha=0.0,
        batch_size=workload.batch_rows,
        learning_rate_init=workload.learning_rate,
        momentum=workload.momentum,
        nesterovs_momentum=False,
        shuffle=workload.batch_size is not None,
        max_iter=workload.epochs,
        n_iter_no_change=np.inf,
        random_state=SEED,
    )
    return model.set_params(**overrides)


def estimator_data(workload: Workload, rows: int | None = None) -> tuple[Any, np.ndarray]:
    X, y = workload.data(rows)
    return X, y.ravel() if workload.sizes[-1] == 1 else y


def first_partial_fit(model: Any, workload: Workload, X: Any, y: np.ndarray) -> Any:
    classes = {"classes": np.arange(max(2, workload.sizes[-1]))} if workload.classifies else {}
    return model.partial_fit(X, y, **classes)
