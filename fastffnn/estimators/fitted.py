"""What the two estimators share: keeping `coefs_` and the network as one, predicting, and pickling."""

from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ..network import Network
from ..rows import read_inputs
from .functions import VARIABLES, picklable
from .inputs import checked_inputs, plain_table
from .networks import Binding, Layers


class FittedMLP(BaseEstimator):
    coefs_: list[np.ndarray]
    intercepts_: list[np.ndarray]
    _binding: Binding | None = None

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments as they are."""
        for name, value in arguments.items():
            if name != "self":
                setattr(self, name, value)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coefs_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @property
    def network_(self) -> Network:
        """The fitted `Network`. `coefs_` and `intercepts_` are views of its weights."""
        check_is_fitted(self)
        binding = self._binding
        if binding is None or not binding.is_live_in(self):
            layers = Layers(self)
            architecture = binding.architecture_for(layers) if binding else None
            binding = self._move_to(layers.network(Network, self, architecture))
        return binding.network

    def _bind(self, network: Network) -> Binding:
        binding = self._binding = Binding(network)
        self.coefs_, self.intercepts_ = list(binding.coefs), list(binding.intercepts)
        return binding

    def _move_to(self, network: Network) -> Binding:
        """Bind another network, which takes over the optimizer's memory if it has the same shape."""
        before, binding = self._binding, self._bind(network)
        if before is not None and before.network.sizes == network.sizes:
            binding.recall(before.memory())
        return binding

    def _serving(self) -> Binding:
        """The network to predict with. Predicting changes no attribute."""
        binding = self._binding
        if binding is None:
            check_is_fitted(self)
            return Binding(Layers(self).network(Network, self))
        return binding if binding.is_live_in(self) else binding.stand_in(self)

    def _one_row(self, binding: Binding, X: Any) -> np.ndarray | None:
        """The outputs by the engine's short cut, if `X` is one plain row: (1, out), or (1,) for one output."""
        if type(X) is np.ndarray and X.ndim == 2 and binding.engine.form.columns is None:
            outputs = binding.engine.shortcuts.one_row(X)
            if outputs is not None:
                return outputs if X.dtype is binding.dtype else _widened(outputs, X)
        return None

    def _through(self, binding: Binding, X: Any, compute: Any) -> Any:
        """`compute(engine, table)`, with scikit-learn's errors and warnings for `X`."""
        table = plain_table(self, X, binding.inputs)
        if table is not None:
            with suppress(ValueError):
                return compute(binding.engine, table)
        return compute(binding.engine, checked_inputs(self, X))

    def _outputs(self, binding: Binding, X: Any) -> np.ndarray:
        def compute(engine: Any, table: Any) -> np.ndarray:
            rows = read_inputs(table, binding.inputs, None)[0]
            return _widened(engine.predict(rows), table)

        return self._through(binding, X, compute)

    def __getstate__(self) -> dict[str, Any]:
        """The weights travel once, as `coefs_` and `intercepts_`; the network is built again from them."""
        state = dict(super().__getstate__())
        state.update({name: picklable(name, state[name]) for name in VARIABLES if name in state})
        binding = state.pop("_binding", None)
        if binding is not None:
            state["_network"] = binding.engine.architecture, binding.memory()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        architecture, memory = state.pop("_network", (None, None))
        super().__setstate__(state)
        if architecture is not None:
            layers = Layers(self)
            binding = self._bind(layers.network(Network, self, architecture if layers.suit(architecture) else None))
            if layers.sizes == architecture.sizes:
                binding.recall(memory)


def _widened(outputs: np.ndarray, X: Any) -> np.ndarray:
    """In the common type of the weights and the input."""
    return outputs.astype(np.promote_types(outputs.dtype, X.dtype), copy=False)
