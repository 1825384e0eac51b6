"""Back-propagation as a list of operations: what is done to each sample, and then to each piece of the parameters."""

import math
from collections.abc import Callable, Iterator

from . import rules
from .cuts import Cuts, Rule
from .layout import round_up
from .records import Action, Method, Operation
from .rule_compiler import compile_rule, most_columns_across

_DOTS_ROWS = 12  # up to here, summing a dot product's lanes is cheaper than turning the weights round
_ACROSS_ROWS = 8  # fewer rows would leave most lanes idle either way
_SKIPPING_VECTORS = 6  # of weights per input, to pay for finding the zeros
_PROJECTION = rules.P * rules.Y  # as a loss with one-hot targets, its residuals are a row of the Jacobian
_PREDICTS = ("row", "predict", "forward")

# An operation, after the number of the layer along whose inputs it can be cut, or None if it needs whole rows.
Cuttable = tuple[int | None, Operation]


class Planner:
    def __init__(self, cuts: Cuts) -> None:
        self._cuts, self._network, self._request = cuts, cuts.network, cuts.request
        self._layers, self._last = cuts.layers, len(cuts.layers) - 1

    def _rule(self, make: Callable[..., rules.Rule], *settings: object) -> int:
        return compile_rule(self._cuts.itemsize, make, *settings)

    def _method(self, is_transposed: bool, has_few_columns: bool = False) -> Method:
        if is_transposed:
            return Method.DOTS if has_few_columns or self._request.batch_size <= _DOTS_ROWS else Method.PACKED
        return Method.ONE_ROW if self._request.batch_size == 1 else Method.TILES

    def _rule_method(self, index: int) -> Method:
        is_cheap = self._network.names[index] == "identity"
        is_narrow = self._layers[index].outputs * (1 + is_cheap) <= most_columns_across(self._cuts.itemsize)
        return Method.ACROSS_ROWS if is_narrow and self._request.batch_size >= _ACROSS_ROWS else Method.TILES

    def _score(self, loss: Rule) -> Cuttable:
        rule = self._rule(rules.score, self._network.activations[self._last], loss)
        return None, Operation(Action.SCORE, self._last, method=self._rule_method(self._last), rule=rule)

    def _apply(self, index: int, rule: int, matrix: int, other: int, scalar: float = 0.0) -> Operation:
        layer = self._layers[index]
        where = {"matrix": matrix, "other": other, "stride": layer.a_stride, "method": self._rule_method(index)}
        return Operation(Action.APPLY, index, 0, layer.outputs, rule=rule, scalar=scalar, **where)

    def _dropout(self, index: int) -> float:
        return self._network.dropout[index] if self._request.goal == "train" else 0.0

    def forward_pass(self) -> Iterator[Cuttable]:
        for index, layer in enumerate(self._layers):
            activation, name = self._network.activations[index], self._network.names[index]
            if index == self._last and self._request.goal not in _PREDICTS:
                name = "identity"  # losses start from the logits
            # A floor would hide the -inf that gives bad input away, and comes too early for a share of the sum.
            is_in_place = self._cuts.reads_in_place and not index
            has_floor = name == "relu" and not self._cuts.segment_sums[index] and not is_in_place
            method, floor = self._method(bool(layer.is_flipped), True), 0.0 if has_floor else -math.inf
            follows_relu = index and self._network.names[index - 1] == "relu"
            is_wide = layer.stride >= _SKIPPING_VECTORS * self._cuts.layout.lanes
            if method == Method.ONE_ROW and follows_relu and is_wide:
                method = Method.SKIPPING
            yield index, Operation(Action.FORWARD, index, 0, layer.inputs, method=method, matrix=layer.a, scalar=floor)
            above = index + 1 if index < self._last else None
            for share in self._cuts.segment_sums[index]:
                yield above, self._apply(index, self._rule(rules.add), layer.a, share)
            if name != "relu" and self._cuts.goes_back and index < self._last:
                yield above, self._apply(index, self._rule(rules.activate_with_slope, activation), layer.a, layer.saved)
            elif name != "identity" and not has_floor:
                yield above, self._apply(index, self._rule(rules.activate, activation), layer.a, layer.a)
            if self._dropout(index):
                yield above, Operation(Action.DROP_OUT, index, 0, layer.outputs, scalar=self._dropout(index))

    def _backward_pass(self, lowest: int) -> Iterator[Cuttable]:
        for index in range(self._last, lowest - 1, -1):
            layer = self._layers[index]
            yield index, Operation(Action.BACKWARD, index, 0, layer.inputs, method=self._method(not layer.is_flipped))
            if index:
                rule = self._rule(rules.apply_slope, self._network.names[index - 1] == "relu")
                gain = 1 / (1 - self._dropout(index - 1))
                yield index, self._apply(index - 1, rule, layer.below_delta, layer.below_saved, gain)

    def in_segment(self, operation: Operation, index: int, segment: int) -> Operation:
        left, right = self._cuts.segments[index][segment]
        if operation.action == Action.FORWARD and segment:
            operation = operation._replace(matrix=self._cuts.segment_sums[index][segment - 1])
        return operation._replace(left=left, right=right)

    def _emit(self, index: int, matrix: int, slot: int) -> Cuttable:
        layer = self._layers[index]
        where = {"matrix": matrix, "stride": layer.a_stride, "slot": slot}
        return None, Operation(Action.EMIT, index, 0, layer.outputs, scalar=matrix == self._layers[-1].a, **where)

    def centres(self) -> list[Operation]:
        method = Method.DOTS if self._layers[0].is_flipped else Method.ONE_ROW
        return [
            Operation(Action.CENTRE, 0, *span, method=method, slot=i) for i, span in enumerate(self._cuts.centres())
        ]

    def per_sample(self) -> Iterator[Cuttable]:
        goal, last, first = self._request.goal, self._last, self._layers[0]
        if goal == "step":
            return
        if not self._request.sparsity and not self._cuts.reads_in_place:
            yield 0, Operation(Action.GATHER, 0, 0, first.inputs)
        if goal == "copy":
            yield None, Operation(Action.EMIT, 0, 0, first.inputs, matrix=first.below, stride=first.below_stride)
            return
        yield from self.forward_pass()
        if goal in ("predict", "logits"):
            yield self._emit(last, self._layers[last].a, 0)
        elif goal == "forward":
            yield from (self._emit(i, layer.a, i) for i, layer in enumerate(self._layers))
        elif goal == "jacobian":
            for unit in range(self._layers[last].outputs):
                yield None, Operation(Action.UNIT_TARGETS, last, unit)
                yield self._score(_PROJECTION)
                yield from self._backward_pass(0)
                columns = unit * first.inputs, (unit + 1) * first.inputs
                yield None, Operation(Action.EMIT, 0, *columns, matrix=first.below_delta, stride=first.below_stride)
        else:
            yield None, Operation(Action.TARGETS, last)
            yield self._score(self._network.loss)
            yield from self._backward_pass(1) if self._cuts.goes_back else ()
            if goal == "residuals":
                yield from (self._emit(i, layer.delta, i) for i, layer in enumerate(self._layers))

    def gradients(self) -> Iterator[Operation]:
        """One for each piece of the parameters. A layer's biases come last, as one more row."""
        cuts = self._cuts
        for index, layer in enumerate(self._layers if cuts.has_gradient else ()):
            for left, right, top, bottom in (
                *cuts.pieces(index),
                (0, layer.outputs, layer.stored_rows, layer.stored_rows + 1),
            ):
                is_bias = top == layer.stored_rows
                yield Operation(
                    Action.GRADIENT, index, left, right, top, bottom, Method.ONE_ROW if is_bias else Method.TILES,
                    other=bool(cuts.partials), stride=round_up(right - left, cuts.layout.lanes),
                    slot=not (index or left or is_bias or layer.is_flipped),
                )  # fmt: skip

    def finish(self, piece: Operation, slot: int) -> Iterator[Operation]:
        """What is done to a piece once the samples have been through."""
        request, partials = self._request, self._cuts.partials
        is_regularised = request.is_regularised and piece.top < self._layers[piece.layer].stored_rows
        is_outer = request.batch_size == 1 and request.goal == "train" and not (request.sparsity and not piece.layer)
        if request.optimizer == "sgd" and not (is_regularised or partials or is_outer):
            yield piece._replace(action=Action.DESCEND)
            return
        if partials > 1:
            # Writing a line that another core has read costs four times the reading, so the sum stays with its worker.
            piece = piece._replace(other=request.goal == "gradient")
            yield piece._replace(action=Action.ADD_PARTIALS, rule=self._rule(rules.add))
        elif request.goal != "step" and not is_outer:
            yield piece
        if request.optimizer:
            action = Action.OUTER_STEP if is_outer else Action.STEP
            rule = self._rule(rules.step, request.optimizer, is_regularised, is_outer)
            yield piece._replace(action=action, rule=rule, slot=slot if is_regularised else 0)
