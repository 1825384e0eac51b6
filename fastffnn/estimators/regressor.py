"""The regressor."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.metaestimators import available_if

from ..architecture import Function
from ..rows import as_rows, is_sparse
from ..targets import Targets
from .networks import Binding
from .settings import Settings
from .training import BaseMLP, Call, has_stochastic_solver


class MLPRegressor(RegressorMixin, BaseMLP):
    """A replacement for `sklearn.neural_network.MLPRegressor`, with its parameters, methods and attributes.

    Only what goes beyond it is listed here.

    Parameters
    ----------
    loss
        "squared_error", "poisson", "absolute_error", "huber", or a NumPy function `(prediction, target)`.
    activation
        "identity", "logistic", "tanh", "relu", any other activation of `Network`, or an element-wise NumPy function;
        or a list with one for each hidden layer.
    dropout
        One rate for all hidden layers, or a list. It applies in training only, and not with "lbfgs".

    Attributes
    ----------
    network_
        The fitted `Network`, for `save`, `to_onnx` and `as_numba`.
    """

    def __init__(
        self,
        loss: Function = "squared_error",
        hidden_layer_sizes: int | Sequence[int] = (100,),
        activation: Function | Sequence[Function] = "relu",
        *,
        solver: str = "adam",
        alpha: float = 1e-4,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 1e-3,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: int | np.random.RandomState | None = None,
        tol: float = 1e-4,
        verbose: bool | int = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        max_fun: int = 15000,
        dropout: float | Sequence[float] = 0.0,
    ) -> None:
        self._keep(locals())

    @available_if(has_stochastic_solver)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch, from where the weights and the optimizer are."""
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        """The outputs, (n, out), or (n,) for one output."""
        binding = self._serving()
        row = self._one_row(binding, X)
        if row is not None:
            return row
        outputs = self._outputs(binding, X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def _learn_targets(self, y: Any, call: Call, settings: Settings, is_new: bool) -> None:
        self.n_outputs_ = 1 if y.ndim == 1 else y.shape[1]
        self.out_activation_ = "exp" if isinstance(settings.loss, str) and settings.loss == "poisson" else "identity"

    def _encode(self, y: Any, binding: Binding) -> Targets:
        values = y.toarray() if is_sparse(y) else y
        targets = as_rows("y", values.reshape(len(values), -1))
        if targets.width != binding.outputs:
            raise ValueError(f"y must have the model's {binding.outputs} outputs, got shape {y.shape}")
        if self.out_activation_ == "exp" and values.min() < 0:
            raise ValueError(f'y must not be negative for the Poisson loss (loss="poisson"), got {values.min():g}')
        return targets
