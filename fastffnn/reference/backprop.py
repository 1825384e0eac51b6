"""The forward pass, the backward pass and the updates. Every matrix has one row per sample."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..engine import Descent
from .functions import Activation

Arrays = list[np.ndarray]


def forward(
    weights: Arrays, biases: Arrays, activations: Sequence[Activation], X: Any, masks: Sequence[Any]
) -> tuple[Arrays, Arrays]:
    """Return each layer's z, and its a with the input in front. A mask is 1, or dropout's factor for each unit."""
    zs, activities = [], [X]
    for W, b, activation, mask in zip(weights, biases, activations, masks, strict=True):
        zs.append(activities[-1] @ W.T + b)
        activities.append(activation.value(zs[-1]) * mask)
    return zs, activities


def backward(
    weights: Arrays, activations: Sequence[Activation], zs: Arrays, last: np.ndarray, masks: Sequence[Any]
) -> Arrays:
    """Carry the output's residuals δ = ∂loss/∂z down through the layers."""
    residuals = [last]
    for layer in reversed(range(len(weights) - 1)):
        from_above = residuals[0] @ weights[layer + 1]
        residuals.insert(0, from_above * masks[layer] * activations[layer].slope(zs[layer]))
    return residuals


def gradients(activities: Arrays, residuals: Arrays) -> tuple[Arrays, Arrays]:
    """∂loss/∂W = outer(δ, a of the layer below) and ∂loss/∂b = δ, each summed over the samples."""
    for_weights = [(below.T @ delta).T for below, delta in zip(activities[:-1], residuals, strict=True)]
    return for_weights, [delta.sum(axis=0) for delta in residuals]


def update(
    theta: np.ndarray, m: np.ndarray, v: np.ndarray, gradient: np.ndarray, rate: float, step: int, descent: Descent
) -> None:
    """Move the parameters θ against their gradient. `m` and `v` are the optimizer's memory; `step` counts from 1."""
    if descent.rule == "sgd":
        theta -= rate * gradient
    elif descent.rule == "momentum":
        m[...] = descent.momentum * m + gradient
        theta -= rate * (gradient + descent.momentum * m if descent.nesterov else m)
    else:  # Adam: running means of the gradient and its square, corrected for having started at zero
        beta1, beta2 = descent.momentum, descent.beta2
        m[...] = beta1 * m + (1 - beta1) * gradient
        v[...] = beta2 * v + (1 - beta2) * gradient**2
        root = (np.sqrt(v) + descent.raw_epsilon) / (1 - beta2**step) ** 0.5 + descent.epsilon
        theta -= rate * m / (1 - beta1**step) / np.maximum(root, np.finfo(root.dtype).tiny)
