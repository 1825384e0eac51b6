"""Between users' arrays and scratch: inputs and targets in, outputs out."""

from .blocks import Block, row_number
from .gathering import copy_row, gather_rows, one_hot
from .memory import (
    FLOAT32,
    FLOAT64,
    Matrix,
    Pointer,
    advance,
    data_of,
    dimensions_of,
    float32_at,
    float64_at,
    int64_at,
    itemsize_of,
    pointer_like,
    stride_of,
    type_code_of,
)
from .native import inlined, kernel
from .records import Job


@inlined
def scaling_at(handle: int) -> int:
    return data_of(handle) if handle else 0


@inlined
def gather(job: Job, handle: int, origin: int, scaling: int, order: int, block: Block, to: Matrix) -> None:
    """Read the block's rows of X or y."""
    source, row_bytes = data_of(handle), stride_of(handle, 0)
    if origin >= 0:
        source, order = source + (block.position - origin) * row_bytes, 0
    elif not order:
        source += block.position * row_bytes
    gather_rows(
        to.data, to.stride, to.rows, to.columns, source, type_code_of(handle), row_bytes, stride_of(handle, 1),
        int64_at(order), float64_at(scaling_at(scaling)), float64_at(data_of(job.results)),
    )  # fmt: skip


@inlined
def set_one_hot(y: Matrix, row: int, index: int) -> None:
    one_hot(advance(y.data, row * y.stride), y.columns, index)


@kernel
def gather_targets(job: Job, order: int, block: Block, y: Matrix, weights: Pointer) -> None:
    if dimensions_of(job.y) == 2:
        gather(job, job.y, job.y_origin, job.y_scaling, order, block, y)
    else:
        labels, label_bytes = data_of(job.y), stride_of(job.y, 0)
        for row in range(block.rows):
            set_one_hot(y, row, int64_at(labels + row_number(order, block.position, row) * label_bytes)[0])
    if job.weights:
        for row in range(block.rows):
            weights[row] = float64_at(data_of(job.weights))[row_number(order, block.position, row)]
    else:
        for row in range(block.rows):
            weights[row] = 1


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
