"""From a rule's expressions to a vector loop that kernels call through its address.

A node is uniform (made of constants and scalars), one per row, or one per element. Uniform nodes are computed once, in
float64. A sum or maximum over a row ends a stage: each stage is one loop over all rows, so that the rows' long chains
of dependent instructions overlap, and between stages the per-row nodes are computed with a row in each lane.
"""

import itertools
import math
from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from . import native, target, vector_math
from .expression import MASK_OPS, ROW_OPS, Expression, walk
from .memory import emitted
from .records import Method
from .routines import when
from .rules import INSIDE, WEIGHT, Rule
from .vectors import INT32, INT64, Value, Variable, float_type, function, gather, lane_numbers, loop, scatter, where

_UNIFORM, _PER_ROW, _PER_ELEMENT = range(3)
_numbers = itertools.count()


def _argument_types(real: ir.Type) -> list[ir.Type]:
    """Method, rows, columns, scalars, total, the rows' weights and results, and four matrices with their strides."""
    doubles, reals = ir.DoubleType().as_pointer(), real.as_pointer()
    return [INT64, INT64, INT64, doubles, doubles, reals, reals, *[reals, INT64] * 4]


def _call(address: Value, *arguments: Value) -> None:
    """The arguments are the first of `_argument_types`, as many as the rule uses."""
    builder, kinds = address.builder, _argument_types(arguments[5].load().element)
    operands = [value.raw for value in arguments] + [kind(None) for kind in kinds[len(arguments) :]]
    builder.call(builder.inttoptr(address.raw, ir.FunctionType(ir.VoidType(), kinds).as_pointer()), operands)


run_rule = emitted(lambda *arguments: types.void, _call)


def most_columns_across(itemsize: int) -> int:
    return target.lanes(itemsize) // 4  # at 10 columns of 16, turning them round cost as much as it saved


@cache
def compile_rule(itemsize: int, make: Callable[..., Rule], *settings: Any) -> int:
    """The address of the rule `make(*settings)`."""
    is_built_in = not any(isinstance(setting, Expression) for setting in settings)
    name = "_".join(
        map(str, ("fastffnn", make.__name__, *(settings if is_built_in else [next(_numbers)]), 8 * itemsize))
    )

    def emit(module: ir.Module) -> None:
        with function(module, name, *_argument_types(float_type(itemsize))) as arguments:
            _Emitter(make(*settings), itemsize, *arguments).emit()

    return native.compile_module(name, emit, keep=is_built_in)


class _Emitter:
    def __init__(self, rule: Rule, itemsize: int, *arguments: Value) -> None:
        self.rule, self.lanes = rule, target.lanes(itemsize)
        self.method, self.rows, self.columns, self.scalars, self.total, weights, self.row_results, *matrices = arguments
        self.matrices = dict(zip(rule.matrices, zip(matrices[::2], matrices[1::2], strict=True), strict=False))
        self.zero = weights.load().like(0).splat(self.lanes)
        self.results = [*rule.writes.values(), *(node for node in (rule.total,) if node is not None)]
        self.nodes = walk(*self.results, *(node for node in (rule.per_row,) if node is not None))
        self.level: dict[Expression, int] = {}
        self.stage: dict[Expression, int] = {}
        for node in self.nodes:
            self.level[node] = self._level(node)
            self.stage[node] = max((self.stage[x] for x in node.operands), default=0) + (node.op in ROW_OPS)
        self.uniform = self._uniform_values()
        self.row_arrays = {WEIGHT: weights}  # where each per-row node that is known so far is kept

    def _level(self, node: Expression) -> int:
        if node.op in ROW_OPS or node is WEIGHT:
            return _PER_ROW
        if node.op == "variable" and node.value not in self.rule.scalars:
            return _PER_ELEMENT
        return max((self.level[x] for x in node.operands), default=_UNIFORM)

    def _uniform_values(self) -> dict[Expression, Value]:
        doubles: dict[Expression, Value] = {}
        for node in (node for node in self.nodes if self.level[node] == _UNIFORM):
            if node.operands:
                doubles[node] = vector_math.apply(node.op, *(doubles[x] for x in node.operands))
            elif node.op == "variable":
                doubles[node] = (self.scalars + self.rule.scalars.index(node.value)).load().splat(2)
            else:
                doubles[node] = self.scalars.load().like(node.value).splat(2)
        numbers = ((node, value) for node, value in doubles.items() if node.op not in MASK_OPS)
        return {node: value.lane(0).convert(self.zero.element).splat(self.lanes) for node, value in numbers}

    def _evaluate(self, roots: list[Expression], known: dict[Expression, Value]) -> list[Value]:
        """LLVM removes what the roots do not need."""
        values = {**self.uniform, **known}
        for node in walk(*roots):
            if node not in values and node.operands and node.op not in ROW_OPS:
                operands = [values.get(x) for x in node.operands]
                if all(operands):
                    values[node] = vector_math.apply(node.op, *filter(None, operands))
        return [values[root] for root in roots]

    def _new_row_array(self, node: Expression) -> Value:
        builder = self.rows.builder
        self.row_arrays[node] = Value(builder, builder.alloca(self.zero.element, (self.rows + self.lanes).raw))
        return self.row_arrays[node]

    def emit(self) -> None:
        reductions = [node for node in self.nodes if node.op in ROW_OPS]
        last = max([self.stage[node] for node in self.results] + [self.stage[node] - 1 for node in reductions])
        stages = [[node for node in reductions if self.stage[node] == stage + 1] for stage in range(last + 1)]
        if self.rule.is_costly:
            with when(self.method.compare("==", Method.ACROSS_ROWS)):
                self._emit_across_rows(stages)
                self.rows.builder.ret_void()
        for stage, ending in enumerate(stages):
            self._emit_row_nodes(stage)
            self._emit_pass(ending, is_last=stage == last)

    def _emit_across_rows(self, stages: list[list[Expression]]) -> None:
        """With few columns most lanes would idle, so each lane takes a row. Lanes past the last row repeat it."""
        rule, builder, lanes = self.rule, self.rows.builder, self.lanes
        room = self.zero.raw.type, most_columns_across(self.zero.itemsize)
        inputs = [node for node in self.nodes if node.op == "variable" and node.value in self.matrices]
        turned = {node: Value(builder, cgutils.alloca_once(builder, *room)) for node in inputs}
        with loop(0, self.rows, lanes) as top:
            rows = [(top + lane).at_most(self.rows - 1) for lane in range(lanes)]
            for node, columns in turned.items():
                data, stride = self.matrices[node.value]
                with loop(0, self.columns) as column:
                    (columns + column).store(gather([data + row * stride + column for row in rows]))
            known = {WEIGHT: gather([self.row_arrays[WEIGHT] + row for row in rows])}
            for ending in stages:
                writes = rule.writes if ending is stages[-1] else {}
                running = [Variable(self.zero.like(_NEUTRAL[node.op])) for node in ending]
                with loop(0, self.columns) as column:
                    loaded = {node: (columns + column).load() for node, columns in turned.items()}
                    values = self._evaluate([*(node.operands[0] for node in ending), *writes.values()], known | loaded)
                    for node, so_far, value in zip(ending, running, values, strict=False):
                        so_far.set(_COMBINE[node.op](so_far.get(), value))
                    for name, value in zip(writes, values[len(ending) :], strict=True):
                        data, stride = self.matrices[name]
                        scatter(value, [data + row * stride + column for row in rows])
                known |= {node: so_far.get() for node, so_far in zip(ending, running, strict=True)}
            if rule.per_row is not None:
                scatter(self._evaluate([rule.per_row], known)[0], [self.row_results + row for row in rows])

    def _emit_row_nodes(self, stage: int) -> None:
        used = {x for node in self.nodes if self.level[node] == _PER_ELEMENT for x in node.operands}
        wanted = [
            node
            for node in self.nodes
            if node in used and self.level[node] == _PER_ROW and self.stage[node] == stage
            if node not in self.row_arrays and node.op not in MASK_OPS
        ]
        known = dict(self.row_arrays)
        arrays = [self._new_row_array(node) for node in wanted]
        with loop(0, self.rows, self.lanes) as row:
            values = self._evaluate(wanted, {node: (array + row).load(self.lanes) for node, array in known.items()})
            for array, value in zip(arrays, values, strict=True):
                (array + row).store(value)

    def _of_row(self, arrays: dict[Expression, Value], row: Value) -> dict[Expression, Value]:
        return {node: (array + row).load().splat(self.lanes) for node, array in arrays.items() if node in self.level}

    def _emit_pass(self, reductions: list[Expression], *, is_last: bool) -> None:
        rule, lanes, known = self.rule, self.lanes, dict(self.row_arrays)
        arrays = [self._new_row_array(node) for node in reductions]
        total = Variable(self.zero)
        with loop(0, self.rows) as row:
            of_row = self._of_row(known, row)
            running = [Variable(self.zero.like(_NEUTRAL[node.op])) for node in reductions]
            starts = {name: data + row * stride for name, (data, stride) in self.matrices.items()}
            indices = Variable(lane_numbers(row.builder, lanes))
            with loop(0, self.columns, lanes) as column:
                inside = indices.get() < self.columns.convert(INT32).splat(lanes)
                indices.set(indices.get() + lanes)
                loaded = {
                    node: (starts[node.value] + column).load(lanes)
                    for node in self.nodes
                    if node.op == "variable" and node.value in starts
                }
                loaded[INSIDE] = where(inside, self.zero.like(1), 0)
                roots = [node.operands[0] for node in reductions] + (self.results if is_last else [])
                values = iter(self._evaluate(roots, of_row | loaded))
                for node, so_far in zip(reductions, running, strict=True):
                    so_far.set(_COMBINE[node.op](so_far.get(), where(inside, next(values), _NEUTRAL[node.op])))
                for name in rule.writes if is_last else ():
                    (starts[name] + column).store(next(values))
                for value in values:
                    total.set(total.get() + value)
            for node, array, so_far in zip(reductions, arrays, running, strict=True):
                (array + row).store(_across_lanes(so_far.get(), node.op))
            if is_last and rule.per_row is not None:
                (self.row_results + row).store(
                    self._evaluate([rule.per_row], self._of_row(self.row_arrays, row))[0].lane(0)
                )
        if is_last and rule.total is not None:
            self.total.store(_across_lanes(total.get(), "row_sum").convert(ir.DoubleType()))


_NEUTRAL = {"row_sum": -0.0, "row_max": -math.inf}
_COMBINE = {"row_sum": Value.__add__, "row_max": Value.at_least}


def _across_lanes(vector: Value, reduction: str) -> Value:
    while half := vector.lanes // 2:
        vector = _COMBINE[reduction](vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
    return vector.lane(0)
