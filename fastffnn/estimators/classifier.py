"""The classifier: labels on the way in, labels and probabilities on the way out."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import unique_labels

from .. import dataset
from ..architecture import Function
from ..rows import Rows, is_sparse
from ..targets import Targets, weight_of_classes
from .labels import class_positions, find_classes, label_indices, label_matrix, same_classes
from .networks import Binding
from .settings import ParameterTypeError, Settings
from .training import BaseMLP, Call, has_stochastic_solver

_predict_classes = partial(dataset.predict_classes, threads=None)


class MLPClassifier(ClassifierMixin, BaseMLP):
    """A replacement for `sklearn.neural_network.MLPClassifier`, with its parameters, methods and attributes.

    Only what goes beyond it is listed here.

    Parameters
    ----------
    activation
        "identity", "logistic", "tanh", "relu", any other activation of `Network`, or an element-wise NumPy function;
        or a list with one for each hidden layer.
    dropout
        One rate for all hidden layers, or a list. It applies in training only, and not with "lbfgs".
    class_weight
        "balanced", or a mapping from label to weight. It multiplies `sample_weight`.

    Attributes
    ----------
    network_
        The fitted `Network`, for `save`, `to_onnx` and `as_numba`.
    """

    loss = _fixed_loss = "log_loss"
    class_weight: Any
    _sparse_type: Any = None  # multi-label predictions are sparse if the targets were

    def __init__(
        self,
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
        class_weight: str | Mapping[Any, float] | None = None,
    ) -> None:
        self._keep(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @available_if(has_stochastic_solver)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one epoch. The first call needs all the `classes`: for multi-label `y`, its column numbers."""
        return self._partial_fit(X, y, sample_weight, classes)

    def predict(self, X: Any) -> Any:
        """The most probable label of each row, or a 0/1 matrix for multi-label targets."""
        binding = self._serving()
        classes, outputs = binding.engine.form.classes, binding.outputs
        if outputs > 1 and binding.engine.architecture.output_name == "sigmoid":
            chosen = (self.predict_proba(X) > 0.5).astype(int)
            return chosen if self._sparse_type is None else self._sparse_type(chosen)
        if classes is None:  # the model has seen only one
            return self.classes_.repeat(len(self._outputs(binding, X)))
        row = self._one_row(binding, X)
        if row is None:
            return self._through(binding, X, _predict_classes)
        index = row.argmax() if outputs > 1 else int(row.item() > 0.5)
        return classes[index : index + 1].copy()

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class, in the order of `classes_`."""
        binding = self._serving()
        row = self._one_row(binding, X)
        if binding.outputs > 1:
            return self._outputs(binding, X) if row is None else row
        if row is None:
            positive = self._outputs(binding, X)
            return np.concatenate([1 - positive, positive], axis=1)
        pair, p = np.empty((1, 2), row.dtype), row.item()
        pair[0, 0], pair[0, 1] = 1 - p, p
        return pair

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        probabilities = self.predict_proba(X)
        return np.log(probabilities, out=probabilities)

    def _learn_targets(self, y: Any, call: Call, settings: Settings, is_new: bool) -> None:
        if is_new:
            if call.is_partial and call.classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit: all the labels to come")
            self.classes_ = unique_labels(call.classes) if call.is_partial and y.ndim == 1 else find_classes(y)
            is_multiclass = y.ndim == 1 and len(self.classes_) > 2
            self.n_outputs_ = len(self.classes_) if is_multiclass or y.ndim == 2 else 1
            self.out_activation_ = "softmax" if is_multiclass else "logistic"
            self._sparse_type = type(y) if is_sparse(y) else None
        elif not call.is_partial and not np.array_equal(found := find_classes(y), self.classes_):
            raise ValueError(  # callers match these words
                "warm_start can only be used where `y` has the same classes as in the previous call to fit. "
                f"Previously got {self.classes_}, `y` has {found}"
            )
        if call.classes is not None and not same_classes(self.classes_, call.classes):
            raise ValueError(f"classes must be those of the model, {self.classes_}, got {call.classes}")

    def _encode(self, y: Any, binding: Binding) -> Targets:
        outputs = binding.outputs
        if outputs > 1 and self.out_activation_ == "logistic":
            return Rows("y", label_matrix(y, self.classes_))
        if y.ndim != 1:
            raise ValueError(f"y must have one label per row, as the model's first had, got shape {y.shape}")
        positions = class_positions(y, self.classes_)
        return positions if outputs > 1 else Rows("y", positions.astype(binding.dtype)[:, None])

    def _class_factors(self, targets: Targets, call: Call) -> np.ndarray | None:
        class_weight = self.class_weight
        if class_weight is None:
            return None
        if isinstance(targets, Rows) and targets.width > 1:
            raise ValueError("class_weight needs one label per row, got multi-label y; use sample_weight")
        if call.is_partial and isinstance(class_weight, str) and class_weight == "balanced":
            raise ValueError('class_weight="balanced" needs all the rows at once; give partial_fit a mapping instead')
        counts = np.bincount(label_indices(targets), minlength=len(self.classes_))
        try:
            return weight_of_classes(class_weight, self.classes_, counts)
        except TypeError as error:
            raise ParameterTypeError(str(error)) from None
