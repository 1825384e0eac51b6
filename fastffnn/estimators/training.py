"""One call of `fit` or `partial_fit`, which either completes or leaves the estimator as it was."""

import warnings
from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ..engine import Samples
from ..network import Network
from ..rows import read_inputs
from ..targets import Targets
from .fitted import FittedMLP
from .inputs import checked_pair, row_weights, training_pair
from .labels import label_indices
from .lbfgs import minimise
from .networks import Binding, Layers, architecture_of, blank_network, form_of
from .randomness import draw_weights, generator
from .settings import Settings
from .stochastic import Pace, StochasticRun
from .validation import Validation, split

_CURVES = ("loss_curve_", "validation_scores_")
# What a new fit must not inherit, because it may not set them itself.
_LEFTOVERS = (*_CURVES, "best_loss_", "best_validation_score_", "loss_", "feature_names_in_", "classes_", "_binding")


class Given(NamedTuple):
    """Data as the user passed it."""

    X: Any
    y: Any
    sample_weight: Any


class Call(NamedTuple):
    data: Given
    held_out: Given | None = None
    is_partial: bool = False
    classes: Any = None


def has_stochastic_solver(model: Any) -> bool:
    if model.solver == "lbfgs":
        raise AttributeError('partial_fit needs solver="adam" or "sgd", got "lbfgs"')
    return True


class BaseMLP(FittedMLP, ABC):
    random_state: Any
    _fixed_loss: str | None = None  # a classifier's
    _pace: Pace | None = None
    _stale_epochs = 0
    _first_hidden: tuple[int, ...] | None = None
    n_outputs_: int
    t_: int

    @abstractmethod
    def _learn_targets(self, y: Any, call: Call, settings: Settings, is_new: bool) -> None:
        """Set `n_outputs_`, `out_activation_` and any classes, or check `y` against those that are set."""

    @abstractmethod
    def _encode(self, y: Any, binding: Binding) -> Targets: ...

    def _class_factors(self, targets: Targets, call: Call) -> np.ndarray | None:
        """A weight for each class, if they differ."""
        return None

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train from new weights, or from the present ones with `warm_start`.

        Parameters
        ----------
        X, y, sample_weight
            As in scikit-learn.
        X_val, y_val, sample_weight_val
            The rows that `early_stopping=True` watches, instead of a `validation_fraction` of `X`.
        """
        settings, held_out = Settings(self, self._fixed_loss), None
        if X_val is not None or y_val is not None or sample_weight_val is not None:
            if X_val is None or y_val is None:
                raise ValueError(f"X_val and y_val must be given together, got no {'X' if X_val is None else 'y'}_val")
            if not settings.early_stopping:
                raise ValueError('X_val and y_val need early_stopping=True, and solver="adam" or "sgd"')
            held_out = Given(X_val, y_val, sample_weight_val)
        return self._train_or_undo(settings, Call(Given(X, y, sample_weight), held_out))

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        settings = self._binding.settings if self._binding else None
        if settings is None or not settings.are_those_of(self):
            settings = Settings(self, self._fixed_loss)
        if settings.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True; set it to False first")
        return self._train_or_undo(settings, Call(Given(X, y, sample_weight), None, True, classes))

    def _train_or_undo(self, settings: Settings, call: Call) -> Self:
        is_new = not ((call.is_partial or settings.warm_start) and hasattr(self, "coefs_"))
        undo = _Undo(self, None if is_new else self._binding)
        try:
            shortfall = self._train(settings, call, is_new)
        except KeyboardInterrupt:  # keep the progress, if there is any
            binding = self._binding
            if not (binding and binding.settings is settings and _is_finite(binding)):
                undo()
            raise
        except BaseException:
            undo()
            raise
        if shortfall:
            warnings.warn(shortfall, ConvergenceWarning, stacklevel=3)
        return self

    def _train(self, settings: Settings, call: Call, is_new: bool) -> str | None:
        """Return what kept training from converging, if the user should hear of it."""
        if is_new:
            for name in _LEFTOVERS:
                self.__dict__.pop(name, None)
        X, y = training_pair(self, call.data.X, call.data.y, is_new, not self._fixed_loss)
        self._learn_targets(y, call, settings, is_new)
        rng = generator(self.random_state, settings.seed)
        binding = self._start(settings, X, rng) if is_new else self._resume(settings)
        targets = self._encode(y, binding)
        factors = self._class_factors(targets, call)
        samples = _samples(binding, X, targets, call.data.sample_weight, factors)
        held_out = None
        if call.held_out is not None:
            X_val, y_val = checked_pair(self, call.held_out.X, call.held_out.y, False, not self._fixed_loss)
            held_out = _samples(
                binding, X_val, self._encode(y_val, binding), call.held_out.sample_weight, factors, "_val"
            )
        if not call.is_partial:
            self._pace = None
        binding.settings = settings
        try:
            if settings.solver == "lbfgs":
                reason = minimise(self, binding.engine, settings, samples)
                shortfall = reason and f"lbfgs failed to converge ({reason}). Raise max_iter, or scale the data."
            else:
                shortfall = self._descend(binding, settings, samples, held_out, rng, call.is_partial)
        except ValueError:
            try:  # if the data is at fault, scikit-learn's own complaint is the one that callers know
                checked_pair(self, call.data.X, call.data.y, False, not self._fixed_loss)
            except ValueError as complaint:
                raise complaint from None
            raise
        if not _is_finite(binding):
            raise ValueError(  # callers match these words
                "Solver produced non-finite parameter weights. The input data may contain large values and need to be "
                "preprocessed. If it does not, try a lower learning_rate_init."
            )
        return shortfall

    def _descend(
        self,
        binding: Binding,
        settings: Settings,
        samples: Samples,
        held_out: Samples | None,
        rng: np.random.RandomState,
        is_partial: bool,
    ) -> str | None:
        subset = None
        if settings.early_stopping and held_out is None:
            subset, held_out = split(samples, binding.engine, settings.validation_fraction, rng)
        count = samples.X.count if subset is None else len(subset)
        if settings.batch_size and settings.batch_size > count:
            warnings.warn(f"Got `batch_size` {settings.batch_size} for {count} rows, so it is clipped", stacklevel=5)
        run = StochasticRun(self, binding, settings, samples, held_out and Validation(binding.engine, held_out))
        stopped = run.run(subset, rng, 1 if is_partial else settings.max_iter)
        if run.diverged:
            return "Training diverged, so the best epoch's weights are restored. Try a lower learning_rate_init."
        if stopped or is_partial:
            return None
        return f"Maximum iterations ({settings.max_iter}) reached before training converged. Raise max_iter or tol."

    def _start(self, settings: Settings, X: Any, rng: np.random.RandomState) -> Binding:
        sizes = (X.shape[1], *settings.hidden, self.n_outputs_)
        architecture = architecture_of(self, sizes, np.float64 if settings.solver == "lbfgs" else X.dtype, settings)
        binding = self._bind(blank_network(Network, architecture, form_of(self, sizes[-1])))
        draw_weights(binding.engine, rng, isinstance(settings.activation, str) and settings.activation == "sigmoid")
        if X.dtype != binding.dtype:  # L-BFGS works in float64, from weights that were rounded to the type of `X`
            binding.engine.state[0] = binding.engine.state[0].astype(X.dtype)
        self.n_layers_, self.t_, self._pace, self._first_hidden = len(sizes), 0, None, settings.hidden
        return binding

    def _resume(self, settings: Settings) -> Binding:
        """The present weights, in a network that has the present settings."""
        binding = self._binding
        is_live = binding is not None and binding.is_live_in(self)
        if binding is not None and is_live and binding.settings is settings:
            return binding
        layers = Layers(self)
        if settings.hidden not in (layers.sizes[1:-1], self._first_hidden):  # a user may have pruned `coefs_`
            raise ValueError(
                f"hidden_layer_sizes must stay {layers.sizes[1:-1]} to go on training, got {settings.hidden}; "
                "to change it, call fit with warm_start=False"
            )
        dtype = np.float64 if settings.solver == "lbfgs" else layers.dtype
        architecture = architecture_of(self, layers.sizes, dtype, settings)
        self.n_layers_, self.t_ = len(layers.sizes), getattr(self, "t_", 0)
        if binding is not None and is_live and _same(architecture, binding.engine.architecture):
            return binding
        return self._move_to(layers.network(Network, self, architecture))


class _Undo:
    """Puts an estimator back as it is now, with the network in `binding`, which is about to be trained."""

    def __init__(self, model: BaseMLP, binding: Binding | None) -> None:
        self._model, self._attributes, self._binding = model, model.__dict__.copy(), binding
        self._curves = [(curve, len(curve)) for curve in map(self._attributes.get, _CURVES) if curve is not None]
        if binding is not None:
            engine = binding.engine
            self._network = engine.state.copy(), engine.steps, binding.network._life.epochs, binding.settings

    def __call__(self) -> None:
        self._model.__dict__.clear()
        self._model.__dict__.update(self._attributes)
        for curve, length in self._curves:
            del curve[length:]
        if (binding := self._binding) is not None:
            engine = binding.engine
            engine.state[:], engine.steps, binding.network._life.epochs, binding.settings = self._network


def _samples(
    binding: Binding, X: Any, targets: Targets, sample_weight: Any, factors: np.ndarray | None, suffix: str = ""
) -> Samples:
    rows = read_inputs(X, binding.inputs, None, "X" + suffix)[0].for_many_epochs(binding.dtype)
    weights = row_weights(sample_weight, rows.count, "sample_weight" + suffix)
    if factors is not None:
        by_class = factors[label_indices(targets)]
        weights = by_class if weights is None else weights * by_class
    return Samples(rows, targets, weights)


def _is_finite(binding: Binding) -> bool:
    parameters = binding.engine.state[0]
    return np.count_nonzero(np.isfinite(parameters)) == len(parameters)


def _same(one: Any, other: Any) -> bool:
    """Whether two architectures of the same sizes agree. Equal functions are one object, and have no `==`."""
    rules = zip((*one.activations, one.loss), (*other.activations, other.loss), strict=True)
    same_rules = all(a is b or (isinstance(a, str) and isinstance(b, str) and a == b) for a, b in rules)
    return same_rules and one.dropout == other.dropout and one.dtype == other.dtype
