"""Work to be timed. Each function does its set-up, and returns the call that is left."""

import copy
import gzip
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from . import models
from .workloads import SMOOTH_ACTIVATIONS, SPARSE, WORKLOADS, Workload

Run = Callable[[], Any]

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
CALLS = 1000  # of anything that takes microseconds
COMPILED_CALLS = 100_000
LATE_EPOCH = 30


class Unavailable(NotImplementedError):
    """This machine lacks what a scenario needs. asv skips a benchmark whose set-up raises NotImplementedError."""


def warmed(run: Run) -> Run:
    run()
    return run


def repeated(call: Callable[..., Any], *arguments: Any) -> Run:
    def run() -> None:
        for _ in range(CALLS):
            call(*arguments)

    return run


def training(workload: Workload, net: Any = None, data: tuple[Any, Any] | None = None, **options: Any) -> Run:
    net = models.network(workload) if net is None else net
    options = models.fit_options(workload) | {"epochs": workload.epochs} | options
    return partial(net.fit, *(data or workload.data()), **options)


def one_row(workload: Workload) -> Run:
    return repeated(models.network(workload).predict, workload.inputs(1))


def bulk(workload: Workload) -> Run:
    return partial(models.network(workload).predict, workload.inputs(workload.bulk_rows))


def training_with(name: str, **settings: Any) -> Run:
    return training(WORKLOADS[name], models.network(WORKLOADS[name], **settings))


def dropout_and_class_weights(workload: Workload) -> Run:
    return training(workload, models.network(workload, dropout=0.2), class_weight="balanced")


def three_epochs(workload: Workload, *, dataframe: bool, rows: int | None = None) -> Run:
    import pandas as pd

    X, y = workload.data(rows)
    return training(
        workload, data=(pd.DataFrame(X.astype(np.float64)).add_prefix("x") if dataframe else X, y), epochs=3
    )


def sparse_input(*, train: bool, dense: bool, standardize: bool = False) -> Run:
    X, y = SPARSE.data(20 * SPARSE.batch_rows)
    X = X.toarray() if dense else X
    net = models.network(SPARSE, standardize=standardize)
    fit = warmed(training(SPARSE, net, (X, y)))
    return fit if train else partial(net.predict, X)


def loss_and_gradient(workload: Workload) -> Run:
    return partial(models.network(workload).loss_and_gradient, *workload.data(workload.bulk_rows))


def fit_calls(workload: Workload) -> Run:
    """CALLS calls of one batch each."""
    net, batch = models.network(workload), workload.data(workload.batch_rows)
    return repeated(partial(net.fit, epochs=1, batch_size=workload.batch_size), *batch)


def partial_fit_calls(workload: Workload) -> Run:
    batch = models.estimator_data(workload, workload.batch_rows)
    return repeated(models.first_partial_fit(models.estimator(workload), workload, *batch).partial_fit, *batch)


def compiled_calls() -> Run:
    """COMPILED_CALLS calls of `as_numba()` from a user's own loop."""
    from numba import njit

    workload = Workload("surrogate", (16, 16, 16), 1, output="identity", loss="squared_error")
    forward = models.network(workload).as_numba()

    @njit
    def simulate(X: np.ndarray, out: np.ndarray) -> None:
        for i in range(len(X)):
            forward(X[i], out[i])

    X = workload.inputs(COMPILED_CALLS)
    return partial(simulate, X, np.empty_like(X))


def image_epoch(after: int) -> Run:
    """One epoch on Fashion-MNIST, whose blank corners let Adam's moments decay into subnormal numbers."""
    if not FASHION_MNIST.exists():
        raise Unavailable(f"{FASHION_MNIST} is missing")

    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((FASHION_MNIST / name).read_bytes()), np.uint8, offset=header)

    y = read("train-labels-idx1-ubyte.gz", 8)
    X = read("train-images-idx3-ubyte.gz", 16).reshape(len(y), -1) / np.float32(255)
    workload = WORKLOADS["mnist"]
    net = models.network(workload)
    if after:
        training(workload, net, (X, y), epochs=after)()
    return lambda: training(workload, copy.deepcopy(net), (X, y), epochs=1)()  # a copy, so that it never ages


def new_function() -> Run:
    """Build, train and predict with an activation that no cache has seen."""
    workload = WORKLOADS["tiny"]
    X, y = workload.data(workload.batch_rows)

    def run() -> None:
        frequency = 1 + time.time() % 1
        net = models.network(workload, activation=lambda z: z + np.sin(frequency * z) ** 2)
        net.fit(X, y, epochs=1)
        net.predict(X)

    return run


def lbfgs(workload: Workload, library: str = "fastffnn") -> Run:
    model = models.estimator(workload, library, solver="lbfgs", max_iter=20)
    return partial(model.fit, *models.estimator_data(workload, 5000))


def grid_search(workload: Workload, library: str = "fastffnn") -> Run:
    """Four candidates of 20 epochs, in three folds of a small data set, and the final fit."""
    from sklearn.model_selection import GridSearchCV

    grid = {"alpha": [1e-4, 1e-2], "learning_rate_init": [1e-3, 1e-2]}
    search = GridSearchCV(models.estimator(workload, library, max_iter=20), grid, cv=3, error_score="raise")
    return partial(search.fit, *models.estimator_data(workload, 15 * workload.batch_rows))


# Each feature, and the plain case that it is held against.
FEATURES: dict[str, Callable[[], Run]] = {
    **{name: partial(training_with, "narrow", activation=name) for name in ("relu", *SMOOTH_ACTIVATIONS)},
    "own silu": partial(training_with, "narrow", activation=lambda z: z / (1 + np.exp(-z))),
    "squared_error": partial(training_with, "fullbatch"),
    "own squared_error": partial(training_with, "fullbatch", loss=lambda p, y: 0.5 * (p - y) ** 2),
    "dropout and class weights": partial(dropout_and_class_weights, WORKLOADS["narrow"]),
    "float32 array": partial(three_epochs, WORKLOADS["default"], dataframe=False),
    "float64 DataFrame": partial(three_epochs, WORKLOADS["default"], dataframe=True),
    "large float32 array": partial(three_epochs, WORKLOADS["default"], dataframe=False, rows=1_000_000),
    "large float64 DataFrame": partial(three_epochs, WORKLOADS["default"], dataframe=True, rows=1_000_000),
    "dense predict": partial(sparse_input, train=False, dense=True),
    "sparse predict": partial(sparse_input, train=False, dense=False),
    "dense fit": partial(sparse_input, train=True, dense=True),
    "sparse fit": partial(sparse_input, train=True, dense=False),
    "standardised sparse predict": partial(sparse_input, train=False, dense=False, standardize=True),
    "standardised sparse fit": partial(sparse_input, train=True, dense=False, standardize=True),
    "predict": partial(bulk, WORKLOADS["narrow"]),
    "loss_and_gradient": partial(loss_and_gradient, WORKLOADS["narrow"]),
    "fit calls": partial(fit_calls, WORKLOADS["tiny"]),
    "partial_fit calls": partial(partial_fit_calls, WORKLOADS["tiny"]),
    "as_numba calls": compiled_calls,
    "early epoch": partial(image_epoch, after=0),
    "late epoch": partial(image_epoch, after=LATE_EPOCH),
    "new function": new_function,
}
