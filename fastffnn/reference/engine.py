"""Feeds `backprop` with batches, a bounded piece at a time."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from ..architecture import Architecture
from ..engine import Descent, Engine, Epochs, Losses, Samples
from ..form import Scaling
from ..rows import Index, Rows, slices
from . import backprop, randomness
from .backprop import Arrays
from .functions import ACTIVATIONS, lookup, loss_and_residuals, through_output

_quiet = np.errstate(all="ignore")  # overflow shows in the loss, as it does in the kernels


class ReferenceEngine(Engine):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture, np.zeros((3, architecture.parameter_count), architecture.dtype))
        self._activations = [lookup(rule, ACTIVATIONS, "z") for rule in architecture.activations]
        self._no_masks = [1] * len(self._activations)
        self._is_weight = np.zeros(architecture.parameter_count, bool)
        for W in self.layers_of(self._is_weight)[0]:
            W[...] = True

    def layers_of(self, vector: np.ndarray) -> tuple[Arrays, Arrays]:
        weights, biases = [], []
        for inputs, outputs in pairwise(self.architecture.sizes):
            W, b, vector = np.split(vector, [inputs * outputs, (inputs + 1) * outputs])
            weights.append(W.reshape(outputs, inputs))
            biases.append(b)
        return weights, biases

    def _pieces(self, X: Rows, count: int) -> Iterator[slice]:
        sizes = self.architecture.sizes
        return slices(count, sum(sizes[1:] if X.is_sparse and not self.form.input_scaling else sizes))

    def _read(self, rows: Rows, index: Index, scaling: Scaling | None) -> Any:
        dtype = self.architecture.dtype
        values = scaling.apply(rows.dense(index)).astype(dtype) if scaling else rows.take(index, dtype)
        is_dense = isinstance(values, np.ndarray)
        if not np.isfinite(values if is_dense else values.data).all():
            rows.check_finite(dtype, scaling)
        return np.ascontiguousarray(values) if is_dense else values

    def _forward(self, X: Rows, index: Index, masks: list[Any]) -> tuple[Arrays, Arrays]:
        inputs = self._read(X, index, self.form.input_scaling)
        return backprop.forward(self.weights, self.biases, self._activations, inputs, masks)

    def _backward(self, samples: Samples, index: Index, masks: list[Any], cap: float) -> tuple[float, Arrays, Arrays]:
        """The sum of the losses, each layer's a, and each layer's δ."""
        zs, activities = self._forward(samples.X, index, masks)
        if isinstance(samples.y, Rows):
            y = self._read(samples.y, index, self.form.target_scaling)
            y = y if isinstance(y, np.ndarray) else y.toarray()
        else:
            y = (samples.y[index, None] == np.arange(zs[-1].shape[1])).astype(zs[-1].dtype)
        losses, last = loss_and_residuals(self.architecture.loss, self._activations[-1], zs[-1], y, cap)
        if samples.is_weighted:
            weights = samples.weights_of(index)[:, None].astype(y.dtype)
            losses, last = losses * weights, last * weights
        residuals = backprop.backward(self.weights, self._activations, zs, last, masks)
        return float(losses.sum(dtype=np.float64)), activities, residuals

    def _per_row(self, X: Rows, compute: Callable[[Index], Arrays], subset: np.ndarray | None = None) -> Arrays:
        count = X.count if subset is None else len(subset)
        results = [np.empty((count, *empty.shape[1:]), empty.dtype) for empty in compute(slice(0, 0))]
        for piece in self._pieces(X, count):
            for result, values in zip(results, compute(piece if subset is None else subset[piece]), strict=True):
                result[piece] = values
        return results

    def _in_user_units(self, outputs: np.ndarray) -> np.ndarray:
        return self.form.target_scaling.undo(outputs) if self.form.target_scaling else outputs

    @_quiet
    def predict(
        self, X: Rows, threads: int | None = None, *, logits: bool = False, subset: np.ndarray | None = None
    ) -> np.ndarray:
        def compute(piece: Index) -> Arrays:
            zs, activities = self._forward(X, piece, self._no_masks)
            return [self._in_user_units(zs[-1] if logits else activities[-1])]

        return self._per_row(X, compute, subset)[0]

    @_quiet
    def forward(self, X: Rows) -> Arrays:
        *hidden, outputs = self._per_row(X, lambda piece: self._forward(X, piece, self._no_masks)[1][1:])
        return [*hidden, self._in_user_units(outputs)]

    @_quiet
    def residuals(self, samples: Samples) -> Arrays:
        return self._per_row(samples.X, lambda piece: self._backward(samples, piece, self._no_masks, math.inf)[2])

    @_quiet
    def jacobian(self, X: Rows) -> np.ndarray:
        def compute(piece: Index) -> Arrays:
            zs, by_output = self._forward(X, piece, self._no_masks)[0], []
            for unit in np.eye(self.architecture.sizes[-1], dtype=self.architecture.dtype):
                last = through_output(self._activations[-1], zs[-1], unit)
                first = backprop.backward(self.weights, self._activations, zs, last, self._no_masks)[0]
                by_output.append(first @ self.weights[0])
            return [np.stack(by_output, axis=1)]

        return self._per_row(X, compute)[0]

    @_quiet
    def loss(self, samples: Samples, subset: np.ndarray | None = None, threads: int | None = None) -> float:
        rows = np.arange(samples.X.count) if subset is None else subset
        pieces = self._pieces(samples.X, len(rows))
        return sum(self._backward(samples, rows[piece], self._no_masks, math.inf)[0] for piece in pieces)

    @_quiet
    def gradient(
        self,
        samples: Samples,
        subset: np.ndarray | None = None,
        threads: int | None = None,
        loss_cap: float = math.inf,
    ) -> tuple[float, np.ndarray]:
        rows = np.arange(samples.X.count) if subset is None else subset
        return self._sums(samples, rows, lambda positions: self._no_masks, loss_cap)

    def _sums(
        self, samples: Samples, rows: np.ndarray, masks: Callable[[slice], list[Any]], cap: float
    ) -> tuple[float, np.ndarray]:
        total, gradient = 0.0, np.zeros_like(self.state[0])
        weight_sums, bias_sums = self.layers_of(gradient)
        for piece in self._pieces(samples.X, len(rows)):
            loss, activities, residuals = self._backward(samples, rows[piece], masks(piece), cap)
            for_weights, for_biases = backprop.gradients(activities, residuals)
            for sums, more in zip(weight_sums + bias_sums, for_weights + for_biases, strict=True):
                sums += more
            total += loss
        return total, gradient

    def _masks(self, key: int, epoch: int, start: int) -> Callable[[slice], list[Any]]:
        """Dropout's factors for a piece of the batch that begins at `start`."""

        def for_piece(piece: slice) -> list[Any]:
            masks: list[Any] = list(self._no_masks)
            for layer, rate in enumerate(self.architecture.dropout):
                if rate:
                    positions, width = start + np.arange(piece.start, piece.stop), self.architecture.sizes[layer + 1]
                    kept = randomness.kept_units(key, epoch, layer, positions, width, rate)
                    masks[layer] = kept * self.architecture.dtype.type(1 / (1 - rate))
            return masks

        return for_piece

    @_quiet
    def step(self, gradient: np.ndarray, descent: Descent, rate: float) -> float:
        theta, m, v = self.state
        only_weights = theta * self._is_weight
        self.steps += 1
        theta -= rate * descent.weight_decay * only_weights
        backprop.update(theta, m, v, gradient + descent.l2 * only_weights, rate, self.steps, descent)
        return descent.l2 / 2 * float(np.square(only_weights, dtype=np.float64).sum())

    def shuffled(self, rows: np.ndarray | int, key: int, first: int, epochs: int) -> np.ndarray:
        rows = np.arange(rows) if isinstance(rows, int) else rows
        return np.array([randomness.shuffled(rows, key, epoch) for epoch in range(first, first + epochs)])

    @_quiet
    def train(
        self,
        samples: Samples,
        epochs: Epochs,
        descent: Descent,
        threads: int | None = None,
        report: Callable[[float], None] | None = None,
    ) -> Losses:
        data, penalty, batch_losses = np.zeros(len(epochs.orders)), np.zeros(len(epochs.orders)), []
        for epoch, (order, rate) in enumerate(zip(epochs.orders, epochs.learning_rates.tolist(), strict=True)):
            for batch, start in enumerate(range(0, len(order), epochs.batch_size)):
                rows = order[start : start + epochs.batch_size]
                masks = self._masks(epochs.key, epochs.first + epoch, start)
                loss, gradient = self._sums(samples, rows, masks, descent.loss_cap)
                divisor = len(rows) if epochs.divisors is None else float(epochs.divisors[epoch, batch])
                l2_term = self.step(
                    gradient / divisor, descent._replace(l2=descent.l2 + descent.batch_l2 / divisor), rate
                )
                batch_losses.append(loss / divisor)
                data[epoch] += loss / divisor * len(rows) / len(order)
                penalty[epoch] += l2_term * len(rows) / len(order)
                if report:
                    report(epoch + start / len(order))
        return Losses(data, penalty, batch_losses[0], float(np.max(batch_losses)))
