"""Between a `Network` and the attributes in which scikit-learn keeps a model."""

from collections.abc import Sequence
from operator import is_
from typing import Any, TypeVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ..architecture import Architecture
from ..engine import Engine
from ..form import Form
from ..model import Model
from ..network import Network
from ..rows import as_numbers
from ..training import Life
from .functions import activation_rules, as_rule
from .settings import Settings

AnyNetwork = TypeVar("AnyNetwork", bound=Model)


def architecture_of(model: Any, sizes: Sequence[int], dtype: Any, settings: Settings | None = None) -> Architecture:
    """The network that `model` describes. Without `settings`, it is one to predict with."""
    output = "sigmoid" if model.out_activation_ == "logistic" else model.out_activation_
    loss = None
    if output in ("identity", "exp"):
        loss = "poisson" if output == "exp" else settings.loss if settings else as_rule("loss", model.loss)
    activation = settings.activation if settings else activation_rules(model.activation)
    return Architecture.checked(sizes, activation, output, loss, 0.0, settings.dropout if settings else 0, False, dtype)


def form_of(model: Any, outputs: int) -> Form:
    names, classes = getattr(model, "feature_names_in_", None), getattr(model, "classes_", None)
    classes = None if classes is None or len(classes) < 2 else np.array(classes)  # a network knows no lone class
    return Form(True, None if names is None else tuple(map(str, names)), None, classes, outputs == 1)


def blank_network(cls: type[AnyNetwork], architecture: Architecture, form: Form) -> AnyNetwork:
    """With zeros for weights: drawing the network's own would be wasted."""
    network = cls.__new__(cls)
    network._start(architecture, Life(key=0))
    network._engine.use_form(form)
    return network


class Layers:
    """The values of `coefs_` and `intercepts_`, whoever put them there."""

    def __init__(self, model: Any) -> None:
        self.coefs = [as_numbers("coefs_", W) for W in model.coefs_]
        self.intercepts = [as_numbers("intercepts_", b) for b in model.intercepts_]
        shapes, bias_shapes = [W.shape for W in self.coefs], [b.shape for b in self.intercepts]
        if not shapes or any(len(shape) != 2 for shape in shapes):
            raise ValueError(f"coefs_ must hold one (in, out) array per layer, got shapes {shapes}")
        self.sizes = (shapes[0][0], *(shape[1] for shape in shapes))
        if self.sizes[:-1] != tuple(shape[0] for shape in shapes):
            raise ValueError(f"coefs_ must have as many rows in a layer as columns in the one before, got {shapes}")
        if [b.size for b in self.intercepts] != list(self.sizes[1:]):
            raise ValueError(f"intercepts_ must have the lengths {list(self.sizes[1:])}, got shapes {bias_shapes}")
        is_single = all(array.dtype == np.float32 for array in self.coefs + self.intercepts)
        self.dtype = np.dtype(np.float32 if is_single else np.float64)

    def copy_to(self, engine: Engine) -> None:
        for W, b, coef, intercept in zip(engine.weights, engine.biases, self.coefs, self.intercepts, strict=True):
            W[...], b[...] = coef.T, intercept.ravel()

    def network(self, cls: type[AnyNetwork], model: Any, architecture: Architecture | None = None) -> AnyNetwork:
        architecture = architecture or architecture_of(model, self.sizes, self.dtype)
        network = blank_network(cls, architecture, form_of(model, self.sizes[-1]))
        self.copy_to(network._engine)
        return network

    def suit(self, architecture: Architecture) -> bool:
        return self.sizes == architecture.sizes and self.dtype == architecture.dtype


def network_from(cls: type[AnyNetwork], model: Any) -> AnyNetwork:
    """An independent network that predicts as a fitted MLP does, be it scikit-learn's or ours."""
    if isinstance(model, type) or not hasattr(model, "hidden_layer_sizes"):
        raise TypeError(f"model must be a fitted MLPClassifier or MLPRegressor, got {type(model).__name__}")
    check_is_fitted(model, "coefs_")
    layers, binding = Layers(model), getattr(model, "_binding", None)
    return layers.network(cls, model, binding.architecture_for(layers) if binding else None)


class Binding:
    """A network, and the views of its memory that an estimator gave out as `coefs_` and `intercepts_`.

    Writing into the views changes the network. Arrays that a user puts in their place are never copied into it,
    because the user may have kept the views in order to put them back.
    """

    def __init__(self, network: Network) -> None:
        self.network, self.engine = network, network._engine
        self.coefs, self.intercepts = [W.T for W in self.engine.weights], [b[...] for b in self.engine.biases]
        sizes = network.sizes
        self.inputs, self.outputs, self.dtype = sizes[0], sizes[-1], network.dtype
        self.settings: Settings | None = None  # those that the network was last trained with
        self._stand_in: Binding | None = None

    def is_live_in(self, model: Any) -> bool:
        coefs, intercepts = model.coefs_, model.intercepts_
        return (
            len(coefs) == len(intercepts) == len(self.coefs)
            and all(map(is_, coefs, self.coefs))
            and all(map(is_, intercepts, self.intercepts))
        )

    def architecture_for(self, layers: Layers) -> Architecture | None:
        return self.engine.architecture if layers.suit(self.engine.architecture) else None

    def stand_in(self, model: Any) -> "Binding":
        """Another network, with the values that the user's arrays have now. Racing threads write the same ones."""
        layers, stand_in = Layers(model), self._stand_in
        if stand_in is None or not layers.suit(stand_in.engine.architecture):
            stand_in = self._stand_in = Binding(layers.network(Network, model, self.architecture_for(layers)))
        else:
            layers.copy_to(stand_in.engine)
        return stand_in

    def memory(self) -> tuple[list[np.ndarray], int, int]:
        """What training remembers, in a form that does not depend on the engine."""
        engine = self.engine
        return [engine.flatten(moment) for moment in engine.state[1:]], engine.steps, self.network._life.epochs

    def recall(self, memory: tuple[list[np.ndarray], int, int]) -> None:
        moments, self.engine.steps, self.network._life.epochs = memory
        for moment, flat in zip(self.engine.state[1:], moments, strict=True):
            self.engine.assign(moment, flat)
