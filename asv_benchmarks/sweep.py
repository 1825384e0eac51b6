"""Time every feature beside its plain case, on a small and a large problem that nothing was tuned to.

Usage: python -m asv_benchmarks.sweep
"""

import pickle
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fastffnn import LBFGS, SGD, Adam, Network, load, reference
from fastffnn_kernels import rules

from .race.timing import best_seconds

PROBLEMS = {"small": ([13, 24, 12, 3], 500), "large": ([180, 300, 90, 12], 40_000)}
Run = Callable[[], object]
Case = tuple[str, str, Run, Run]  # the feature, what it is compared with, and the two calls


def _methods(sizes: list[int], X: np.ndarray, y: np.ndarray, folder: Path) -> Iterator[Case]:
    ours, theirs = (kind(sizes, output="softmax", seed=0) for kind in (Network, reference.Network))
    calls: dict[str, Callable[[Any], object]] = {
        **{
            name: lambda net, name=name: getattr(net, name)(X)
            for name in ("predict", "predict_classes", "logits", "forward")
        },
        **{
            name: lambda net, name=name: getattr(net, name)(X, y)
            for name in ("residuals", "evaluate", "loss_and_gradient")
        },
        "jacobian": lambda net: net.jacobian(X[:2000]),
        "predict_classes, one row": lambda net: net.predict_classes(X[0]),
        "predict, ten rows": lambda net: net.predict(X[:10]),
        "a new network's first epoch": lambda net: type(net)(sizes, output="softmax").fit(X, y, epochs=1),
    }
    for name, call in calls.items():
        yield name, "the reference", partial(call, ours), partial(call, theirs)
    ours.fit(X, y, epochs=1)
    arrays = [ours.parameters] * 3  # as many as a file holds after Adam
    yield "save", "np.savez", partial(ours.save, folder / "net"), partial(np.savez, folder / "plain", *arrays)
    yield "load", "np.load", partial(load, folder / "net"), lambda: dict(np.load(folder / "plain.npz"))
    yield "pickle", "np.savez", partial(pickle.dumps, ours), partial(np.savez, folder / "plain", *arrays)


def _training(sizes: list[int], X: np.ndarray, y: np.ndarray) -> Iterator[Case]:
    def fit(X: Any = X, y: Any = y, network: dict[str, Any] | None = None, **options: Any) -> Run:
        net = Network(sizes, **{"output": "softmax", "seed": 0, **(network or {})})
        return partial(net.fit, X, y, **{"epochs": 3, **options})

    one_hot = np.eye(sizes[-1], dtype=np.float32)[y]
    variants = {
        **{name: fit(network={"activation": name}) for name in rules.ACTIVATIONS if name not in ("relu", "exp")},
        **{name: fit(y=one_hot, network={"output": "identity", "loss": name}) for name in rules.LOSSES},
        "binary_cross_entropy": fit(network={"output": "sigmoid"}),
        "poisson": fit(y=one_hot, network={"output": "exp", "loss": "poisson"}),
        "SGD": fit(optimizer=SGD()),
        "Nesterov": fit(optimizer=SGD(0.01, 0.9, True)),
        "weight decay and L2": fit(network={"l2": 1e-4}, optimizer=Adam(weight_decay=0.01)),
        "a schedule": fit(optimizer=Adam(lambda epoch: 0.001)),
        "LBFGS, three iterations": fit(optimizer=LBFGS()),
        "float64": fit(X.astype(float), network={"dtype": "float64"}),
        "standardize": fit(network={"standardize": True}),
        "dropout": fit(network={"dropout": 0.2}),
        "sample weights": fit(sample_weight=np.ones(len(X))),
        "validation and patience": fit(validation=0.1, patience=5),
        "a callback": fit(callback=lambda net, history: None),
        "text labels": fit(y=pd.Series(y).map("class {}".format)),
        "one-hot targets": fit(y=one_hot),
    }
    for name, run in variants.items():
        yield f"fit: {name}", "plain fit", run, fit()
    net = Network(sizes, output="softmax", seed=0)
    forms = {
        "float64 array": X.astype(float),
        "uint8 array": (X > 0).astype(np.uint8),
        "int64 array": (X > 0).astype(np.int64),
        "float16 array": X.astype(np.float16),
        "Fortran array": np.asfortranarray(X),
        "float64 DataFrame": pd.DataFrame(X.astype(float)),
        "mixed DataFrame": pd.DataFrame(X).astype({0: int, 1: "Float64"}),
        "sparse, 2% full": sparse.csr_array(X * (X > 2.05)),
    }
    for name, form in forms.items():
        yield f"fit: {name}", "plain fit", fit(form), fit()
        yield f"predict: {name}", "plain predict", partial(net.predict, form), partial(net.predict, X)


def main() -> None:
    cells: dict[tuple[str, str], list[str]] = {}
    for sizes, rows in PROBLEMS.values():
        X = np.random.default_rng(0).standard_normal((rows, sizes[0]), np.float32)
        y = X[:, : sizes[-1]].argmax(axis=1)
        with tempfile.TemporaryDirectory() as folder:
            for cases in _methods(sizes, X, y, Path(folder)), _training(sizes, X, y):
                for name, other, run, plain in cases:
                    seconds, plain_seconds = best_seconds(run, plain, rounds=3 if rows > 1000 else 30)
                    cells.setdefault((name, other), []).append(f"{seconds * 1e3:.3g} | {seconds / plain_seconds:.2f}×")
    print("| feature | compared with |", *(f"{name}: ms | ratio |" for name in PROBLEMS))
    print("| --- | --- |", *["---: | ---: |"] * len(PROBLEMS))
    for (name, other), row in cells.items():
        print(f"| {name} | {other} | {' | '.join(row)} |")


if __name__ == "__main__":
    main()
