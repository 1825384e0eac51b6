"""PyTorch: eager, with the fused optimizer and subnormal numbers flushed."""

from functools import partial

import numpy as np
import torch
from torch.nn import functional

from ...benchmarks.workloads import Workload
from . import Trial, check_rows, in_chunks, movement, repeating, sample

torch.set_flush_denormal(True)  # before any worker thread exists, since they inherit it

Layers = list[tuple[torch.Tensor, torch.Tensor]]

ACTIVATIONS = {  # in place, where the gradient allows it
    "identity": lambda z: z,
    "sigmoid": torch.sigmoid_,
    "tanh": torch.tanh_,
    "relu": torch.relu_,
    "leaky_relu": functional.leaky_relu_,
    "elu": functional.elu_,
    "softplus": functional.softplus,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "sin": torch.sin,
    "softmax": partial(torch.softmax, dim=1),
}
LOSSES = {  # of the logits, each with the factor that makes it ours
    "cross_entropy": (functional.cross_entropy, 1.0),
    "binary_cross_entropy": (functional.binary_cross_entropy_with_logits, 1.0),
    "squared_error": (functional.mse_loss, 0.5),
    "absolute_error": (functional.l1_loss, 1.0),
    "huber": (functional.huber_loss, 1.0),
}


def _layers(workload: Workload) -> Layers:
    """Bare tensors in the layout of `nn.Linear`, whose calls would cost microseconds more."""
    return [(torch.from_numpy(W.T.copy()), torch.from_numpy(b)) for W, b in workload.initial_layers()]


def _logits(workload: Workload, layers: Layers, a: torch.Tensor) -> torch.Tensor:
    for W, b in layers[:-1]:
        a = ACTIVATIONS[workload.activation](functional.linear(a, W, b))
    return functional.linear(a, *layers[-1])


def fit(workload: Workload) -> Trial:
    X, y = map(torch.from_numpy, workload.data())
    layers = _layers(workload)
    parameters = [tensor.requires_grad_() for layer in layers for tensor in layer]
    optimizer: torch.optim.Optimizer
    if workload.optimizer == "adam":
        optimizer = torch.optim.Adam(parameters, workload.learning_rate, fused=True)
    else:
        optimizer = torch.optim.SGD(parameters, workload.learning_rate, workload.momentum, fused=True)
    loss, factor = LOSSES[workload.loss]
    scale = torch.tensor(factor / workload.batch_rows, dtype=X.dtype)

    def run_steps(X: torch.Tensor, y: torch.Tensor) -> None:
        batches = zip(X.split(workload.batch_rows), y.split(workload.batch_rows), strict=True)
        for inputs, targets in batches:
            optimizer.zero_grad()
            loss(_logits(workload, layers, inputs), targets, reduction="sum").backward(scale)
            optimizer.step()

    def run_epochs(epochs: int) -> None:
        for _ in range(epochs):
            if workload.batch_size:
                order = torch.randperm(len(X))
                run_steps(X.index_select(0, order), y.index_select(0, order))
            else:
                run_steps(X, y)

    rows, epochs = check_rows(workload)
    for _ in range(epochs):
        run_steps(X[:rows], y[:rows])
    return Trial([run_epochs], movement(workload, [(W.detach().numpy().T, b.detach().numpy()) for W, b in layers]))


def _predict(workload: Workload, rows: int) -> Trial:
    layers, X = _layers(workload), workload.inputs(rows)

    def predict(X: np.ndarray) -> np.ndarray:
        return ACTIVATIONS[workload.output](_logits(workload, layers, torch.from_numpy(X))).numpy()

    ways = [repeating(predict, X)] + [repeating(in_chunks, predict, X)] * (rows > 1)
    return Trial([torch.inference_mode()(way) for way in ways], sample([predict(X)]))


def row(workload: Workload) -> Trial:
    return _predict(workload, 1)


def bulk(workload: Workload) -> Trial:
    return _predict(workload, workload.bulk_rows)
