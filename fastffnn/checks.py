"""Checks of single settings. Each returns the plain Python value, or raises an error that names the argument."""

import importlib
import math
from numbers import Integral, Real
from types import ModuleType
from typing import Any

import numpy as np


class ContentError(TypeError, ValueError):
    """An array holds text or the like. That is a wrong type, but NumPy and scikit-learn raise `ValueError` for it."""


def _scalar(name: str, value: Any, kind: type, expected: str) -> Any:
    if getattr(value, "shape", None) == ():  # also what `np.where` or a tensor's arithmetic makes of a number
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, kind):
        raise TypeError(f"{name} must be {expected}, got {value!r:.80}")
    return value


def whole_number(name: str, value: Any, minimum: int = 1) -> int:
    if type(value) is not int:
        value = int(_scalar(name, value, Integral, "a whole number"))
    if value < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {value}")
    return value


def optional_count(name: str, value: Any) -> int | None:
    return None if value is None else whole_number(name, value)


def number(name: str, value: Any, *, positive: bool = False, below: float = math.inf) -> float:
    """A finite number from 0 up to, but without, `below`."""
    try:
        result = value if type(value) is float else float(_scalar(name, value, Real, "a number"))
    except OverflowError:
        result = math.inf
    if not 0 <= result < below or (positive and result == 0):
        limit = "finite" if below == math.inf else f"below {below:g}"
        raise ValueError(f"{name} must be {'above 0' if positive else 'at least 0'} and {limit}, got {result:g}")
    return result


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(f'this needs {error.name}: in a clone of fastffnn, run pip install ".[{extra}]"') from error
