"""scikit-learn's estimators and ours: the same calls, with another import."""

import math
from typing import Any

from ...benchmarks import models, scenarios
from ...benchmarks.workloads import Workload
from . import Trial, check_rows, movement, repeating, sample

# scikit-learn adds epsilon before Adam's bias correction. This value matches the others' over the checked steps.
CHECK_EPSILON = 1e-8 * math.sqrt(1 - 0.999**2)


def _movement(workload: Workload, model: Any) -> list[float]:
    return movement(workload, zip(model.coefs_, model.intercepts_, strict=True))


def _after_checked_steps(workload: Workload, library: str, X: Any, y: Any) -> Any:
    rows, epochs = check_rows(workload)
    model = models.estimator(workload, library, shuffle=False, epsilon=CHECK_EPSILON)
    for _ in range(epochs):
        models.first_partial_fit(model, workload, X[:rows], y[:rows])
    return model


def fit(workload: Workload, library: str) -> Trial | None:
    if not models.suits_estimators(workload):
        return None
    X, y = models.estimator_data(workload)
    model = models.estimator(workload, library, warm_start=True)  # nobody else is timed drawing initial weights
    evidence = _movement(workload, _after_checked_steps(workload, library, X, y))
    return Trial([lambda epochs: model.set_params(max_iter=epochs).fit(X, y)], evidence)


def row(workload: Workload, library: str) -> Trial | None:
    if not models.suits_estimators(workload):
        return None
    X, y = models.estimator_data(workload)
    model = _after_checked_steps(workload, library, X, y)
    outputs = model.predict_proba if workload.classifies else model.predict
    return Trial([repeating(model.predict, X[:1])], sample([outputs(X[:1])]))


def partial_fit(workload: Workload, library: str) -> Trial:
    X, y = models.estimator_data(workload, workload.batch_rows)
    model = models.first_partial_fit(models.estimator(workload, library), workload, X, y)
    return Trial([repeating(model.partial_fit, X, y)], _movement(workload, model))


def lbfgs(workload: Workload, library: str) -> Trial:
    run = scenarios.lbfgs(workload, library)
    return Trial([repeating(run)], _movement(workload, run()))


def grid_search(workload: Workload, library: str) -> Trial:
    run = scenarios.grid_search(workload, library)
    return Trial([repeating(run)], sample([run().cv_results_["mean_test_score"]]))
