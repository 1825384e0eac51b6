"""What is done to a piece of the parameters, and the book-keeping of a batch's loss."""

import numpy as np

from . import layers
from .blocks import Block, Slab
from .memory import Matrix, Pointer, address_of, advance, data_of, float64_at, itemsize_of
from .native import inlined, reassociated, spliced
from .products import NOTHING_AHEAD, Ahead, Sum, multiply
from .records import Action, Job, Layer, Operation, Plan, Result
from .rule_compiler import run_rule
from .rules import STEP_SCALARS
from .sparse import add_sparse_gradient
from .transfer import rows_ahead

_SCALE, _RATE, _L2 = (STEP_SCALARS.index(name) for name in ("scale", "rate", "l2"))
SPARE_SCALAR = len(STEP_SCALARS)  # a place after the step's scalars, for a rule's total or its one argument


@inlined
def set_step_scalars(job: Job, slab: Slab, step: int, scalars: Pointer) -> None:
    """In the order of `rules.STEP_SCALARS`."""
    scalars[_SCALE] = 1 / slab.divisor
    scalars[_RATE] = float64_at(data_of(job.learning_rates))[slab.epoch]
    scalars[_L2] = job.l2 + job.batch_l2 * scalars[_SCALE]
    scalars[3], scalars[4], scalars[5], scalars[6] = job.weight_decay, job.momentum, job.nesterov, job.beta2
    scalars[7], scalars[8] = job.epsilon, job.raw_epsilon
    momentum, beta2, momentum_power, beta2_power = job.momentum, job.beta2, 1.0, 1.0
    while step and job.epsilon + job.raw_epsilon:  # Adam's powers, by squaring
        momentum_power *= momentum if step & 1 else 1.0
        beta2_power *= beta2 if step & 1 else 1.0
        momentum, beta2, step = momentum * momentum, beta2 * beta2, step >> 1
    scalars[9], scalars[10] = momentum_power, beta2_power


@inlined
def _piece(layer: Layer, operation: Operation, vector: Pointer) -> Matrix:
    """The operation's part of a vector laid out as the parameters are."""
    data = advance(vector, layer.offset + operation.top * layer.stride + operation.left)
    return Matrix(data, operation.bottom - operation.top, operation.right - operation.left, layer.stride, 1)


@spliced
def _add_gradient(
    job: Job, layer: Layer, operation: Operation, block: Block, sums: Matrix, gain: float, is_fresh: bool, claims: bool
) -> None:
    if job.X_indices and operation.layer == 0 and operation.top < layer.stored_rows:
        add_sparse_gradient(job, layer, operation, block, sums, gain, is_fresh)
    else:
        ahead = rows_ahead(job, block, operation.top) if operation.slot else NOTHING_AHEAD
        if claims:  # taking back a line that another core has read is slow, and here there is arithmetic to hide it
            theta = _piece(layer, operation, block.parameters)
            ahead = Ahead(
                ahead[0], ahead[1], ahead[2], ahead[3], address_of(theta.data), theta.stride * itemsize_of(theta.data)
            )
        a, b = layers.gradient_factors(layer, operation, block)
        into = Sum(layers.zeros(block) if is_fresh else sums, gain, -np.inf)
        multiply(a, b, sums, into, operation.method, block.panel, ahead)


@inlined
def _add_partials(plan: Plan, operation: Operation, first: Matrix, sums: Matrix, scalars: Pointer) -> None:
    so_far = first
    for other in range(1, plan.partials):
        run_rule(
            operation.rule, operation.method, sums.rows, sums.columns, scalars, scalars, sums.data, sums.data,
            sums.data, sums.stride, advance(first.data, other * plan.vector_size), first.stride,
            so_far.data, so_far.stride,
        )  # fmt: skip
        so_far = sums


@inlined
def _step(plan: Plan, layer: Layer, operation: Operation, block: Block, sums: Matrix, scalars: Pointer) -> None:
    theta = _piece(layer, operation, block.parameters)
    m, v = advance(theta.data, plan.vector_size), advance(theta.data, 2 * plan.vector_size)
    rows, columns, factors = theta.rows, theta.columns, m
    if operation.action == Action.OUTER_STEP:
        a, b = layers.gradient_factors(layer, operation, block)
        factors, sums = a.data, Matrix(b.data, rows, columns, 0, 1)
    elif theta.stride == operation.stride:
        rows, columns = 1, rows * theta.stride  # one long row is faster, and padding is zero and stays so
    run_rule(
        operation.rule, operation.method, rows, columns, scalars, advance(scalars, SPARE_SCALAR), factors, m,
        sums.data, sums.stride, theta.data, theta.stride, m, theta.stride, v, theta.stride,
    )  # fmt: skip


@spliced
def update(
    job: Job,
    plan: Plan,
    slab: Slab,
    layer: Layer,
    operation: Operation,
    block: Block,
    scalars: Pointer,
    is_fresh: bool,
    claims: bool,
) -> None:
    """Sum a piece's gradient, add up its partial sums, or step it."""
    action, partial, gain = operation.action, _piece(layer, operation, block.partial), 1.0
    sums = partial if operation.other else Matrix(block.piece, partial.rows, partial.columns, operation.stride, 1)
    if action == Action.DESCEND:
        sums, gain, is_fresh = _piece(layer, operation, block.parameters), -scalars[_RATE] * scalars[_SCALE], False
    if action <= Action.DESCEND:
        _add_gradient(job, layer, operation, block, sums, gain, is_fresh, claims)
    elif slab.is_last and action == Action.ADD_PARTIALS:
        _add_partials(plan, operation, partial, sums, scalars)
    elif slab.is_last:
        _step(plan, layer, operation, block, sums, scalars)
        if operation.slot:
            place = Result.EPOCHS.value + slab.epoch * (1 + plan.slots) + operation.slot
            penalty = scalars[_L2] / 2 * scalars[SPARE_SCALAR]
            float64_at(data_of(job.results))[place] += penalty * (slab.batch_rows / job.epoch_rows)


@reassociated
def _sum(values: Pointer, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += values[i]
    return total


@inlined
def tally(job: Job, plan: Plan, slab: Slab, row_losses: Pointer) -> None:
    results = float64_at(data_of(job.results))
    total = _sum(row_losses, slab.rows) + (0.0 if slab.is_first else results[Result.BATCH_LOSS.value])
    results[Result.BATCH_LOSS.value] = total
    if slab.is_last:
        results[Result.STEPS.value] += 1
        loss = total / slab.divisor
        results[Result.EPOCHS.value + slab.epoch * (1 + plan.slots)] += loss * (slab.batch_rows / job.epoch_rows)
        if slab.epoch == 0 and slab.batch == 0:
            results[Result.FIRST_LOSS.value] = loss
        if abs(loss) > results[Result.WORST_LOSS.value] or np.isnan(loss):
            results[Result.WORST_LOSS.value] = abs(loss)
