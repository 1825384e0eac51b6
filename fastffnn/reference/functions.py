"""Activations and losses with their derivatives, written by hand: the twins of the kernels' rules."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastffnn_kernels.calculus import derivative
from fastffnn_kernels.expression import evaluate, variable

from ..architecture import Rule


class Activation(NamedTuple):
    value: Callable[..., np.ndarray]
    slope: Callable[..., np.ndarray]


def sigmoid(z: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-z))


def log_softmax(z: np.ndarray) -> np.ndarray:
    shifted = z - z.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def normal_cdf(z: np.ndarray) -> np.ndarray:
    return np.vectorize(math.erfc, otypes=[z.dtype])(-z / math.sqrt(2)) / 2


ACTIVATIONS = {
    "identity": Activation(lambda z: z, np.ones_like),
    "sigmoid": Activation(sigmoid, lambda z: sigmoid(z) * sigmoid(-z)),
    "tanh": Activation(np.tanh, lambda z: 1 - np.tanh(z) ** 2),
    "relu": Activation(lambda z: np.maximum(z, 0), lambda z: z > 0),
    "leaky_relu": Activation(lambda z: np.maximum(z, z / 100), lambda z: np.maximum(z > 0, 0.01, dtype=z.dtype)),
    "elu": Activation(lambda z: np.maximum(z, 0) + np.expm1(np.minimum(z, 0)), lambda z: np.exp(np.minimum(z, 0))),
    "softplus": Activation(lambda z: np.logaddexp(0, z), sigmoid),
    "silu": Activation(lambda z: z * sigmoid(z), lambda z: sigmoid(z) * (1 + z * sigmoid(-z))),
    "gelu": Activation(
        lambda z: z * normal_cdf(z), lambda z: normal_cdf(z) + z * np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
    ),
    "sin": Activation(np.sin, np.cos),
    "exp": Activation(np.exp, np.exp),
    # Each output of softmax depends on every z, so it has no slope of its own: see `through_output`.
    "softmax": Activation(lambda z: np.exp(log_softmax(z)), np.ones_like),
}

# Each output's share of the loss, and its derivative by the prediction.
LOSSES = {
    "squared_error": Activation(lambda p, y: (p - y) ** 2 / 2, lambda p, y: p - y),
    "absolute_error": Activation(lambda p, y: abs(p - y), lambda p, y: np.sign(p - y)),
    "huber": Activation(
        lambda p, y: np.where(abs(p - y) <= 1, (p - y) ** 2 / 2, abs(p - y) - 0.5), lambda p, y: np.clip(p - y, -1, 1)
    ),
}


def lookup(rule: Rule, built_in: dict[str, Activation], *names: str) -> Activation:
    """A built-in function, or a user's with its derivative by the first of `names`."""
    if isinstance(rule, str):
        return built_in[rule]
    slope = derivative(rule, variable(names[0]))
    return Activation(
        lambda *arrays: evaluate(rule, **dict(zip(names, arrays, strict=True))),
        lambda *arrays: evaluate(slope, **dict(zip(names, arrays, strict=True))),
    )


def through_output(output: Activation, z: np.ndarray, by_prediction: np.ndarray) -> np.ndarray:
    """The chain rule from a derivative by the predictions to one by the logits."""
    if output is ACTIVATIONS["softmax"]:
        p = output.value(z)
        return p * (by_prediction - (by_prediction * p).sum(axis=1, keepdims=True))
    return by_prediction * output.slope(z)


def loss_and_residuals(
    loss: Rule, output: Activation, z: np.ndarray, y: np.ndarray, cap: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each output's share of the loss, and δ. The likelihoods start from the logits, so saturation does no harm."""
    p, name = output.value(z), loss if isinstance(loss, str) else None
    if name == "cross_entropy":
        return y * np.minimum(-log_softmax(z), cap), p * y.sum(axis=1, keepdims=True) - y
    if name == "binary_cross_entropy":
        return y * np.minimum(np.logaddexp(0, -z), cap) + (1 - y) * np.minimum(np.logaddexp(0, z), cap), p - y
    if name == "poisson":
        return y * (np.log(np.where(y > 0, y, 1)) - z) - y + p, p - y
    function = lookup(loss, LOSSES, "p", "y")
    return function.value(p, y), through_output(output, z, function.slope(p, y))
