"""Checks of single settings. Each returns the plain Python value, or raises an error that names the argument."""

import importlib
import math
from numbers import Integral, Real
from types import ModuleType
from typing import Any

import numpy as np


def whole_number(name: str, value: Any, minimum: int = 1) -> int:
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, Integral)):
        raise TypeError(f"{name} must be a whole number, got {value!r}")
    if value < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {value}")
    return int(value)


def optional_count(name: str, value: Any) -> int | None:
    return None if value is None else whole_number(name, value)


def number(name: str, value: Any, *, positive: bool = False, below: float = math.inf) -> float:
    """A finite number from 0 up to, but without, `below`."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    result = float(value)
    if not 0 <= result < below or (positive and result == 0):
        limit = "finite" if below == math.inf else f"below {below:g}"
        raise ValueError(f"{name} must be {'above 0' if positive else 'at least 0'} and {limit}, got {value}")
    return result


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(f'this needs {error.name}: in a clone of fastffnn, run pip install ".[{extra}]"') from error
