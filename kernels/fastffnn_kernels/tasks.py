"""Carrying out one task of a plan: its operations, on one block of rows after another."""

import numpy as np

from . import layers
from .blocks import Block, Slab, in_scratch, order_from
from .layers import inputs_of, outputs_of
from .memory import (
    Matrix,
    Pointer,
    advance,
    data_of,
    float64_at,
    int64_at,
    layer_at,
    operation_at,
    pointer_like,
    stack,
    stride_of,
    type_code_of,
)
from .native import inlined, kernel, reassociated
from .randomness import draw
from .records import Action, Job, Layer, Operation, Plan, Result, Task
from .rule_compiler import run_rule
from .rules import STEP_SCALARS
from .sparse import add_sparse_gradient, sparse_forward
from .transfer import emit, gather, gather_targets, scaling_at, set_one_hot

_L2 = STEP_SCALARS.index("l2")


@reassociated
def _sum(values: Pointer, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += values[i]
    return total


@inlined
def _tally(job: Job, plan: Plan, slab: Slab, row_losses: Pointer) -> None:
    results = float64_at(data_of(job.results))
    total = _sum(row_losses, slab.rows) + (0.0 if slab.is_first else results[Result.BATCH_LOSS.value])
    results[Result.BATCH_LOSS.value] = total
    if slab.is_last:
        loss = total / slab.divisor
        results[Result.EPOCHS.value + slab.epoch * (1 + plan.slots)] += loss * slab.batch_rows
        if slab.epoch == 0 and slab.batch == 0:
            results[Result.FIRST_LOSS.value] = loss
        if abs(loss) > results[Result.WORST_LOSS.value] or np.isnan(loss):
            results[Result.WORST_LOSS.value] = abs(loss)


@inlined
def _piece(layer: Layer, operation: Operation, vector: Pointer) -> Matrix:
    """The operation's part of a vector laid out as the parameters are."""
    data = advance(vector, layer.offset + operation.top * layer.stride + operation.left)
    return Matrix(data, operation.bottom - operation.top, operation.right - operation.left, layer.stride, 1)


@inlined
def _step(
    job: Job,
    plan: Plan,
    slab: Slab,
    operation: Operation,
    theta: Matrix,
    gradient: Matrix,
    scalars: Pointer,
    total: Pointer,
) -> None:
    m, v = advance(theta.data, plan.vector_size), advance(theta.data, 2 * plan.vector_size)
    run_rule(
        operation.rule, theta.rows, theta.columns, scalars, total, m, m,
        gradient.data, gradient.stride, theta.data, theta.stride, m, theta.stride, v, theta.stride,
    )  # fmt: skip
    if operation.slot:
        results = float64_at(data_of(job.results))
        place = Result.EPOCHS.value + slab.epoch * (1 + plan.slots) + operation.slot
        results[place] += scalars[_L2] / 2 * total[0] * slab.batch_rows


@inlined
def _emit(job: Job, plan: Plan, layer: Layer, operation: Operation, block: Block) -> None:
    """`top` is the offset in scratch and `bottom` the stride there; the values go to columns `left:right`."""
    values = in_scratch(block, operation.top, operation.right - operation.left, operation.bottom)
    output = int64_at(data_of(job.outputs))[operation.slot]
    row_bytes = stride_of(output, 0)
    address = data_of(output) + block.position * row_bytes + operation.left * stride_of(output, 1)
    is_output = operation.layer == plan.layer_count - 1 and operation.top == layer.a
    emit(
        values,
        address,
        type_code_of(output),
        row_bytes,
        stride_of(output, 1),
        scaling_at(job.y_scaling) if is_output else 0,
    )


@kernel
def run_task(job: Job, plan: Plan, task: Task, slab: Slab, worker: int, scalars: Pointer, zeros: Pointer) -> None:
    scratch, parameters = pointer_like(zeros, job.scratch), pointer_like(zeros, data_of(job.state))
    own = advance(scratch, plan.first_worker + worker * plan.worker_size)
    activations = own if plan.is_private else advance(scratch, plan.shared)
    partial = advance(scratch, plan.first_partial + (task.share if plan.is_private else 0) * plan.vector_size)
    first, stop, number = 0, slab.rows, stack(1, scalars)
    if task.shares > 1:
        first, stop = slab.rows * task.share // task.shares, slab.rows * (task.share + 1) // task.shares
    is_fresh = slab.is_first
    while True:  # an empty share still has its partial sum to clear
        rows, position = min(task.block, stop - first), slab.position + first
        top = 0 if plan.is_private else first
        block = Block(parameters, activations, plan.capacity, top, rows, position, advance(own, plan.panel), zeros)
        order, weights = order_from(job, slab.epoch, position), advance(scratch, plan.row_weights + first)
        for index in range(task.first, task.last):
            operation = operation_at(plan.operations, index)
            action, layer = operation.action, layer_at(plan.layers, operation.layer)
            is_sparse = job.X_indices != 0 and operation.layer == 0
            if action == Action.FORWARD:
                if is_sparse:
                    sparse_forward(job, order, layer, operation, block)
                else:
                    layers.forward(layer, operation, block)
                layers.activate(layer, operation, block)
                if plan.drops_out and layer.dropout:
                    key = draw(draw(job.key, job.first_epoch + slab.epoch), operation.layer + 1)
                    layers.drop_out(layer, operation, block, key)
            elif action == Action.BACKWARD:
                layers.backward(layer, operation, block, plan.drops_out)
            elif action == Action.GRADIENT or action == Action.STEP or action == Action.ADD_PARTIALS:
                sums = _piece(layer, operation, partial)
                if not plan.partials:
                    sums = Matrix(
                        advance(own, plan.piece_gradient), sums.rows, sums.columns, (sums.columns + 15) & -16, 1
                    )
                if action == Action.GRADIENT and is_sparse and operation.top < layer.stored_rows:
                    add_sparse_gradient(job, order, layer, operation, block, sums, is_fresh)
                elif action == Action.GRADIENT:
                    layers.add_gradient(layer, operation, block, sums, is_fresh)
                elif action == Action.STEP and slab.is_last:
                    _step(job, plan, slab, operation, _piece(layer, operation, parameters), sums, scalars, number)
                elif slab.is_last:
                    for other in range(1, plan.partials):
                        run_rule(
                            operation.rule, sums.rows, sums.columns, number, number, zeros, zeros,
                            sums.data, sums.stride, advance(sums.data, other * plan.vector_size), sums.stride,
                        )  # fmt: skip
            elif action == Action.GATHER:
                X = inputs_of(layer, block, layer.below, 0, layer.inputs)
                gather(job, job.X, job.X_origin, job.X_scaling, order, block, X)
            elif action == Action.TARGETS:
                gather_targets(job, order, block, outputs_of(layer, block, layer.saved, 0, layer.outputs), weights)
            elif action == Action.UNIT_TARGETS:
                for row in range(rows):
                    set_one_hot(outputs_of(layer, block, layer.saved, 0, layer.outputs), row, operation.left)
                    weights[row] = 1
            elif action == Action.SCORE:
                z, y = outputs_of(layer, block, layer.a, 0, 0), outputs_of(layer, block, layer.saved, 0, 0)
                delta, number[0] = outputs_of(layer, block, layer.delta, 0, 0), job.loss_cap
                run_rule(
                    operation.rule, rows, layer.outputs, number, number, weights, advance(scratch, first),
                    z.data, z.stride, y.data, z.stride, delta.data, z.stride,
                )  # fmt: skip
            elif action == Action.TALLY:
                _tally(job, plan, slab, scratch)
            else:
                _emit(job, plan, layer, operation, block)
        first, is_fresh = first + rows, False
        if first >= stop:
            return
