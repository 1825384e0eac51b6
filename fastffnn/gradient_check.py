"""Gradient checking by central differences."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fastffnn_kernels import rules
from fastffnn_kernels.expression import evaluate, kinks

from . import dataset
from .engine import Engine, Samples
from .form import Form
from .layer_arrays import checked_values
from .model import Model
from .rows import Rows

_STEP = 1e-5  # near the cube root of float64's precision, where truncation and rounding balance
_MOST_PARAMETERS = 400
# A gradient that vanishes is measured against this many times the differences' own error, not against itself.
_ABOVE_NOISE = 1e7


def check_gradient(net: Model, X: Any, y: Any, *, gradient: Any = None) -> float:
    """The relative error of the network's gradient, or of a flat `gradient`, against central differences in float64.

    It is the worst over each layer's weights and each layer's biases, so that a large layer cannot hide a small one.
    Correct code gives about 1e-6 or less, and a mistake 1e-3 or more. Parameters whose step crosses a kink are left
    out. Of a large network, a seeded sample from every layer is checked. The network is not changed.
    """
    if not isinstance(net, Model):
        raise TypeError(f"net must be a Network, got {type(net).__name__}")
    checkpoint = net._checkpoint()
    architecture = replace(checkpoint.architecture, dtype=np.dtype(np.float64))
    twin = type(net)._from_checkpoint(checkpoint._replace(architecture=architecture))
    engine, theta = twin._engine, twin.parameters
    if gradient is None:
        gradient = twin.loss_and_gradient(X, y)[1]
    gradient = checked_values("gradient", gradient, theta.shape, architecture.dtype)
    samples = dataset.read_samples(architecture, engine.form, X, y)[0]
    sides = _sides_of_kinks(engine, samples)

    def penalty(part: np.ndarray, position: tuple[Any, ...]) -> float:
        """The L2 terms of the other parameters cancel, and are left out."""
        return architecture.l2 / 2 * part[position] ** 2 if part.ndim == 2 else 0.0

    def objective(part: np.ndarray, position: tuple[Any, ...], shift: float) -> float:
        """NaN if the shift crosses a kink."""
        value = part[position]
        part[position] += shift
        loss = engine.loss(samples) / samples.X.count + penalty(part, position)
        is_smooth = all(map(np.array_equal, sides, _sides_of_kinks(engine, samples)))
        part[position] = value
        return loss if is_smooth else np.nan

    parts = [part for layer in zip(engine.weights, engine.biases, strict=True) for part in layer]
    loss = engine.loss(samples) / samples.X.count
    # A probability near 1 is rounded as 1 is, however small the loss that it leaves.
    rounding = math.ulp(max(abs(loss), 1.0 if architecture.loss_name in rules.OUTPUT_OF_LOSS else 0.0))
    rng, start, errors = np.random.default_rng(0), 0, []
    for part in parts:
        share = part.size if theta.size <= 5 * _MOST_PARAMETERS else max(8, _MOST_PARAMETERS // len(parts))
        checked = []
        for index in rng.permutation(part.size)[:share]:
            position = np.unravel_index(index, part.shape)
            step = _STEP * max(1.0, abs(float(part[position])))
            above, below = objective(part, position, step), objective(part, position, -step)
            if np.isfinite(above - below):
                bend = abs(above + below - 2 * (loss + penalty(part, position)))
                noise = (rounding + bend * _STEP / 10) / step  # the third derivative is taken to be like the second
                checked.append((gradient[start + index], (above - below) / (2 * step), noise))
        if checked:
            errors.append(_relative_error(*np.transpose(checked)))
        start += part.size
    if not errors:
        raise ValueError("X leaves no parameter to check: the loss is not finite, or every step crosses a kink")
    return max(errors)


def _relative_error(given: np.ndarray, numerical: np.ndarray, noise: np.ndarray) -> float:
    size = max(np.linalg.norm(given) + np.linalg.norm(numerical), _ABOVE_NOISE * np.linalg.norm(noise))
    return float(np.linalg.norm(given - numerical) / size) if size else 0.0


def _sides_of_kinks(engine: Engine, samples: Samples) -> list[np.ndarray]:
    """For each kink of each activation and of the loss, the side that each unit of each sample is on."""
    architecture, form, everything = engine.architecture, engine.form, slice(None)
    below = form.input_scaling.apply(samples.X.dense(everything)) if form.input_scaling else samples.X.take(everything)
    engine.use_form(Form())
    activities = engine.forward(Rows("X", below))
    engine.use_form(form)
    sides = []
    layers = zip(engine.weights, engine.biases, architecture.activations, [below, *activities], strict=False)
    for W, b, activation, a in layers:
        sides += [evaluate(kink, z=a @ W.T + b) for kink in kinks(rules.activation(activation))]
    if architecture.loss_name not in rules.OUTPUT_OF_LOSS:
        if isinstance(samples.y, Rows):
            y = samples.y.dense(everything)
            y = form.target_scaling.apply(y) if form.target_scaling else y
        else:
            y = np.eye(architecture.sizes[-1])[samples.y]
        sides += [evaluate(kink, p=activities[-1], y=y) for kink in kinks(rules.loss(architecture.loss))]
    return sides
