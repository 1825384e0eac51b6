"""Deciding how a piece of work is cut into slabs, phases, tasks and operations.

Whatever fixes the order of a sum (slabs, partial sums, methods, pieces of the weights) follows from the shapes alone.
The number of workers only decides who does what, so the bits never depend on it.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from . import rules
from .expression import Expression
from .layout import Layout, round_up
from .products import PANEL_BYTES
from .records import Action, Layer, Method, Operation, Plan, Task, pack, pack_all
from .rule_compiler import compile_rule
from .tiles import MOST_VECTORS

SLAB_VALUES = 1 << 20  # bounds the inputs that are converted at once
SLAB_PRODUCTS = (
    1 << 27
)  # vector multiply-adds in a slab's forward pass: with its backward pass, about 70 ms on one core
SLAB_ROWS = 1 << 14
SHARED_BYTES = 16 << 20
BLOCK_BYTES, BLOCK_ROWS = 1 << 20, 96
LARGE_WEIGHTS_BYTES = 512 << 10
PIECE_BYTES, SPARSE_PIECE_BYTES = 16 << 10, 256 << 10
ROWS_PER_PARTIAL, MOST_PARTIALS = 64, 16
SPLIT_PRODUCTS = 20_000
SPLIT_RATIO = 2.0
DOTS_BATCH = 12


class Request(NamedTuple):
    goal: str  # "predict", "logits", "forward", "residuals", "jacobian", "loss", "gradient", "train" or "step"
    batch_size: int
    workers: int
    is_sparse: bool = False
    optimizer: str = ""
    is_regularised: bool = False


class Schedule(NamedTuple):
    plan: Plan
    packed: np.ndarray
    tables: tuple[np.ndarray, ...]  # keeps alive what the plan has handles of
    task_count: int
    scratch_size: int


class Network(NamedTuple):
    layout: Layout
    activations: Sequence[str | Expression]
    loss: str | Expression


Stage = list[Operation] | list[list[Operation]]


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
        passes = layout.sizes[-1] if request.goal == "jacobian" else 1
        most = min(SLAB_ROWS, SLAB_VALUES // converted, SLAB_PRODUCTS // (layout.vector_products * passes))
        # Each partial sum of the gradient should be far cheaper to write and add than the rows that it sums.
        rows_per_partial = max(ROWS_PER_PARTIAL, weight_bytes // row_bytes)
        partials = min(MOST_PARTIALS, min(request.batch_size, most) // rows_per_partial, SHARED_BYTES // weight_bytes)
        self.partials = 1 << partials.bit_length() - 1 if partials > 1 and self.has_gradient else 0
        is_shared = not self.partials and (self.has_gradient or any(map(self._splits, self.layers)))
        most = max(1, min(most, SHARED_BYTES // row_bytes) if not self.partials else most)
        slabs = -(-request.batch_size // most)
        self.slab = -(-request.batch_size // slabs) if self.has_gradient else min(request.batch_size, most)
        if self.has_gradient and not self.partials and (slabs > 1 or request.goal != "train"):
            self.partials = 1
        self.is_private = not is_shared
        self.block = BLOCK_ROWS if weight_bytes < LARGE_WEIGHTS_BYTES else 4 * BLOCK_ROWS
        self.block = max(1, min(self.block, self.slab, 4 * BLOCK_BYTES // row_bytes))

    def _splits(self, layer: Layer) -> bool:
        """Whether threads share the layer's columns, which keeps each weight on one core, in place of its rows."""
        rows = self.request.batch_size
        is_large = layer.stored_rows * layer.stride // self.layout.lanes * max(rows, 8) > SPLIT_PRODUCTS
        return is_large and not layer.is_flipped and layer.outputs >= max(SPLIT_RATIO * rows, 2 * self.panel_width)

    def _rule(self, make: object, *settings: object) -> int:
        return compile_rule(self.itemsize, make, *settings)

    def _method(self, is_transposed: bool, has_few_columns: bool = False) -> Method:
        if is_transposed:
            return Method.DOTS if has_few_columns or self.request.batch_size <= DOTS_BATCH else Method.PACKED
        return Method.ONE_ROW if self.request.batch_size == 1 else Method.TILES

    def forward(self, index: int) -> Operation:
        layer, activation, rule = self.layers[index], self.network.activations[index], 0
        if index == self.last and self.request.goal not in ("predict", "forward"):
            activation = "identity"  # losses start from the logits
        name = activation if isinstance(activation, str) else ""
        if name != "relu" and self.goes_back and index < self.last:
            rule = self._rule(rules.activate_with_slope, activation)
        elif name not in ("relu", "identity"):
            rule = self._rule(rules.activate, activation)
        method, floor = self._method(bool(layer.is_flipped), True), 0.0 if name == "relu" else -math.inf
        return Operation(Action.FORWARD, index, 0, layer.outputs, method=method, rule=rule, floor=floor)

    def _backward(self, index: int) -> Operation:
        layer = self.layers[index]
        rule = self._rule(rules.apply_slope, layer.below_saved == layer.below) if index else 0
        return Operation(Action.BACKWARD, index, 0, layer.inputs, method=self._method(not layer.is_flipped), rule=rule)

    def _emit(self, index: int, offset: int, slot: int) -> Operation:
        layer = self.layers[index]
        return Operation(Action.EMIT, index, 0, layer.outputs, offset, layer.a_stride, slot=slot)

    def _through_layers(self) -> Iterator[Operation]:
        """What is done to each sample."""
        goal, last, first = self.request.goal, self.last, self.layers[0]
        output = self.network.activations[last]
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
                yield Operation(Action.SCORE, last, rule=self._rule(rules.score, output, rules.P * rules.Y))
                yield from map(self._backward, range(last, -1, -1))
                columns = unit * first.inputs, (unit + 1) * first.inputs
                yield Operation(Action.EMIT, 0, *columns, first.below_delta, first.below_stride)
        else:
            yield Operation(Action.TARGETS, last)
            yield Operation(Action.SCORE, last, rule=self._rule(rules.score, output, self.network.loss))
            yield from map(self._backward, range(last, 0, -1) if self.goes_back else ())
            if goal == "residuals":
                yield from (self._emit(i, layer.delta, i) for i, layer in enumerate(self.layers))

    def _pieces(self, index: int) -> Iterator[Operation]:
        """Pieces of a layer's parameters whose gradient stays in cache until its step. The biases come last."""
        layer, is_sparse = self.layers[index], self.request.is_sparse and index == 0
        columns = layer.inputs if layer.is_flipped else layer.outputs
        width = self.panel_width if self._splits(layer) and not is_sparse else min(columns, 1024)
        piece_bytes = SPARSE_PIECE_BYTES if is_sparse else PIECE_BYTES * max(1, self.slab // 64)
        height = round_up(max(1, min(piece_bytes, 256 << 10) // (self.layout.stride(width) * self.itemsize)), 24)
        if is_sparse and layer.is_flipped:
            width = round_up(piece_bytes // (layer.stored_rows * self.itemsize), self.panel_width)
        for left in range(0, columns, width):
            for top in range(0, layer.stored_rows, height):
                yield Operation(
                    Action.GRADIENT, index, left, min(left + width, columns), top, min(top + height, layer.stored_rows)
                )
        yield Operation(
            Action.GRADIENT, index, 0, layer.outputs, layer.stored_rows, layer.stored_rows + 1, Method.ONE_ROW
        )

    def _finish(self, piece: Operation, slot: int) -> list[Operation]:
        """What is done to a piece once the samples have been through."""
        request, is_bias = self.request, piece.top == self.layers[piece.layer].stored_rows
        operations = []
        if self.partials > 1:
            operations.append(piece._replace(action=Action.ADD_PARTIALS, rule=self._rule(rules.add)))
        elif request.goal != "step":
            operations.append(piece)
        if request.optimizer:
            is_regularised = request.is_regularised and not is_bias
            rule = self._rule(rules.step, request.optimizer, is_regularised)
            operations.append(piece._replace(action=Action.STEP, rule=rule, slot=slot if is_regularised else 0))
        return operations

    def _deal(self, pieces: list[Operation]) -> list[list[Operation]]:
        """Give each worker a run of each large layer's pieces, and small layers to whoever has least."""
        workers = self.request.workers
        hands: list[list[Operation]] = [[] for _ in range(workers)]
        costs = [(p.bottom - p.top) * round_up(p.right - p.left, self.layout.lanes) for p in pieces]
        loads = [0] * workers
        for index in range(self.last + 1):
            own = [i for i, piece in enumerate(pieces) if piece.layer == index]
            total, so_far = sum(costs[i] for i in own), 0
            for i in own:
                by_place = (2 * so_far + costs[i]) * workers // (2 * total)
                worker = by_place if len(own) > 4 * workers else loads.index(min(loads))
                hands[worker] += self._finish(pieces[i], i + 1)
                loads[worker] += costs[i]
                so_far += costs[i]
        hands[loads.index(min(loads))] += [] if self.request.goal == "step" else [Operation(Action.TALLY)]
        return hands

    def _column_shares(self, operation: Operation) -> list[list[Operation]]:
        panels, workers = -(-operation.right // self.panel_width), self.request.workers
        edges = sorted({min(operation.right, -(-panels * i // workers) * self.panel_width) for i in range(workers + 1)})
        return [[operation._replace(left=left, right=right)] for left, right in zip(edges, edges[1:], strict=False)]

    def schedule(self) -> Schedule:
        request, workers = self.request, self.request.workers
        operations: list[Operation] = []
        phases: list[list[Task]] = []

        def by_rows(run: list[Operation]) -> None:
            shares = self.partials if self.partials > 1 else min(workers, self.slab)
            if self.is_private and not self.has_gradient and workers > 1:
                shares *= max(1, min(8, self.slab // (workers * self.block)))  # to even out the cores' speeds
            if run:
                span = len(operations), len(operations) + len(run)
                rows = -(-self.slab // shares)
                phases.append([Task(*span, share, shares, min(self.block, rows)) for share in range(shares)])
                operations.extend(run)

        def by_lists(runs: list[list[Operation]]) -> None:
            edges = list(accumulate(map(len, runs), initial=len(operations)))
            phases.append([Task(first, last, 0, 1, self.slab) for first, last in zip(edges, edges[1:], strict=False)])
            operations.extend(operation for run in runs for operation in run)

        pieces = [piece for index in range(self.last + 1) for piece in self._pieces(index)] if self.has_gradient else []
        run: list[Operation] = []
        for operation in self._through_layers() if request.goal != "step" else ():
            is_product = operation.action in (Action.FORWARD, Action.BACKWARD)
            is_softmax = operation.action == Action.FORWARD and operation.layer == self.last and operation.rule
            if (
                is_product
                and not is_softmax
                and not self.is_private
                and workers > 1
                and self._splits(self.layers[operation.layer])
            ):
                by_rows(run)
                by_lists(self._column_shares(operation))
                run = []
            else:
                run.append(operation)
        by_rows(run + (pieces if self.partials > 1 else []))
        if self.has_gradient:
            by_lists(self._deal(pieces))
        elif request.goal == "loss":
            by_lists([[Operation(Action.TALLY)]])
        return self._assemble(operations, phases, pieces)

    def _assemble(self, operations: list[Operation], phases: list[list[Task]], pieces: list[Operation]) -> Schedule:
        layout, line = self.layout, self.layout.line
        tasks = [task for phase in phases for task in phase]
        tables = (
            pack_all(self.layers),
            pack_all(operations),
            pack_all(tasks),
            np.array(list(accumulate(map(len, phases), initial=0)), np.int64),
        )
        capacity = self.block if self.is_private else self.slab
        activations = round_up(capacity * self.row_size + line, line)
        per_row = round_up(self.slab + line, line)
        largest_piece = max(((p.bottom - p.top) * round_up(p.right - p.left, 16) for p in pieces), default=0)
        first_partial = 2 * per_row + (0 if self.is_private else activations)
        first_worker = first_partial + self.partials * layout.vector_size
        panel = activations if self.is_private else 0
        block_gradient = panel + PANEL_BYTES // self.itemsize
        worker_size = block_gradient + largest_piece + 2 * line
        plan = Plan(
            id(tables[0]), len(self.layers), id(tables[1]), id(tables[2]), id(tables[3]), len(phases), self.slab,
            self.request.goal == "train", capacity, self.is_private, self.partials,
            len(pieces) if self.request.is_regularised else 0, layout.vector_size,
            per_row, 2 * per_row, first_partial, first_worker, worker_size, panel, block_gradient,
        )  # fmt: skip
        return Schedule(plan, pack(plan), tables, len(tasks), first_worker + self.request.workers * worker_size)
