"""Between users' arrays and scratch: inputs and targets in, outputs out."""

import numpy as np

from .blocks import Block, in_scratch, row_number
from .gathering import gather_rows, number_at, numbers_of
from .layers import inputs_of, outputs_of
from .memory import (
    FLOAT32,
    FLOAT64,
    Matrix,
    advance,
    data_of,
    dimensions_of,
    float32_at,
    float64_at,
    int32_at,
    item_of,
    itemsize_of,
    length_of,
    part,
    pointer_like,
    stride_of,
    type_code_of,
)
from .native import inlined, kernel
from .processor import fetch
from .products import NOTHING_AHEAD, Ahead
from .records import ORDER_BYTES, Action, Job, Layer, Operation, Result
from .row_loops import copy_row, one_hot

_CACHED_BYTES = 512 << 10  # data smaller than this is in the cache anyway
_FETCHED_BYTES = 192  # of each row; the processor's own prefetching follows on from there


@inlined
def scaling_at(handle: int) -> int:
    return data_of(handle) if handle else 0


@inlined
def _gather(job: Job, handle: int, origin: int, scaling: int, block: Block, to: Matrix, left: int, width: int) -> None:
    """Read the block's rows of X or y, which are `width` wide, from column `left` on."""
    row_bytes, column_bytes = stride_of(handle, 0), stride_of(handle, 1)
    order, first = (0, block.position - origin) if origin >= 0 else (block.order, block.position)
    gather_rows(
        to.data, to.stride, to.rows, to.columns, data_of(handle) + left * column_bytes, type_code_of(handle),
        row_bytes, column_bytes, int32_at(order), first, float64_at(scaling_at(scaling) + 8 * left if scaling else 0),
        width, float64_at(data_of(job.results)),
    )  # fmt: skip


@inlined
def _misses_cache(job: Job, block: Block) -> bool:
    """Whether whole rows come from far apart. A list of columns has no stride from row to row."""
    return block.order != 0 and job.X_origin < 0 and job.epoch_rows * stride_of(job.X, 0) > _CACHED_BYTES


@inlined
def gather_inputs(job: Job, layer: Layer, operation: Operation, block: Block) -> None:
    X = inputs_of(layer, block, layer.below, operation.left, operation.right)
    row_bytes, column_bytes = stride_of(job.X, 0), stride_of(job.X, 1)
    if _misses_cache(job, block):
        # Ask for all the shuffled rows and targets at once, so that their cache misses overlap.
        first, size = data_of(job.X) + operation.left * column_bytes, min(X.columns * column_bytes, _FETCHED_BYTES)
        y, y_bytes = data_of(job.y), stride_of(job.y, 0)
        for row in range(block.rows):
            fetch(first + row_number(block, row) * row_bytes, size)
            fetch(y + row_number(block, row) * y_bytes, 1)
    _gather(job, job.X, job.X_origin, job.X_scaling, block, X, operation.left, layer.inputs)


@inlined
def rows_ahead(job: Job, block: Block, left: int) -> Ahead:
    """The next block's rows, from column `left` on."""
    row_bytes, column_bytes = stride_of(job.X, 0), stride_of(job.X, 1)
    if not _misses_cache(job, block) or block.position + block.following + block.rows > job.epoch_rows:
        return NOTHING_AHEAD
    numbers = block.order + ORDER_BYTES * block.following
    return Ahead(data_of(job.X) + left * column_bytes, numbers, row_bytes, column_bytes, 0, 0)


@inlined
def in_place(job: Job, block: Block, width: int) -> Matrix:
    row_bytes = stride_of(job.X, 0)
    data = pointer_like(block.parameters, data_of(job.X) + block.position * row_bytes)
    return Matrix(data, block.rows, width, row_bytes // itemsize_of(data), 1)


@inlined
def check_products(job: Job, z: Matrix) -> None:
    """One input that is not finite spoils every sum of its row, so one column of `z` speaks for all of X."""
    for row in range(z.rows):
        if z.data[row * z.stride] * 0 != 0:
            float64_at(data_of(job.results))[Result.BAD_INPUT.value] = 1


@kernel
def _weigh(job: Job, block: Block) -> None:
    weights, classes = numbers_of(job.weights), numbers_of(job.classes)
    for row in range(block.rows):
        number = row_number(block, row)
        weight = number_at(weights, number) if job.weights else 1.0
        if job.factors:
            index = np.int64(number_at(classes, number)) if job.classes else 0
            weight *= float64_at(data_of(job.factors))[index if 0 <= index < length_of(job.factors) else 0]
        block.weights[row] = weight


@kernel
def gather_targets(job: Job, layer: Layer, operation: Operation, block: Block) -> None:
    y = outputs_of(layer, block, layer.saved, 0, layer.outputs)
    if operation.action == Action.UNIT_TARGETS:
        for row in range(block.rows):
            one_hot(advance(y.data, row * y.stride), y.columns, operation.left)
    elif dimensions_of(job.y) == 1:
        labels = numbers_of(job.y)
        for row in range(block.rows):
            one_hot(advance(y.data, row * y.stride), y.columns, np.int64(number_at(labels, row_number(block, row))))
    else:
        _gather(job, job.y, job.y_origin, job.y_scaling, block, y, 0, y.columns)
    if job.weights or job.factors:
        _weigh(job, block)
    else:
        for row in range(block.rows):
            block.weights[row] = 1


@kernel
def emit(values: Matrix, address: int, type_code: int, row_bytes: int, column_bytes: int, scaling: int) -> None:
    """Write rows of either float type, in the user's units."""
    statistics, columns, itemsize = float64_at(scaling), values.columns, itemsize_of(values.data)
    is_plain = not scaling and column_bytes == itemsize and type_code == (FLOAT32 if itemsize == 4 else FLOAT64)
    for row in range(values.rows):
        source, to = advance(values.data, row * values.stride), address + row * row_bytes
        if is_plain:
            copy_row(pointer_like(source, to), source, columns)
            continue
        for j in range(columns):
            value = source[j] * statistics[2 * columns + j] + statistics[j] if scaling else source[j]
            if type_code == FLOAT32:
                float32_at(to + j * column_bytes)[0] = value
            else:
                float64_at(to + j * column_bytes)[0] = value


@inlined
def emit_outputs(job: Job, operation: Operation, block: Block) -> None:
    values = in_scratch(block, operation.matrix, operation.stride, 0, operation.right - operation.left)
    output = item_of(job.outputs, operation.slot)
    row_bytes, column_bytes = stride_of(output, 0), stride_of(output, 1)
    scaling, run = scaling_at(job.y_scaling) if operation.scalar else 0, 1 if job.places else max(1, block.rows)
    for top in range(0, block.rows, run):
        place = int32_at(data_of(job.places))[block.position + top] if job.places else block.position
        address = data_of(output) + place * row_bytes + operation.left * column_bytes
        rows = part(values, top, top + run, 0, values.columns)
        emit(rows, address, type_code_of(output), row_bytes, column_bytes, scaling)
