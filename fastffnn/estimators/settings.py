"""An estimator's parameters, checked and turned into plain values."""

import math
from collections.abc import Iterable
from numbers import Real
from operator import attrgetter, is_
from typing import Any

import numpy as np

from .. import checks
from ..engine import Descent
from .functions import activation_rules, as_rule

_parameters_of = attrgetter(
    *("hidden_layer_sizes", "activation", "loss", "solver", "alpha", "batch_size", "learning_rate"),
    *("learning_rate_init", "power_t", "max_iter", "shuffle", "random_state", "tol", "verbose", "warm_start"),
    *("momentum", "nesterovs_momentum", "early_stopping", "validation_fraction", "beta_1", "beta_2", "epsilon"),
    *("n_iter_no_change", "max_fun", "dropout"),
)
# scikit-learn keeps probabilities a machine epsilon from 0 and 1 when it reports a loss.
LOSS_CAPS = {np.dtype(kind): -math.log(np.finfo(kind).eps) for kind in (np.float32, np.float64)}


class ParameterTypeError(ValueError, TypeError):
    """Code written for scikit-learn may catch a parameter of the wrong type as either."""


class Settings:
    def __init__(self, model: Any, loss: str | None = None) -> None:
        """`loss` is for an estimator that has no such parameter."""
        self._given = _parameters_of(model)
        try:
            self._read_network(model, loss)
            self._read_optimizer(model)
            self._read_epochs(model)
        except TypeError as error:
            raise ParameterTypeError(str(error)) from None

    def are_those_of(self, model: Any) -> bool:
        """Checking every parameter again would take longer than a small `partial_fit`."""
        return all(map(is_, self._given, _parameters_of(model)))

    def _read_network(self, model: Any, loss: str | None) -> None:
        sizes, dropout = model.hidden_layer_sizes, model.dropout
        self.hidden = tuple(
            checks.whole_number("each of hidden_layer_sizes", size)
            for size in (sizes if isinstance(sizes, Iterable) else [sizes])
        )
        self.activation = activation_rules(model.activation)
        self.loss = loss or as_rule("loss", model.loss)
        rates = [checks.number("dropout", rate, below=1) for rate in (dropout if np.ndim(dropout) else [dropout])]
        self.dropout = tuple(rates) if np.ndim(dropout) else rates[0]
        self.drops_units = any(rates)

    def _read_optimizer(self, model: Any) -> None:
        self.solver = _choice("solver", model.solver, "adam", "sgd", "lbfgs")
        if self.solver == "lbfgs" and self.drops_units:
            raise ValueError('dropout needs solver="adam" or "sgd": "lbfgs" must have a fixed objective')
        self.alpha = checks.number("alpha", model.alpha)
        schedule = _choice("learning_rate", model.learning_rate, "constant", "invscaling", "adaptive")
        self.schedule = schedule if self.solver == "sgd" else "constant"
        self.first_rate = checks.number("learning_rate_init", model.learning_rate_init, positive=True)
        self.power_t = checks.number("power_t", model.power_t)
        momentum = checks.number("momentum", model.momentum)
        if momentum > 1:
            raise ValueError(f"momentum must be from 0 to 1, got {momentum}")
        nesterov = checks.flag("nesterovs_momentum", model.nesterovs_momentum)
        beta1, beta2 = checks.number("beta_1", model.beta_1, below=1), checks.number("beta_2", model.beta_2, below=1)
        epsilon = checks.number("epsilon", model.epsilon, positive=True)
        if self.solver == "adam":
            descent = Descent("adam", beta1, beta2=beta2, raw_epsilon=epsilon)
        else:
            descent = Descent("momentum", momentum, nesterov) if momentum else Descent("sgd")
        self.descents = {dtype: descent._replace(batch_l2=self.alpha, loss_cap=cap) for dtype, cap in LOSS_CAPS.items()}
        self.max_fun = checks.whole_number("max_fun", model.max_fun)

    def _read_epochs(self, model: Any) -> None:
        batch_size, patience, seed, verbose = (
            model.batch_size,
            model.n_iter_no_change,
            model.random_state,
            model.verbose,
        )
        is_auto = isinstance(batch_size, str) and _choice("batch_size", batch_size, "auto")
        self.batch_size = None if is_auto else checks.whole_number("batch_size", batch_size)
        self.max_iter = checks.whole_number("max_iter", model.max_iter)
        is_endless = isinstance(patience, Real) and patience == math.inf
        self.patience = math.inf if is_endless else checks.whole_number("n_iter_no_change", patience)
        is_seed = seed is not None and not isinstance(seed, np.random.RandomState)
        self.seed = checks.whole_number("random_state", seed, 0) if is_seed else None
        if self.seed is not None and self.seed >= 1 << 32:
            raise ValueError(f"random_state must be below 2**32, got {seed}")
        self.verbose = bool(
            verbose if isinstance(verbose, bool | np.bool_) else checks.whole_number("verbose", verbose, 0)
        )
        self.tol = checks.number("tol", model.tol)
        self.shuffle = checks.flag("shuffle", model.shuffle)
        self.warm_start = checks.flag("warm_start", model.warm_start)
        self.early_stopping = checks.flag("early_stopping", model.early_stopping) and self.solver != "lbfgs"
        self.validation_fraction = checks.number("validation_fraction", model.validation_fraction, below=1)

    def reported_share(self, outputs: int) -> float:
        """scikit-learn reports squared error as a mean over the outputs, though it descends their sum."""
        return 1 / outputs if isinstance(self.loss, str) and self.loss == "squared_error" else 1.0


def _choice(name: str, value: Any, *choices: str) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, got {value!r}")
    return value
