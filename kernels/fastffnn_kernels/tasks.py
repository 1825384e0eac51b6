"""Carrying out one task of a plan: its operations, on one block of rows after another."""

from . import layers, transfer
from .blocks import Block, Slab, order_from
from .layers import inputs_of, outputs_of
from .memory import Pointer, address_of, advance, data_of, layer_at, operation_at, pointer_like
from .native import inlined, kernel, spliced
from .products import Ahead
from .randomness import draw
from .records import Action, Job, Layer, Operation, Plan, Task
from .rule_compiler import run_rule
from .sparse import centre, sparse_forward
from .updates import SPARE_SCALAR, tally, update


@spliced
def _forward(job: Job, plan: Plan, layer: Layer, operation: Operation, block: Block) -> None:
    if operation.layer == 0 and job.X_indices:
        sparse_forward(job, plan, layer, operation, block)
        return
    below, ahead = inputs_of(layer, block, layer.below, operation.left, operation.right), 0
    is_in_place = operation.layer == 0 and plan.reads_in_place
    if is_in_place:
        below = transfer.in_place(job, block, layer.inputs)
        ahead = address_of(advance(below.data, below.rows * below.stride)) if below.stride == below.columns else 0
    layers.forward(layer, operation, block, below, Ahead(ahead, 0, 0, 0, 0, 0))
    if is_in_place:
        transfer.check_products(job, outputs_of(layer, block, layer.a, 0, 1))


@inlined
def _score(job: Job, layer: Layer, operation: Operation, block: Block, scalars: Pointer) -> None:
    """Each row's loss, and the output's residuals."""
    z, y = outputs_of(layer, block, layer.a, 0, 0), outputs_of(layer, block, layer.saved, 0, 0)
    delta, scalars[0] = outputs_of(layer, block, layer.delta, 0, 0), job.loss_cap
    run_rule(
        operation.rule, operation.method, block.rows, layer.outputs, scalars, scalars, block.weights, block.losses,
        z.data, z.stride, y.data, z.stride, delta.data, z.stride,
    )  # fmt: skip


@kernel
def run_task(job: Job, plan: Plan, task: Task, slab: Slab, worker: int, scalars: Pointer, constants: Pointer) -> None:
    scratch, parameters = pointer_like(constants, job.scratch), pointer_like(constants, data_of(job.state))
    own, spare = advance(scratch, plan.first_worker + worker * plan.worker_size), advance(scalars, SPARE_SCALAR)
    activations = own if plan.is_private else advance(scratch, plan.shared)
    partial = advance(scratch, plan.first_partial + (task.share if plan.is_private else 0) * plan.vector_size)
    piece, panel = advance(own, plan.piece_gradient), advance(own, plan.panel)
    start, stop = 0, slab.rows
    if task.shares > 1:
        start, stop = slab.rows * task.share // task.shares, slab.rows * (task.share + 1) // task.shares
    first = start
    while True:  # an empty share still has its partial sum to clear
        rows, position = min(task.block, stop - first), slab.position + first
        following = rows if first + rows < stop else slab.rows + start - first
        block = Block(
            parameters, partial, piece, activations, plan.capacity, 0 if plan.is_private else first, rows,
            position, order_from(job, slab.epoch, position), following,
            advance(scratch, plan.row_weights + first), advance(scratch, first), panel, constants,
        )  # fmt: skip
        for index in range(task.first, task.last):
            operation = operation_at(plan.operations, index)
            action, layer = operation.action, layer_at(plan.layers, operation.layer)
            if Action.GRADIENT <= action <= Action.STEP:
                is_fresh, claims = slab.is_first and first == start, operation.owner == worker and first + rows >= stop
                update(job, plan, slab, layer, operation, block, scalars, is_fresh, claims and slab.is_last)
            elif action == Action.FORWARD:
                _forward(job, plan, layer, operation, block)
            elif action == Action.APPLY:
                layers.apply(operation, block, spare)
            elif action == Action.BACKWARD:
                layers.backward(layer, operation, block)
            elif action == Action.GATHER:
                transfer.gather_inputs(job, layer, operation, block)
            elif action == Action.TARGETS or action == Action.UNIT_TARGETS:
                transfer.gather_targets(job, layer, operation, block)
            elif action == Action.SCORE:
                _score(job, layer, operation, block, spare)
            elif action == Action.TALLY:
                tally(job, plan, slab, scratch)
            elif action == Action.CENTRE:
                centre(job, plan, layer, operation, block)
            elif action == Action.DROP_OUT:
                key = draw(draw(job.key, job.first_epoch + slab.epoch), operation.layer + 1)
                layers.drop_out(layer, operation, block, key)
            else:
                transfer.emit_outputs(job, operation, block)
        first += rows
        if first >= stop:
            return
