"""What a network is, apart from its numbers: the constructor's arguments, checked."""

from collections.abc import Callable, Collection, Iterator, Mapping, Set
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from fastffnn_kernels import rules
from fastffnn_kernels.expression import Expression, evaluate
from fastffnn_kernels.tracing import trace

from . import checks

Rule = str | Expression  # a built-in's name, or a user's function of `z`, or of `p` and `y`
Function = str | Callable[..., Any]


@dataclass(frozen=True, eq=False)
class TracedFunction:
    """A user's function after tracing: the same formula, still callable, and able to be pickled."""

    expression: Expression
    variables: tuple[str, ...]

    def __call__(self, *arguments: Any) -> Any:
        return evaluate(self.expression, **dict(zip(self.variables, arguments, strict=True)))


@dataclass(frozen=True, eq=False)
class Architecture:
    sizes: tuple[int, ...]
    activations: tuple[Rule, ...]  # one per layer, the output's last
    loss: Rule
    l2: float
    dropout: tuple[float, ...]  # one per hidden layer
    standardize: bool
    dtype: np.dtype

    @classmethod
    def checked(
        cls, sizes: Any, activation: Any, output: Any, loss: Any, l2: Any, dropout: Any, standardize: Any, dtype: Any
    ) -> "Architecture":
        if isinstance(sizes, str | bytes | Set | Mapping) or not isinstance(sizes, Collection):
            raise TypeError(f"sizes must be a list of widths from input to output, got {sizes!r}")
        widths = tuple(checks.whole_number("each of sizes", size) for size in sizes)
        if len(widths) < 2:
            raise ValueError(f"sizes must hold two widths or more, from input to output, got {sizes!r}")
        hidden = _per_layer("activation", activation, len(widths) - 2, _hidden_activation)
        rates = _per_layer("dropout", dropout, len(widths) - 2, lambda rate: checks.number("dropout", rate, below=1))
        output = _rule("output", output, [*rules.ACTIVATIONS, "softmax"], "z")
        if _name(output) == "softmax" and widths[-1] < 2:
            raise ValueError('output="softmax" needs two units or more, got 1; use output="sigmoid" for one')
        l2, standardize = checks.number("l2", l2), checks.flag("standardize", standardize)
        return cls(widths, (*hidden, output), _loss(loss, _name(output)), l2, rates, standardize, _dtype(dtype))

    @cached_property
    def output_name(self) -> str:
        return _name(self.activations[-1])

    @cached_property
    def loss_name(self) -> str:
        return _name(self.loss)

    @cached_property
    def class_count(self) -> int:
        """Zero unless the outputs are probabilities."""
        return max(2, self.sizes[-1]) if self.output_name in ("softmax", "sigmoid") else 0

    @cached_property
    def parameter_count(self) -> int:
        return sum((inputs + 1) * outputs for inputs, outputs in pairwise(self.sizes))

    def initial_weights(self, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """He's scale before a rectifier, Glorot's before anything else."""
        for (inputs, outputs), activation in zip(pairwise(self.sizes), self.activations, strict=True):
            limit = np.sqrt(6 / (inputs if _is_rectifier(activation) else inputs + outputs))
            yield rng.uniform(-limit, limit, (outputs, inputs))

    def arguments(self) -> dict[str, Any]:
        """The constructor's keyword arguments that give this architecture."""
        spelled = {rule: _spelled(rule, "z") for rule in self.activations}
        return {
            "activation": _one_or_each([spelled[rule] for rule in self.activations[:-1]]),
            "output": spelled[self.activations[-1]],
            "loss": _spelled(self.loss, "p", "y"),
            "l2": self.l2,
            "dropout": _one_or_each(list(self.dropout)),
            "standardize": self.standardize,
            "dtype": self.dtype,
        }

    def __str__(self) -> str:
        settings = self.arguments() | {
            "activation": _one_or_each([_name(activation) for activation in self.activations[:-1]]),
            "output": self.output_name,
            "loss": self.loss_name,
            "dtype": self.dtype.name,
        }
        return ", ".join([str(list(self.sizes)), *(f"{name}={value!r}" for name, value in settings.items() if value)])


def _name(rule: Rule) -> str:
    return rule if isinstance(rule, str) else "<function>"


def _spelled(rule: Rule, *variables: str) -> Function:
    return rule if isinstance(rule, str) else TracedFunction(rule, variables)


def _one_or_each(values: list[Any]) -> Any:
    return values[0] if len(set(values)) == 1 else values


def _is_rectifier(activation: Rule) -> bool:
    """Judged by its shape, so that a user's function starts as the same one built in does."""
    if _name(activation) == "softmax":
        return False
    left, right = evaluate(rules.activation(activation), z=np.array([-10.0, 10.0]))
    return bool(5 < right < 20 and abs(left) < right / 3)


def traced(argument: str, function: Callable[..., Any], *variables: str) -> Expression:
    if isinstance(function, TracedFunction) and function.variables == variables:
        return function.expression
    try:
        return trace(function, *variables)
    except TypeError as error:
        raise TypeError(f"{argument}: {error}") from error


def _rule(argument: str, value: Any, names: Collection[str], *variables: str) -> Rule:
    if isinstance(value, Expression):
        return value
    if callable(value):
        return traced(argument, value, *variables)
    if isinstance(value, str) and value in names:
        return str(value)
    kind = ValueError if isinstance(value, str) else TypeError
    raise kind(f"{argument} must be a NumPy function or one of {', '.join(map(repr, names))}, got {value!r}")


def _hidden_activation(value: Any) -> Rule:
    return _rule("activation", value, rules.ACTIVATIONS, "z")


def _per_layer(argument: str, value: Any, layers: int, check: Callable[[Any], Any]) -> tuple[Any, ...]:
    if not isinstance(value, list | tuple) and not getattr(value, "shape", ()):
        return (check(value),) * layers
    if len(value) != layers:
        raise ValueError(f"{argument} must have one entry for each of the {layers} hidden layers, got {len(value)}")
    return tuple(map(check, value))


def _loss(value: Any, output: str) -> Rule:
    if value is None:
        return {"softmax": "cross_entropy", "sigmoid": "binary_cross_entropy"}.get(output, "squared_error")
    loss = _rule("loss", value, [*rules.LOSSES, *rules.OUTPUT_OF_LOSS], "p", "y")
    needed = rules.OUTPUT_OF_LOSS.get(_name(loss), output)
    if needed != output:
        raise ValueError(f"loss={loss!r} needs output={needed!r}, got output={output!r}")
    return loss


def _dtype(value: Any) -> np.dtype:
    for dtype in np.dtype(np.float32), np.dtype(np.float64):
        if value is not None and dtype == value:
            return dtype
    raise ValueError(f'dtype must be "float32" or "float64", got {value!r}')
