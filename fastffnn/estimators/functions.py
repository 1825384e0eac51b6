"""Activations and losses as estimators spell them, and lambdas in a form that pickles."""

from typing import Any

from fastffnn_kernels import rules

from ..architecture import Rule, TracedFunction, traced

VARIABLES = {"activation": ("z",), "loss": ("p", "y")}
_NAMES = {"activation": ("logistic", *rules.ACTIVATIONS), "loss": (*rules.LOSSES, "poisson")}


def as_rule(parameter: str, value: Any) -> Rule:
    """One activation or loss, as an `Architecture` holds it."""
    if callable(value):
        return traced(parameter, value, *VARIABLES[parameter])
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
        return TracedFunction(traced(parameter, value, *VARIABLES[parameter]), VARIABLES[parameter])
    except TypeError:
        return value  # it is for `fit` to complain
