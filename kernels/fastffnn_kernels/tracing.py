"""From a user's NumPy function to its expression, or to an error that says what to write instead."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .expression import MAX_NODES, ROW_OPS, Expression, as_number, evaluate, is_tracing, variable, walk

_CHECKS = 3  # a function that draws a random choice may agree once by luck


def trace(function: Callable[..., Any], *variable_names: str) -> Expression:
    """Raises `TypeError` unless `function` is element-wise NumPy code with one argument for each name."""
    try:
        root = _record(function, variable_names)
        for seed in range(_CHECKS):
            _check(function, root, variable_names, seed)
    except Exception as error:
        name = getattr(function, "__name__", type(function).__name__)
        wanted = f"an element-wise NumPy function of ({', '.join(variable_names)})"
        raise TypeError(f"cannot trace {name}, which must be {wanted}: {error}") from error
    return root


def _record(function: Callable[..., Any], names: tuple[str, ...]) -> Expression:
    if isinstance(function, np.ufunc) and function.nin != len(names):  # it would take a further argument as `out`
        raise TypeError(f"it takes {function.nin} argument(s)")
    token = is_tracing.set(True)
    try:
        result = function(*map(variable, names))
    except AttributeError as error:
        if isinstance(error.obj, Expression):
            raise TypeError(f"it uses .{error.name}; use only operators and functions such as np.exp") from error
        raise
    finally:
        is_tracing.reset(token)
    if result is None or isinstance(result, tuple | list):
        raise TypeError(f"it returned {'None' if result is None else 'several values'}; return one array")
    root = as_number(result)
    nodes = walk(root)
    if len(nodes) > MAX_NODES:
        raise TypeError(f"it has {len(nodes)} operations; use at most {MAX_NODES}")
    if any(node.op in ROW_OPS or (node.op == "variable" and node.value not in names) for node in nodes):
        raise TypeError("it uses more than the elements of its own arguments; keep nothing between calls")
    return root


def _check(function: Callable[..., Any], root: Expression, names: tuple[str, ...], seed: int) -> None:
    random = np.random.default_rng(seed)
    # The first row suits functions of probabilities.
    samples = {name: random.uniform([[0], [-4]], [[1], [4]], (2, 16)) for name in names}
    with np.errstate(all="ignore"):
        expected = np.asarray(function(*(sample.copy() for sample in samples.values())), float)
        # The graph may be finite where the function overflows. The tolerance admits float32 inside the function.
        agrees = np.isclose(evaluate(root, **samples), expected, rtol=1e-5, atol=1e-6) | ~np.isfinite(expected)
    if not agrees.all():
        raise TypeError(
            "it gives other values when called again on an array; "
            "use no random numbers, no state, and no in-place change to an array that has a second name"
        )
