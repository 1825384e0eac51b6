"""What has to be done for a request, and in what pieces.

Everything here that fixes the order of a sum (slabs, partial sums, segments, methods, pieces of the weights) follows
from the shapes alone. The number of workers matters only in `scheduling`, which is why the bits never depend on it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from . import rules
from .expression import Expression, walk
from .layout import Layout, round_up
from .records import Action, Layer, Method, Operation
from .rule_compiler import compile_rule, most_columns_across
from .tiles import MOST_VECTORS

SLAB_VALUES = 1 << 21  # bounds the inputs that are converted at once
SLAB_WORK = 1 << 29
SLAB_ROWS = 1 << 14
SHARED_BYTES = 16 << 20
BLOCK_BYTES, BLOCK_ROWS = 8 << 20, 144
LARGE_WEIGHTS_BYTES = 512 << 10
PIECE_BYTES, LARGEST_PIECE_BYTES = 16 << 10, 256 << 10
PIECE_COLUMNS = 2048
ROWS_PER_PARTIAL, MOST_PARTIALS = 64, 16
SEGMENT_WORK, SEGMENT_INPUTS, INPUTS_PER_ROW = 25_000, 64, 3
DOTS_BATCH = 12
SKIPPING_VECTORS = 6
AHEAD_BYTES = 192 << 10
LARGE_BLOCK_ROWS = 288
ONE_ROW_WORK = 30_000
IN_PLACE_OUTPUTS = 256
ACROSS_ROWS = 8

Rule = str | Expression
_PROJECTION = rules.P * rules.Y  # as a loss with one-hot targets, its residuals are a row of the Jacobian
_PREDICTS = ("row", "predict", "forward")


class Network:
    def __init__(
        self, sizes: Sequence[int], dtype: np.dtype, activations: Sequence[Rule], loss: Rule, dropout: Sequence[float]
    ) -> None:
        self.activations, self.loss, self.dropout = activations, loss, (*dropout, 0.0)
        self.names = [rule if isinstance(rule, str) else "" for rule in activations]
        self.layout = layout = Layout(sizes, dtype, [name == "relu" for name in self.names[:-1]])
        self._weight_vectors = sum(layer.stored_rows * layer.stride for layer in layout.layers) // layout.lanes
        nodes = [len(walk(rules.activation(rule))) for rule in activations]
        by_rules = sum(6 * count * layer.a_stride for count, layer in zip(nodes, layout.layers, strict=True))
        self.row_work = self._weight_vectors + (by_rules + 4 * sizes[0]) // layout.lanes + 20
        self.is_small = self.row_work < ONE_ROW_WORK

    def work(self, goal: str, rows: int) -> int:
        """Roughly, in vector multiply-adds: the passes over the rows, and the traffic over the weights."""
        if goal == "jacobian":
            return self.row_work * rows * (1 + self.layout.sizes[-1])
        if goal in ("train", "gradient", "residuals"):
            return self.row_work * rows * 3 + self._weight_vectors * 16
        return self.row_work * rows + self._weight_vectors * 4


class Request(NamedTuple):
    goal: str  # "row", "predict", "logits", "forward", "residuals", "jacobian", "loss", "gradient", "train" or "step"
    batch_size: int
    workers: int
    is_sparse: bool = False
    is_plain: bool = False  # X has the network's dtype and units, and its rows are contiguous and taken in order
    optimizer: str = ""
    is_regularised: bool = False


# An operation, after the number of the layer along whose inputs it can be cut, or None if it needs whole rows.
Cuttable = tuple[int | None, Operation]


def _power_of_two(most: int) -> int:
    return 1 << max(1, most).bit_length() - 1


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
        self._choose_sizes()
        first = self.layers[0]
        is_worth_it = first.outputs <= IN_PLACE_OUTPUTS
        self.reads_in_place = request.is_plain and is_worth_it and self.is_private and not self.goes_back
        if self.reads_in_place:  # this block of X and the next have to fit the cache
            self.block = min(self.block, round_up(1 + AHEAD_BYTES // (first.inputs * self.itemsize), 24))

    def _choose_sizes(self) -> None:
        layout, request = self.layout, self.request
        row_bytes, weight_bytes = self.row_size * self.itemsize, layout.vector_size * self.itemsize
        converted = layout.sizes[-1] + (0 if request.is_sparse else layout.sizes[0])
        row_work = self.network.work(request.goal, 1) - self.network.work(request.goal, 0)
        most = max(1, min(SLAB_ROWS, SLAB_VALUES // converted, SLAB_WORK // row_work))
        # Each partial sum of the gradient should be far cheaper to write and add than the rows that it sums.
        rows_per_partial = max(ROWS_PER_PARTIAL, weight_bytes // row_bytes)
        partials = min(MOST_PARTIALS, min(request.batch_size, most) // rows_per_partial, SHARED_BYTES // weight_bytes)
        self.partials = _power_of_two(partials) if partials > 1 and self.has_gradient else 0
        self.segments = [self._segments(index) for index in range(self.last + 1)]
        self.is_private = bool(self.partials) or not (self.has_gradient or any(len(s) > 1 for s in self.segments))
        self._segment_sums = []  # where each layer's later segments put their shares of z
        for layer, segments in zip(self.layers, self.segments, strict=True):
            self._segment_sums.append([self.row_size + i * layer.a_stride for i in range(len(segments) - 1)])
            self.row_size += (len(segments) - 1) * layer.a_stride
        most = most if self.is_private else max(1, min(most, SHARED_BYTES // (self.row_size * self.itemsize)))
        slabs = -(-request.batch_size // most)
        self.slab = -(-request.batch_size // slabs)
        if self.has_gradient and not self.partials and (slabs > 1 or request.goal != "train"):
            self.partials = 1
        block = BLOCK_ROWS if weight_bytes < LARGE_WEIGHTS_BYTES else LARGE_BLOCK_ROWS
        block = max(1, min(block, self.slab, BLOCK_BYTES // row_bytes))
        share = -(-self.slab // self.partials) if self.partials > 1 else 0
        self.block = -(-share // -(-share // block)) if share else block  # a share's blocks are alike, with no sliver

    def _segments(self, index: int) -> list[tuple[int, int]]:
        """Ranges of a layer's inputs, for workers to share in place of its rows: then no weight leaves its core."""
        layer, request, rows = self.layers[index], self.request, self.request.batch_size
        work = layer.stored_rows * layer.stride // self.layout.lanes * (3 * rows + 16 if self.goes_back else rows + 4)
        count = _power_of_two(
            min(MOST_PARTIALS, work // SEGMENT_WORK, layer.inputs // max(SEGMENT_INPUTS, INPUTS_PER_ROW * rows))
        )
        is_one_row = request.goal == "row" or (rows == 1 and self.network.is_small and not self.has_gradient)
        if self.partials or layer.is_flipped or is_one_row or (request.is_sparse and not index):
            count = 1
        return list(pairwise(min(layer.inputs, round_up(layer.inputs * i // count, 16)) for i in range(count + 1)))

    def _rule(self, make: Callable[..., rules.Rule], *settings: object) -> int:
        return compile_rule(self.itemsize, make, *settings)

    def _method(self, is_transposed: bool, has_few_columns: bool = False) -> Method:
        if is_transposed:
            return Method.DOTS if has_few_columns or self.request.batch_size <= DOTS_BATCH else Method.PACKED
        return Method.ONE_ROW if self.request.batch_size == 1 else Method.TILES

    def _rule_method(self, index: int) -> Method:
        is_cheap = self.network.names[index] == "identity"
        is_narrow = self.layers[index].outputs * (1 + is_cheap) <= most_columns_across(self.itemsize)
        return Method.ACROSS_ROWS if is_narrow and self.request.batch_size >= ACROSS_ROWS else Method.TILES

    def _score(self, loss: Rule) -> Cuttable:
        rule = self._rule(rules.score, self.network.activations[self.last], loss)
        return None, Operation(Action.SCORE, self.last, method=self._rule_method(self.last), rule=rule)

    def _apply(self, index: int, rule: int, matrix: int, other: int, scalar: float = 0.0) -> Operation:
        layer = self.layers[index]
        where = {"matrix": matrix, "other": other, "stride": layer.a_stride, "method": self._rule_method(index)}
        return Operation(Action.APPLY, index, 0, layer.outputs, rule=rule, scalar=scalar, **where)

    def _dropout(self, index: int) -> float:
        return self.network.dropout[index] if self.request.goal == "train" else 0.0

    def forward_pass(self) -> Iterator[Cuttable]:
        for index, layer in enumerate(self.layers):
            activation, name = self.network.activations[index], self.network.names[index]
            if index == self.last and self.request.goal not in _PREDICTS:
                name = "identity"  # losses start from the logits
            # A floor would hide the -inf that gives bad input away, and comes too early for a share of the sum.
            has_floor = name == "relu" and not self._segment_sums[index] and not (self.reads_in_place and not index)
            method, floor = self._method(bool(layer.is_flipped), True), 0.0 if has_floor else -math.inf
            follows_relu = index and self.network.names[index - 1] == "relu"
            if method == Method.ONE_ROW and follows_relu and layer.stride >= SKIPPING_VECTORS * self.layout.lanes:
                method = Method.SKIPPING
            yield index, Operation(Action.FORWARD, index, 0, layer.inputs, method=method, matrix=layer.a, scalar=floor)
            above = index + 1 if index < self.last else None
            for share in self._segment_sums[index]:
                yield above, self._apply(index, self._rule(rules.add), layer.a, share)
            if name != "relu" and self.goes_back and index < self.last:
                yield above, self._apply(index, self._rule(rules.activate_with_slope, activation), layer.a, layer.saved)
            elif name != "identity" and not has_floor:
                yield above, self._apply(index, self._rule(rules.activate, activation), layer.a, layer.a)
            if self._dropout(index):
                yield above, Operation(Action.DROP_OUT, index, 0, layer.outputs, scalar=self._dropout(index))

    def _backward_pass(self, lowest: int) -> Iterator[Cuttable]:
        for index in range(self.last, lowest - 1, -1):
            layer = self.layers[index]
            yield index, Operation(Action.BACKWARD, index, 0, layer.inputs, method=self._method(not layer.is_flipped))
            if index:
                rule = self._rule(rules.apply_slope, self.network.names[index - 1] == "relu")
                gain = 1 / (1 - self._dropout(index - 1))
                yield index, self._apply(index - 1, rule, layer.below_delta, layer.below_saved, gain)

    def in_segment(self, operation: Operation, index: int, segment: int) -> Operation:
        left, right = self.segments[index][segment]
        if operation.action == Action.FORWARD and segment:
            operation = operation._replace(matrix=self._segment_sums[index][segment - 1])
        return operation._replace(left=left, right=right)

    def _emit(self, index: int, matrix: int, slot: int) -> Cuttable:
        layer = self.layers[index]
        where = {"matrix": matrix, "stride": layer.a_stride, "slot": slot}
        return None, Operation(Action.EMIT, index, 0, layer.outputs, scalar=matrix == self.layers[-1].a, **where)

    def per_sample(self) -> Iterator[Cuttable]:
        goal, last, first = self.request.goal, self.last, self.layers[0]
        if goal == "step":
            return
        if not self.request.is_sparse and not self.reads_in_place:
            yield 0, Operation(Action.GATHER, 0, 0, first.inputs)
        yield from self.forward_pass()
        if goal in ("predict", "logits"):
            yield self._emit(last, self.layers[last].a, 0)
        elif goal == "forward":
            yield from (self._emit(i, layer.a, i) for i, layer in enumerate(self.layers))
        elif goal == "jacobian":
            for unit in range(self.layers[last].outputs):
                yield None, Operation(Action.UNIT_TARGETS, last, unit)
                yield self._score(_PROJECTION)
                yield from self._backward_pass(0)
                columns = unit * first.inputs, (unit + 1) * first.inputs
                yield None, Operation(Action.EMIT, 0, *columns, matrix=first.below_delta, stride=first.below_stride)
        else:
            yield None, Operation(Action.TARGETS, last)
            yield self._score(self.network.loss)
            yield from self._backward_pass(1) if self.goes_back else ()
            if goal == "residuals":
                yield from (self._emit(i, layer.delta, i) for i, layer in enumerate(self.layers))

    def pieces(self) -> Iterator[Operation]:
        """Pieces of the parameters whose gradient stays in cache until its step. A layer's biases come last."""
        for index, layer in enumerate(self.layers if self.has_gradient else ()):
            rows, columns = layer.stored_rows, layer.inputs if layer.is_flipped else layer.outputs
            width, height = self._piece_shape(layer, is_sparse=self.request.is_sparse and not index)
            for first, last in [(0, rows)] if layer.is_flipped else self.segments[index]:
                for left in range(0, columns, width):
                    for top in range(first, last, height):
                        piece = self._piece(index, left, min(left + width, columns), top, min(top + height, last))
                        yield piece._replace(slot=not (index or left or layer.is_flipped))
            yield self._piece(index, 0, layer.outputs, rows, rows + 1)._replace(method=Method.ONE_ROW)

    def _piece(self, index: int, left: int, right: int, top: int, bottom: int) -> Operation:
        return Operation(
            Action.GRADIENT, index, left, right, top, bottom, stride=round_up(right - left, self.layout.lanes)
        )

    def _piece_shape(self, layer: Layer, *, is_sparse: bool) -> tuple[int, int]:
        # A sparse piece has to look at every non-zero of the batch, so there should be few.
        size = (
            LARGEST_PIECE_BYTES
            if is_sparse or self.slab == 1
            else min(PIECE_BYTES * max(1, self.slab // 64), LARGEST_PIECE_BYTES)
        )
        if layer.is_flipped:
            return round_up(
                size // self.itemsize // layer.stored_rows, MOST_VECTORS * self.layout.lanes
            ), layer.stored_rows
        width = min(layer.outputs, PIECE_COLUMNS)
        return width, round_up(size // self.itemsize // self.layout.stride(width), 24)

    def finish(self, piece: Operation, slot: int) -> Iterator[Operation]:
        """What is done to a piece once the samples have been through."""
        request = self.request
        is_regularised = request.is_regularised and piece.top < self.layers[piece.layer].stored_rows
        is_outer = request.batch_size == 1 and request.goal == "train" and not (request.is_sparse and not piece.layer)
        if request.optimizer == "sgd" and not (is_regularised or self.partials or is_outer):
            yield piece._replace(action=Action.DESCEND)
            return
        if self.partials > 1:
            yield piece._replace(action=Action.ADD_PARTIALS, rule=self._rule(rules.add))
        elif request.goal != "step" and not is_outer:
            yield piece
        if request.optimizer:
            action = Action.OUTER_STEP if is_outer else Action.STEP
            rule = self._rule(rules.step, request.optimizer, is_regularised, is_outer)
            yield piece._replace(action=action, rule=rule, slot=slot if is_regularised else 0)
