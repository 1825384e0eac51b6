"""The narrow interface between the model API and the mathematics. It has two implementations: NumPy and compiled."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .architecture import Architecture
from .form import Form
from .rows import Index, Rows
from .targets import Targets


class Samples(NamedTuple):
    X: Rows
    y: Targets
    # A sample's loss is multiplied by its weight, and by the factor of its class, or without classes by the only one.
    weights: np.ndarray | None = None
    factors: np.ndarray | None = None  # float64
    classes: np.ndarray | None = None

    @property
    def is_weighted(self) -> bool:
        return self.weights is not None or self.factors is not None

    def weights_of(self, index: Index) -> np.ndarray:
        weights: Any = 1.0 if self.weights is None else self.weights[index].astype(np.float64)
        if self.factors is None:
            return weights
        return weights * self.factors[0 if self.classes is None else self.classes[index]]


class Descent(NamedTuple):
    """How a batch's gradient becomes a step."""

    rule: str  # "sgd", "momentum" or "adam"
    momentum: float = 0.0  # Adam's beta1
    nesterov: bool = False
    beta2: float = 0.0
    epsilon: float = 0.0  # joins the root of the corrected second moment, as in PyTorch
    raw_epsilon: float = 0.0  # joins the root of the uncorrected one, as in scikit-learn
    weight_decay: float = 0.0
    l2: float = 0.0
    batch_l2: float = 0.0  # more L2, which is divided by the batch's divisor, as scikit-learn's alpha is
    loss_cap: float = math.inf  # the most that one -log p may add to a reported cross-entropy


class Epochs(NamedTuple):
    """Some passes over the data."""

    orders: np.ndarray  # `ROW_NUMBER`s of shape (epochs, n): the rows to visit, batch after batch
    batch_size: int
    learning_rates: np.ndarray  # float64, one per epoch
    key: int = 0  # with an epoch's number, it fixes the dropout masks
    first: int = 0  # the number of the first epoch
    divisors: np.ndarray | None = None  # float64 (epochs, batches): what a batch's sums are divided by, if not its size


class Losses(NamedTuple):
    data: np.ndarray  # per epoch, the mean of its batches' losses by size
    penalty: np.ndarray  # the same for their L2 terms
    first: float  # the first batch's loss
    worst: float  # the largest of any batch, or NaN if any was


class Shortcuts:
    """Ways round the checks and plans, for an engine that has any."""

    def one_row(self, X: Any) -> Any:
        """What `Network.predict` gives, if `X` is one plain row. None says to take the long way."""
        return None

    def large_row(self, X: Any, threads: int | None) -> Any:
        """The same for a network that is too large for `one_row`."""
        return None

    def as_numba(self) -> Any:
        raise NotImplementedError("as_numba needs the compiled engine: use fastffnn.Network")


class Engine(ABC):
    """Holds one network's numbers and computes with them.

    It takes rows in the user's units, scales them as `form` says, and raises `ValueError` if one is not finite.
    `subset` picks rows by number; `threads` is an upper limit that never changes a result.
    """

    shortcuts = Shortcuts()

    def __init__(self, architecture: Architecture, state: np.ndarray) -> None:
        self.architecture = architecture
        # Parameters and the optimizer's two moments, one row each, in the engine's own layout with zeros for padding.
        # Never rebound: users hold views of it.
        self.state = state
        self.weights, self.biases = self.layers_of(state[0])
        self.steps = 0  # taken with these moments
        self.use_form(Form())

    def use_form(self, form: Form) -> None:
        self.form = form
        # float32 could not hold targets such as 1e7 ± 1.
        self.output_dtype = np.dtype(np.float64) if form.target_scaling else self.architecture.dtype

    def flatten(self, vector: np.ndarray) -> np.ndarray:
        """A row of `state`, or one laid out like it, in the order of `Network.parameters`."""
        return np.concatenate([part.ravel() for layer in zip(*self.layers_of(vector), strict=True) for part in layer])

    def assign(self, vector: np.ndarray, flat: np.ndarray) -> None:
        """The reverse of `flatten`."""
        start = 0
        for layer in zip(*self.layers_of(vector), strict=True):
            for part in layer:
                part[...] = flat[start : start + part.size].reshape(part.shape)
                start += part.size

    def forget_moments(self) -> None:
        self.state[1:] = 0
        self.steps = 0

    def check_finite(self, X: Rows, y: Targets | None = None) -> None:
        X.check_finite(self.architecture.dtype, self.form.input_scaling)
        if isinstance(y, Rows):
            y.check_finite(self.architecture.dtype, self.form.target_scaling)

    @abstractmethod
    def layers_of(self, vector: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Views of a row of `state`: each layer's (out, in) weights, and each layer's biases."""

    @abstractmethod
    def predict(
        self, X: Rows, threads: int | None = None, *, logits: bool = False, subset: np.ndarray | None = None
    ) -> np.ndarray:
        """Outputs or logits, (n, out), in the user's units."""

    @abstractmethod
    def forward(self, X: Rows) -> list[np.ndarray]:
        """Each layer's activations; the last are those of `predict`."""

    @abstractmethod
    def residuals(self, samples: Samples) -> list[np.ndarray]:
        """Each layer's δ."""

    @abstractmethod
    def jacobian(self, X: Rows) -> np.ndarray:
        """∂output/∂input of the scaled problem, (n, out, in)."""

    @abstractmethod
    def loss(self, samples: Samples, subset: np.ndarray | None = None, threads: int | None = None) -> float:
        """The weighted sum of the samples' losses."""

    @abstractmethod
    def gradient(
        self,
        samples: Samples,
        subset: np.ndarray | None = None,
        threads: int | None = None,
        loss_cap: float = math.inf,
    ) -> tuple[float, np.ndarray]:
        """That sum and its flat gradient, without L2 or dropout."""

    @abstractmethod
    def step(self, gradient: np.ndarray, descent: Descent, rate: float) -> float:
        """Take one step from a flat mean gradient that lacks L2. Return the L2 term as it was before."""

    @abstractmethod
    def shuffled(self, rows: np.ndarray | int, key: int, first: int, epochs: int) -> np.ndarray:
        """`Epochs.orders`: a permutation of `rows`, or of that many, for each epoch from `first` on."""

    @abstractmethod
    def train(
        self,
        samples: Samples,
        epochs: Epochs,
        descent: Descent,
        threads: int | None = None,
        report: Callable[[float], None] | None = None,
    ) -> Losses:
        """Take the steps. `report` hears now and then how many of the epochs are done.

        An error may come after some steps; the caller keeps a copy of `state` if it wants to go back.
        """
