"""The public interface of a network, written once over an engine."""

import copy
import os
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from . import checks, dataset
from .architecture import Architecture, Function
from .checkpoint import Checkpoint
from .engine import Engine
from .history import History
from .holdout import given_set
from .layer_arrays import LayerArrays, checked_values
from .optimizers import LBFGS, Adam, Optimizer
from .rows import Rows, is_lazy, read_inputs
from .training import Life, Settings, Training, add_l2

MAX_FILE_BYTES = 1 << 30


def _backend(*arguments: Any) -> Any:
    """The module that handles data of this kind."""
    if "dask" in sys.modules and is_lazy(*arguments):
        return checks.require("fastffnn.cluster", "dask")
    return dataset


def _setting(name: str) -> Any:
    """An argument of the constructor, as a property that says how to change it."""

    def refuse(network: "Model", value: Any) -> None:
        raise AttributeError(
            f"{name} cannot be changed; make a new Network(..., {name}=...), and set its parameters to this one's"
        )

    return property(lambda network: network._architecture.arguments()[name], refuse, doc=f"The constructor's `{name}`.")


class Model(ABC):
    """A feed-forward network of any depth and widths.

    Parameters
    ----------
    sizes
        Widths from input to output; two or more.
    activation
        One for all hidden layers, or a list with one each: "identity", "sigmoid", "tanh", "relu", "leaky_relu",
        "elu", "softplus", "silu", "gelu", "sin", "exp", or an element-wise NumPy function.
    output
        Any of those, or "softmax".
    loss
        "squared_error", "absolute_error", "huber", "cross_entropy", "binary_cross_entropy", "poisson", or a function
        `(prediction, target)`. None picks by the output.
    l2
        Adds `l2 / 2 * Σ W²` to the objective.
    dropout
        One rate for all hidden layers, or a list. It applies in `fit` only.
    standardize
        The first `fit` learns the mean and scale of the inputs, and of the targets if the output is identity.
    dtype
        float32 or float64.
    seed
        Fixes the initial weights, the batch order and the dropout masks.
    """

    # So that assigning a misspelt name is an error.
    __slots__ = ("__weakref__", "_architecture", "_engine", "_fitting", "_life")

    activation = _setting("activation")
    output = _setting("output")
    loss = _setting("loss")
    dropout = _setting("dropout")
    standardize = _setting("standardize")

    def __init__(
        self,
        sizes: Sequence[int],
        *,
        activation: Function | Sequence[Function] = "relu",
        output: Function = "identity",
        loss: Function | None = None,
        l2: float = 0.0,
        dropout: float | Sequence[float] = 0.0,
        standardize: bool = False,
        dtype: Any = "float32",
        seed: int | None = None,
    ) -> None:
        architecture = Architecture.checked(sizes, activation, output, loss, l2, dropout, standardize, dtype)
        rng = np.random.default_rng(None if seed is None else checks.whole_number("seed", seed, 0))
        self._start(architecture, Life(key=int(rng.integers(1 << 63))))
        for W, initial in zip(self._engine.weights, architecture.initial_weights(rng), strict=True):
            W[...] = initial

    @staticmethod
    @abstractmethod
    def _new_engine(architecture: Architecture) -> Engine: ...

    def _start(self, architecture: Architecture, life: Life) -> None:
        self._architecture, self._life = architecture, life
        self._engine = self._new_engine(architecture)
        self._fitting = threading.Lock()

    def __repr__(self) -> str:
        return f"<Network({self._architecture}) with {self._architecture.parameter_count:,} parameters>"

    @property
    def sizes(self) -> tuple[int, ...]:
        return self._architecture.sizes

    @property
    def dtype(self) -> np.dtype:
        return self._architecture.dtype

    @property
    def l2(self) -> float:
        return self._architecture.l2

    @property
    def classes(self) -> np.ndarray | None:
        """The labels in the order of the outputs, once `fit` has recorded them."""
        return copy.copy(self._engine.form.classes)

    @property
    def weights(self) -> list[np.ndarray]:
        """One (out, in) array per layer. Assigning an item, or writing into one, changes the network."""
        return LayerArrays("weights", self._engine.weights)

    @weights.setter
    def weights(self, values: Sequence[Any]) -> None:
        self.weights[:] = values

    @property
    def biases(self) -> list[np.ndarray]:
        """One (out,) array per layer, as live as `weights`."""
        return LayerArrays("biases", self._engine.biases)

    @biases.setter
    def biases(self, values: Sequence[Any]) -> None:
        self.biases[:] = values

    @property
    def parameters(self) -> np.ndarray:
        """A flat copy: the first `W` row by row, the first `b`, the second `W`, and so on. Assigning sets them all."""
        return self._engine.flatten(self._engine.state[0])

    @parameters.setter
    def parameters(self, values: Any) -> None:
        checked = checked_values("parameters", values, (self._architecture.parameter_count,), self.dtype)
        self._engine.assign(self._engine.state[0], checked)

    def predict(self, X: Any, *, threads: int | None = None) -> Any:
        """The outputs, (n, out), or (n,) if `fit` had a 1-D `y` for one output. 1-D `X` is one sample."""
        if threads is not None:
            threads = checks.whole_number("threads", threads)
        shortcuts = self._engine.shortcuts
        if (outputs := shortcuts.one_row(X)) is not None:
            return outputs
        outputs = shortcuts.large_row(X, threads)
        return _backend(X).predict(self._engine, X, threads) if outputs is None else outputs

    def predict_classes(self, X: Any, *, threads: int | None = None) -> Any:
        """The most probable label of each row."""
        if not self._architecture.class_count:
            raise ValueError(
                f'predict_classes needs output="softmax" or "sigmoid", got {self._architecture.output_name!r}'
            )
        return _backend(X).predict_classes(self._engine, X, checks.optional_count("threads", threads))

    def _inputs(self, X: Any) -> tuple[Rows, int | slice]:
        """The rows, and the index that gives a result the same first axis as `X`."""
        if _backend(X) is not dataset:
            raise TypeError("X must be in memory for this method, got a Dask collection; compute the rows you need")
        rows, single = read_inputs(X, self.sizes[0], self._engine.form.columns)
        return rows, 0 if single else slice(None)

    def logits(self, X: Any) -> np.ndarray:
        """The last layer's `z`, (n, out)."""
        rows, index = self._inputs(X)
        return self._engine.predict(rows, logits=True)[index]

    def forward(self, X: Any) -> list[np.ndarray]:
        """Each layer's activations, from the first hidden layer to the output."""
        rows, index = self._inputs(X)
        return [a[index] for a in self._engine.forward(rows)]

    def residuals(self, X: Any, y: Any) -> list[np.ndarray]:
        """Each layer's ∂loss/∂z, one row per sample."""
        samples, _, single = dataset.read_samples(self._architecture, self._engine.form, X, y)
        return [delta[0] if single else delta for delta in self._engine.residuals(samples)]

    def jacobian(self, X: Any) -> np.ndarray:
        """∂output/∂input, (n, out, in)."""
        rows, index = self._inputs(X)
        jacobian, form = self._engine.jacobian(rows), self._engine.form
        if form.input_scaling:
            jacobian /= form.input_scaling.scale
        if form.target_scaling:
            jacobian *= form.target_scaling.scale[:, None]
        return jacobian[index]

    def _scored(self, X: Any, y: Any, sample_weight: Any) -> dataset.Data:
        return _backend(X, y, sample_weight).for_scoring(self._architecture, self._engine.form, X, y, sample_weight)

    def evaluate(self, X: Any, y: Any, *, sample_weight: Any = None, threads: int | None = None) -> float:
        """The mean loss, without the L2 term."""
        return self._scored(X, y, sample_weight).loss(self._engine, checks.optional_count("threads", threads))

    def loss_and_gradient(
        self, X: Any, y: Any, *, sample_weight: Any = None, threads: int | None = None
    ) -> tuple[float, np.ndarray]:
        """The objective, and its gradient flat like `parameters`."""
        threads = checks.optional_count("threads", threads)
        loss, gradient = self._scored(X, y, sample_weight).gradient(self._engine, threads)
        return add_l2(self._engine, loss, gradient, self.l2), gradient

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        epochs: int,
        batch_size: int | None = 64,
        optimizer: Optimizer | None = None,
        sample_weight: Any = None,
        class_weight: str | Mapping[Any, float] | None = None,
        validation: tuple[Any, ...] | float | None = None,
        patience: int | None = None,
        shuffle: bool = True,
        callback: Callable[[Self, History], Any] | None = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> History:
        """Train on from where the network is.

        Parameters
        ----------
        batch_size
            1 is per-sample descent, None the full batch.
        optimizer
            None keeps the last one, `Adam()` at first. Another of the same kind keeps the moments.
        class_weight
            "balanced", or a mapping from label to weight.
        validation
            `(X, y)`, `(X, y, sample_weight)`, or the fraction of rows to hold out.
        patience
            Stop after this many epochs without a better validation loss, and restore the best weights.
        callback
            `callback(net, history)` runs after each epoch, and stops training by returning True.
        threads
            An upper limit. The result never depends on it.
        progress
            None shows a bar for long work on a terminal or in a notebook.

        Raises
        ------
        FloatingPointError
            If training diverges. The network goes back to weights from before it did.
        """
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function of (net, history), got {callback!r}")
        if patience is not None and validation is None:
            raise ValueError("patience needs validation: pass (X, y) or a fraction")
        if optimizer is None:
            optimizer = self._life.optimizer or Adam()
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"optimizer must be SGD(...), Adam(...) or LBFGS(), got {optimizer!r}")
        if isinstance(optimizer, LBFGS) and any(self._architecture.dropout):
            raise ValueError("optimizer LBFGS needs a fixed objective, got a network with dropout; use SGD or Adam")
        settings = Settings(
            checks.whole_number("epochs", epochs),
            checks.optional_count("batch_size", batch_size),
            checks.flag("shuffle", shuffle),
            checks.optional_count("patience", patience),
            None if callback is None else partial(callback, self),
            checks.optional_count("threads", threads),
            None if progress is None else checks.flag("progress", progress),
        )
        given = () if validation is None else given_set(validation) or ()
        if not self._fitting.acquire(blocking=False):
            raise RuntimeError("fit is already running on this network; train a copy instead")
        try:
            backend = _backend(X, y, sample_weight, *given)
            form, data, held_out = backend.for_training(
                self._architecture, self._engine.form, self._life.key, X, y, sample_weight, class_weight, validation
            )
            return Training(self._engine, self._life, data, held_out, settings).run(form, optimizer)
        finally:
            self._fitting.release()

    def as_numba(self) -> Any:
        """A function `f(x, out)` for one sample, to call from `@njit` code. It holds a snapshot of the weights."""
        return copy.copy(self)._engine.shortcuts.as_numba()

    def to_onnx(self) -> Any:
        """An `onnx.ModelProto` with one input, `X`, and any batch size."""
        return checks.require("fastffnn.onnx_export", "onnx").to_onnx(self._engine)

    @classmethod
    def from_sklearn(cls, model: Any) -> Self:
        """A network with the weights, classes and feature names of a fitted scikit-learn MLP."""
        return checks.require("fastffnn.estimators", "sklearn").network_from(cls, model)

    def _checkpoint(self) -> Checkpoint:
        engine = self._engine
        state = np.stack([engine.flatten(vector) for vector in engine.state])
        return Checkpoint(self._architecture, engine.form, copy.copy(self._life), engine.steps, state)

    @classmethod
    def _from_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        network = cls.__new__(cls)
        network._start(checkpoint.architecture, checkpoint.life)
        engine = network._engine
        for vector, flat in zip(engine.state, checkpoint.state, strict=True):
            engine.assign(vector, flat)
        engine.steps = checkpoint.steps
        engine.use_form(checkpoint.form)
        return network

    def __copy__(self) -> Self:
        return self._from_checkpoint(self._checkpoint())

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the bytes of a file, so it opens wherever a file does."""
        from . import files

        return self._from_bytes, (files.to_bytes(self._checkpoint()),)

    @classmethod
    def _from_bytes(cls, content: bytes) -> Self:
        from . import files

        return cls._from_checkpoint(files.from_bytes(content))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one `.npz` file at exactly `path`, atomically."""
        from . import files

        files.save(self._checkpoint(), path)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, max_bytes: int = MAX_FILE_BYTES) -> Self:
        """Read what `save` wrote. No code in the file is run, and one that holds over `max_bytes` is refused."""
        from . import files

        return cls._from_checkpoint(files.load(path, max_bytes))
