"""Every activation, loss and optimizer step, each as one expression. `rule_compiler` turns them into vector code."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from .calculus import derivative
from .expression import Expression, as_number, erf, row_max, row_sum, sigmoid, substitute, variable

ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "identity": lambda z: z,
    "sigmoid": sigmoid,
    "tanh": np.tanh,
    "relu": lambda z: np.maximum(z, 0),
    "leaky_relu": lambda z: np.where(z > 0, z, 0.01 * z),
    "elu": lambda z: np.where(z > 0, z, np.expm1(z)),
    "softplus": lambda z: np.logaddexp(z, 0),
    "silu": lambda z: z * sigmoid(z),
    "gelu": lambda z: z * (0.5 + 0.5 * erf(z / math.sqrt(2))),
    "sin": np.sin,
    "exp": np.exp,
}
LOSSES: dict[str, Callable[[Any, Any], Any]] = {
    "squared_error": lambda p, y: 0.5 * (p - y) ** 2,
    "absolute_error": lambda p, y: abs(p - y),
    "huber": lambda p, y: np.where(abs(p - y) <= 1, 0.5 * (p - y) ** 2, abs(p - y) - 0.5),
}
# These are computed from the logits, so each goes with one output.
OUTPUT_OF_LOSS = {"cross_entropy": "softmax", "binary_cross_entropy": "sigmoid", "poisson": "exp"}

Z, P, Y = variable("z"), variable("p"), variable("y")
INSIDE = variable("inside")  # 1 within a row's true width, 0 in its padding
WEIGHT = variable("weight")  # one per row
STEP_SCALARS = (
    *("scale", "rate", "l2", "weight_decay"),
    *("momentum", "nesterov", "beta2", "epsilon", "raw_epsilon", "momentum_power", "beta2_power"),
)


class Rule(NamedTuple):
    """One pass over up to four matrices of the same shape. Everything is read before anything is written."""

    matrices: tuple[str, ...]
    writes: dict[str, Expression]
    scalars: tuple[str, ...] = ()
    per_row: Expression | None = None
    total: Expression | None = None  # summed over the whole pass, padding included, and returned
    is_costly: bool = False  # enough to pay for turning narrow matrices round


def activation(rule: str | Expression) -> Expression:
    """As an expression of `z`."""
    if isinstance(rule, Expression):
        return rule
    if rule == "softmax":
        exponential: Any = np.exp(Z - row_max(Z))
        return exponential * (1 / row_sum(exponential))
    return _built_in(ACTIVATIONS[rule], Z)


def loss(rule: str | Expression) -> Expression:
    """As an expression of `p` and `y`."""
    return rule if isinstance(rule, Expression) else _built_in(LOSSES[rule], P, Y)


@cache
def _built_in(function: Callable[..., Any], *variables: Expression) -> Expression:
    return as_number(function(*variables))


def activate(rule: str | Expression) -> Rule:
    return Rule(("z",), {"z": activation(rule)}, is_costly=activation(rule).op != "maximum")


def activate_with_slope(rule: str | Expression) -> Rule:
    return Rule(("z", "slope"), {"z": activation(rule), "slope": derivative(activation(rule), Z)})


def apply_slope(is_relu: bool) -> Rule:
    """ReLU needs no saved slope: its activations say where it passed. `gain` is dropout's."""
    delta: Any = variable("delta")
    saved, gain = variable("saved"), variable("gain")
    passed: Any = np.where(saved > 0, delta * gain, 0) if is_relu else delta * saved * gain
    return Rule(("delta", "saved"), {"delta": passed}, ("gain",))


def score(output: str | Expression, rule: str | Expression) -> Rule:
    """From logits and targets to each row's weighted loss and its residuals."""
    share, delta = _likelihood(rule) if isinstance(rule, str) and rule in OUTPUT_OF_LOSS else _chained(output, rule)
    return Rule(
        ("z", "y", "delta"), {"delta": delta * WEIGHT}, ("cap",), per_row=row_sum(share) * WEIGHT, is_costly=True
    )


def _chained(output: str | Expression, rule: str | Expression) -> tuple[Any, Any]:
    p = activation(output)
    share, by_prediction = (substitute(part, {P: p}) for part in (loss(rule), derivative(loss(rule), P)))
    if p is activation("softmax"):
        return share, p * (by_prediction - row_sum(by_prediction * p))
    return share, by_prediction * derivative(p, Z)


def _likelihood(name: str) -> tuple[Any, Any]:
    z: Any = Z
    y: Any = Y
    cap: Any = variable("cap")
    if name == "cross_entropy":
        shifted = z - row_max(z)
        total: Any = row_sum(np.exp(shifted))
        return y * np.minimum(np.log(total) - shifted, cap), np.exp(shifted) * (row_sum(y) / total) - y
    if name == "binary_cross_entropy":
        small = np.exp(-abs(z))  # one exponential serves both logarithms and the sigmoid
        if_one, if_zero = (np.minimum(np.maximum(side, 0) + np.log1p(small), cap) for side in (-z, z))
        return y * if_one + (1 - y) * if_zero, np.where(z > 0, 1, small) / (1 + small) - y
    return np.where(y > 0, y * (np.log(y) - z), 0) - y + np.exp(z), np.exp(z) - y


def add() -> Rule:
    return Rule(("sum", "part", "so_far"), {"sum": variable("so_far") + variable("part")})


def step(name: str, regularised: bool, is_outer: bool) -> Rule:
    """From a block's summed gradient to its new parameters and moments. If regularised, the total is Σ θ².

    If `is_outer`, the gradient is each row's weight times one row, whose padding must not reach the parameters.
    """
    matrices = ("gradient", "theta", "m", "v")
    summed, theta, m, v = map(variable, matrices)
    scale, rate, l2, weight_decay, momentum, nesterov, beta2, epsilon, raw_epsilon, momentum_power, beta2_power = map(
        variable, STEP_SCALARS
    )
    gradient: Any = np.where(INSIDE > 0, summed * (WEIGHT * scale), 0) if is_outer else summed * scale
    gradient, start = (gradient + l2 * theta, theta * (1 - rate * weight_decay)) if regularised else (gradient, theta)
    if name == "sgd":
        writes = {"theta": start - rate * gradient}
    elif name == "momentum":
        m = momentum * m + gradient
        ahead: Any = np.where(nesterov > 0, momentum, 1)
        writes = {"m": m, "theta": start - rate * ahead * m - rate * nesterov * gradient}
    else:
        m = momentum * m + (1 - momentum) * gradient
        v = beta2 * v + (1 - beta2) * gradient * gradient
        correction = (1 - beta2_power) ** 0.5
        floor = epsilon * correction + raw_epsilon + _SMALLEST_EPSILON
        writes = {"m": m, "v": v, "theta": start - rate * correction / (1 - momentum_power) * m / (v**0.5 + floor)}
    return Rule(matrices, writes, STEP_SCALARS, total=theta * theta if regularised else None)


_SMALLEST_EPSILON = 1e-37  # float32 would flush a smaller one to zero, and 0 / 0 would follow
