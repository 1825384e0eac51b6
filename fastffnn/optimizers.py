"""The optimizers' settings. Their state belongs to the network, so one optimizer can serve many networks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from . import checks
from .engine import Descent

LearningRate = float | Callable[[int], float]


def _set(optimizer: object, **settings: Any) -> None:
    for name, value in settings.items():
        object.__setattr__(optimizer, name, value)


def _learning_rate(value: Any) -> LearningRate:
    return value if callable(value) else checks.number("learning_rate", value, positive=True)


def unsaved_schedule(epoch: int) -> float:
    """Stands in for a learning-rate function, which a file cannot hold."""
    raise ValueError("optimizer must be given again: its learning_rate was a function, which is not saved")


@dataclass(frozen=True)
class SGD:
    """Gradient descent, stepping as `torch.optim.SGD` does.

    `learning_rate` may be a function of the epoch number, counted from 0 over the network's life.
    """

    learning_rate: LearningRate = 0.01
    momentum: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        _set(
            self,
            learning_rate=_learning_rate(self.learning_rate),
            momentum=checks.number("momentum", self.momentum, below=1),
            nesterov=checks.flag("nesterov", self.nesterov),
        )
        if self.nesterov and not self.momentum:
            raise ValueError("nesterov=True needs a momentum above 0, got 0")

    def descent(self, l2: float) -> Descent:
        return Descent("momentum" if self.momentum else "sgd", self.momentum, self.nesterov, l2=l2)


@dataclass(frozen=True)
class Adam:
    """Adam, stepping as `torch.optim.AdamW` does, except that decay spares the biases.

    `learning_rate` may be a function of the epoch number, counted from 0 over the network's life.
    """

    learning_rate: LearningRate = 0.001
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        _set(
            self,
            learning_rate=_learning_rate(self.learning_rate),
            beta1=checks.number("beta1", self.beta1, below=1),
            beta2=checks.number("beta2", self.beta2, below=1),
            epsilon=checks.number("epsilon", self.epsilon, positive=True),
            weight_decay=checks.number("weight_decay", self.weight_decay),
        )

    def descent(self, l2: float) -> Descent:
        return Descent("adam", self.beta1, False, self.beta2, self.epsilon, 0.0, self.weight_decay, l2)


@dataclass(frozen=True)
class LBFGS:
    """SciPy's L-BFGS on the full batch. `epochs` limits its iterations; it ends sooner once it cannot improve."""


Optimizer = SGD | Adam | LBFGS
