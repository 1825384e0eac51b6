"""Activations and losses as estimators spell them, and lambdas in a form that pickles."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fastffnn_kernels import rules
from fastffnn_kernels.expression import Expression, evaluate
from fastffnn_kernels.tracing import trace

from ..architecture import Rule

VARIABLES = {"activation": ("z",), "loss": ("p", "y")}
_NAMES = {"activation": ("logistic", *rules.ACTIVATIONS), "loss": (*rules.LOSSES, "poisson")}


@dataclass(frozen=True, eq=False)
class TracedFunction:
    """What a lambda or a local function is after pickling: the same formula, and still callable."""

    expression: Expression
    variables: tuple[str, ...]

    def __call__(self, *arguments: Any) -> Any:
        return evaluate(self.expression, **dict(zip(self.variables, arguments, strict=True)))


def as_rule(parameter: str, value: Any) -> Rule:
    """One activation or loss, as an `Architecture` holds it."""
    if isinstance(value, TracedFunction):
        return value.expression
    if callable(value):
        return _traced(parameter, value)
    if isinstance(value, str) and value in _NAMES[parameter]:
        return "sigmoid" if value == "logistic" else str(value)
    raise ValueError(f"{parameter} must be a NumPy function or one of {list(_NAMES[parameter])}, got {value!r}")


def activation_rules(value: Any) -> Rule | tuple[Rule, ...]:
    """One for all hidden layers, or one for each."""
    if isinstance(value, list | tuple):
        return tuple(as_rule("activation", item) for item in value)
    return as_rule("activation", value)


def picklable(parameter: str, value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(picklable(parameter, item) for item in value)
    if "<" not in getattr(value, "__qualname__", ""):  # as in <lambda> and <locals>, which pickle cannot look up
        return value
    try:
        return TracedFunction(_traced(parameter, value), VARIABLES[parameter])
    except TypeError:
        return value  # it is for `fit` to complain


def _traced(parameter: str, function: Callable[..., Any]) -> Expression:
    try:
        return trace(function, *VARIABLES[parameter])
    except TypeError as error:
        raise TypeError(f"{parameter}: {error}") from error
