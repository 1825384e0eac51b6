"""What has to be done for a request, and in what pieces.

Everything here fixes the order of some sum (slabs, partial sums, methods, pieces of the weights), so it follows from
the shapes alone. The number of workers matters only in `scheduling`, which is why the bits never depend on it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from . import rules
from .expression import Expression, walk
from .layout import Layout, round_up
from .records import Action, Layer, Method, Operation
from .rule_compiler import compile_rule
from .tiles import MOST_VECTORS

SLAB_VALUES = 1 << 20  # bounds the inputs that are converted at once
SLAB_WORK = 1 << 29
SLAB_ROWS = 1 << 14
SHARED_BYTES = 16 << 20
BLOCK_BYTES, BLOCK_ROWS = 4 << 20, 96
LARGE_WEIGHTS_BYTES = 512 << 10
PIECE_BYTES, LARGEST_PIECE_BYTES = 16 << 10, 256 << 10
ROWS_PER_PARTIAL, MOST_PARTIALS = 64, 16
SPLIT_WORK = 20_000
SPLIT_RATIO = 2.0
DOTS_BATCH = 12

Rule = str | Expression


class Network:
    def __init__(
        self, sizes: Sequence[int], dtype: np.dtype, activations: Sequence[Rule], loss: Rule, dropout: Sequence[float]
    ) -> None:
        self.activations, self.loss = activations, loss
        self.names = [rule if isinstance(rule, str) else "" for rule in activations]
        self.layout = layout = Layout(sizes, dtype, [name == "relu" for name in self.names[:-1]], dropout)
        self._weight_vectors = sum(layer.stored_rows * layer.stride for layer in layout.layers) // layout.lanes
        nodes = [len(walk(rules.activation(rule))) for rule in activations]
        by_rules = sum(6 * count * layer.a_stride for count, layer in zip(nodes, layout.layers, strict=True))
        self.row_work = self._weight_vectors + (by_rules + 4 * sizes[0]) // layout.lanes + 20

    def work(self, goal: str, rows: int) -> int:
        """Roughly, in vector multiply-adds: the passes over the rows, and the traffic over the weights."""
        if goal == "jacobian":
            return self.row_work * rows * (1 + self.layout.sizes[-1])
        if goal in ("train", "gradient", "residuals"):
            return self.row_work * rows * 3 + self._weight_vectors * 16
        return self.row_work * rows + self._weight_vectors * 4


class Request(NamedTuple):
    goal: str  # "predict", "logits", "forward", "residuals", "jacobian", "loss", "gradient", "train" or "step"
    batch_size: int
    workers: int
    is_sparse: bool = False
    optimizer: str = ""
    is_regularised: bool = False


class Planner:
    def __init__(self, network: Network, request: Request) -> None:
        self.network, self.request, self.layout = network, request, network.layout
        goal, self.itemsize = request.goal, network.layout.dtype.itemsize
        self.layers, forward, backward = self.layout.in_scratch(
            holds_inputs=not request.is_sparse, holds_input_residuals=goal == "jacobian"
        )
        self.last = len(self.layers) - 1
        self.has_gradient = goal in ("gradient", "train", "step")
        self.goes_back = self.has_gradient or goal in ("residuals", "jacobian")
        self.row_size = backward if self.goes_back or goal == "loss" else forward
        self.panel_width = MOST_VECTORS * self.layout.lanes
        self._choose_sizes()

    def _choose_sizes(self) -> None:
        layout, request = self.layout, self.request
        row_bytes, weight_bytes = self.row_size * self.itemsize, layout.vector_size * self.itemsize
        converted = layout.sizes[-1] + (0 if request.is_sparse else layout.sizes[0])
        row_work = self.network.work(request.goal, 1) - self.network.work(request.goal, 0)
        most = min(SLAB_ROWS, SLAB_VALUES // converted, SLAB_WORK // row_work)
        # Each partial sum of the gradient should be far cheaper to write and add than the rows that it sums.
        rows_per_partial = max(ROWS_PER_PARTIAL, weight_bytes // row_bytes)
        partials = min(MOST_PARTIALS, min(request.batch_size, most) // rows_per_partial, SHARED_BYTES // weight_bytes)
        self.partials = 1 << partials.bit_length() - 1 if partials > 1 and self.has_gradient else 0
        self.is_private = bool(self.partials) or not (self.has_gradient or any(map(self.splits, self.layers)))
        most = max(1, most if self.is_private else min(most, SHARED_BYTES // row_bytes))
        slabs = -(-request.batch_size // most)
        self.slab = -(-request.batch_size // slabs)
        if self.has_gradient and not self.partials and (slabs > 1 or request.goal != "train"):
            self.partials = 1
        self.block = BLOCK_ROWS if weight_bytes < LARGE_WEIGHTS_BYTES else 4 * BLOCK_ROWS
        self.block = max(1, min(self.block, self.slab, BLOCK_BYTES // row_bytes))

    def splits(self, layer: Layer) -> bool:
        """Whether workers share out the layer's columns, not its rows, which keeps each weight on one core."""
        rows = self.request.batch_size
        is_large = layer.stored_rows * layer.stride // self.layout.lanes * max(rows, 8) > SPLIT_WORK
        return is_large and not layer.is_flipped and layer.outputs >= max(SPLIT_RATIO * rows, 2 * self.panel_width)

    def _rule(self, make: Callable[..., rules.Rule], *settings: object) -> int:
        return compile_rule(self.itemsize, make, *settings)

    def _method(self, is_transposed: bool, has_few_columns: bool = False) -> Method:
        if is_transposed:
            return Method.DOTS if has_few_columns or self.request.batch_size <= DOTS_BATCH else Method.PACKED
        return Method.ONE_ROW if self.request.batch_size == 1 else Method.TILES

    def forward(self, index: int) -> Operation:
        layer, activation, name, rule = (
            self.layers[index],
            self.network.activations[index],
            self.network.names[index],
            0,
        )
        if index == self.last and self.request.goal not in ("predict", "forward"):
            name = "identity"  # losses start from the logits
        if name != "relu" and self.goes_back and index < self.last:
            rule = self._rule(rules.activate_with_slope, activation)
        elif name not in ("relu", "identity"):
            rule = self._rule(rules.activate, activation)
        method, floor = self._method(bool(layer.is_flipped), True), 0.0 if name == "relu" else -math.inf
        return Operation(Action.FORWARD, index, 0, layer.outputs, method=method, rule=rule, floor=floor)

    def _backward(self, index: int) -> Operation:
        layer = self.layers[index]
        rule = self._rule(rules.apply_slope, self.network.names[index - 1] == "relu") if index else 0
        return Operation(Action.BACKWARD, index, 0, layer.inputs, method=self._method(not layer.is_flipped), rule=rule)

    def _emit(self, index: int, offset: int, slot: int) -> Operation:
        layer = self.layers[index]
        return Operation(Action.EMIT, index, 0, layer.outputs, offset, layer.a_stride, slot=slot)

    def per_sample(self) -> Iterator[Operation]:
        goal, last, first = self.request.goal, self.last, self.layers[0]
        output = self.network.activations[last]
        if goal == "step":
            return
        if not self.request.is_sparse:
            yield Operation(Action.GATHER)
        yield from map(self.forward, range(last + 1))
        if goal in ("predict", "logits"):
            yield self._emit(last, self.layers[last].a, 0)
        elif goal == "forward":
            yield from (self._emit(i, layer.a, i) for i, layer in enumerate(self.layers))
        elif goal == "jacobian":
            for unit in range(self.layers[last].outputs):
                yield Operation(Action.UNIT_TARGETS, last, unit)
                yield Operation(Action.SCORE, last, rule=self._rule(rules.score, output, _PROJECTION))
                yield from map(self._backward, range(last, -1, -1))
                columns = unit * first.inputs, (unit + 1) * first.inputs
                yield Operation(Action.EMIT, 0, *columns, first.below_delta, first.below_stride)
        else:
            yield Operation(Action.TARGETS, last)
            yield Operation(Action.SCORE, last, rule=self._rule(rules.score, output, self.network.loss))
            yield from map(self._backward, range(last, 0, -1) if self.goes_back else ())
            if goal == "residuals":
                yield from (self._emit(i, layer.delta, i) for i, layer in enumerate(self.layers))

    def pieces(self) -> Iterator[Operation]:
        """Pieces of the parameters whose gradient stays in cache until its step. A layer's biases come last."""
        for index, layer in enumerate(self.layers if self.has_gradient else ()):
            is_sparse, rows = self.request.is_sparse and index == 0, layer.stored_rows
            columns = layer.inputs if layer.is_flipped else layer.outputs
            # A sparse piece has to look at every non-zero of the batch, so there should be few.
            size = LARGEST_PIECE_BYTES if is_sparse else min(PIECE_BYTES * max(1, self.slab // 64), LARGEST_PIECE_BYTES)
            size //= self.itemsize
            if layer.is_flipped:
                width, height = round_up(size // rows, self.panel_width), rows
            else:
                width = self.panel_width if self.splits(layer) and not is_sparse else min(columns, 1024)
                height = round_up(size // self.layout.stride(width), 24)
            for left in range(0, columns, width):
                for top in range(0, rows, height):
                    yield Operation(
                        Action.GRADIENT, index, left, min(left + width, columns), top, min(top + height, rows)
                    )
            yield Operation(Action.GRADIENT, index, 0, layer.outputs, rows, rows + 1, Method.ONE_ROW)

    def finish(self, piece: Operation, slot: int) -> Iterator[Operation]:
        """What is done to a piece once the samples have been through."""
        request, is_bias = self.request, piece.top == self.layers[piece.layer].stored_rows
        if self.partials > 1:
            yield piece._replace(action=Action.ADD_PARTIALS, rule=self._rule(rules.add))
        elif request.goal != "step":
            yield piece
        if request.optimizer:
            is_regularised = request.is_regularised and not is_bias
            rule = self._rule(rules.step, request.optimizer, is_regularised)
            yield piece._replace(action=Action.STEP, rule=rule, slot=slot if is_regularised else 0)


_PROJECTION = rules.P * rules.Y  # as a loss with one-hot targets, its residuals are a row of the Jacobian
