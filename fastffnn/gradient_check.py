"""Gradient checking by central differences."""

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


def check_gradient(net: Model, X: Any, y: Any, *, gradient: Any = None) -> float:
    """The relative error of the network's gradient, or of a flat `gradient`, against central differences in float64.

    Correct code gives about 1e-6 or less, and a mistake 1e-3 or more. Parameters whose step crosses a kink are left
    out. Of a large network, a seeded sample from every layer is checked. The network is not changed.
    """
    checkpoint = net._checkpoint()
    architecture = replace(checkpoint.architecture, dtype=np.dtype(np.float64))
    twin = type(net)._from_checkpoint(checkpoint._replace(architecture=architecture))
    engine, theta = twin._engine, twin.parameters
    if gradient is None:
        gradient = twin.loss_and_gradient(X, y)[1]
    gradient = checked_values("gradient", gradient, theta.shape, architecture.dtype)
    samples = dataset.read_samples(architecture, engine.form, X, y)[0]
    sides = _sides_of_kinks(engine, samples)

    def objective(part: np.ndarray, position: tuple[Any, ...], shift: float) -> float:
        """NaN if the shift crosses a kink. The L2 terms of the other parameters cancel, and are left out."""
        value = part[position]
        part[position] += shift
        penalty = architecture.l2 / 2 * part[position] ** 2 if part.ndim == 2 else 0
        loss = engine.loss(samples) / samples.X.count + penalty
        is_smooth = all(map(np.array_equal, sides, _sides_of_kinks(engine, samples)))
        part[position] = value
        return loss if is_smooth else np.nan

    parts = [part for layer in zip(engine.weights, engine.biases, strict=True) for part in layer]
    rng, start, pairs = np.random.default_rng(0), 0, []
    for part in parts:
        share = part.size if theta.size <= 5 * _MOST_PARAMETERS else max(8, _MOST_PARAMETERS // len(parts))
        for index in rng.permutation(part.size)[:share]:
            position = np.unravel_index(index, part.shape)
            step = _STEP * max(1.0, abs(part[position]))
            slope = (objective(part, position, step) - objective(part, position, -step)) / (2 * step)
            if not np.isnan(slope):
                pairs.append((gradient[start + index], slope))
        start += part.size
    if not pairs:
        raise ValueError("X leaves no parameter to check: the loss is not finite, or every step crosses a kink")
    given, numerical = np.transpose(pairs)
    size = np.linalg.norm(given) + np.linalg.norm(numerical)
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
