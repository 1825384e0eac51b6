"""The first layer for CSR input: only the weights of the non-zero inputs are touched."""

from .blocks import Block, row_number, weights_of
from .layers import biases_of, outputs_of
from .memory import (
    Matrix,
    Pointer,
    advance,
    as_element,
    data_of,
    float32_at,
    float64_at,
    int32_at,
    int64_at,
    stride_of,
    transposed,
)
from .native import inlined, kernel
from .records import Job, Layer, Operation


@inlined
def _integer(handle: int, i: int) -> int:
    return int32_at(data_of(handle))[i] if stride_of(handle, 0) == 4 else int64_at(data_of(handle))[i]


@inlined
def _add_scaled(job: Job, entry: int, to: Pointer, to_step: int, source: Pointer, step: int, count: int) -> None:
    value = float32_at(data_of(job.X))[entry] if stride_of(job.X, 0) == 4 else float64_at(data_of(job.X))[entry]
    factor = as_element(to, value)
    if step == 1 and to_step == 1:  # spelled out so that it is vectorised
        for j in range(count):
            to[j] += factor * source[j]
    else:
        for j in range(count):
            to[j * to_step] += factor * source[j * step]


@kernel
def sparse_forward(job: Job, order: int, layer: Layer, operation: Operation, block: Block) -> None:
    left = operation.left
    z, W = outputs_of(layer, block, layer.a, left, operation.right), weights_of(layer, block.parameters)
    biases, floor = biases_of(layer, block, left), as_element(z.data, operation.floor)
    for row in range(block.rows):
        number, z_row = row_number(order, block.position, row), advance(z.data, row * z.stride)
        for j in range(z.columns):
            z_row[j] = biases[j]
        for entry in range(_integer(job.X_pointers, number), _integer(job.X_pointers, number + 1)):
            W_row = advance(W.data, _integer(job.X_indices, entry) * W.stride + left * W.column_stride)
            _add_scaled(job, entry, z_row, 1, W_row, W.column_stride, z.columns)
        for j in range(z.columns):
            z_row[j] = floor if z_row[j] < floor else z_row[j]


@kernel
def add_sparse_gradient(
    job: Job, order: int, layer: Layer, operation: Operation, block: Block, sums: Matrix, is_fresh: bool
) -> None:
    if is_fresh:
        for i in range(sums.rows):
            for j in range(sums.columns):
                sums.data[i * sums.stride + j] = 0
    first_input, left = operation.top, operation.left
    if layer.is_flipped:
        first_input, left, sums = left, first_input, transposed(sums)
    delta = outputs_of(layer, block, layer.delta, left, left + sums.columns)
    for row in range(block.rows):
        number, delta_row = row_number(order, block.position, row), advance(delta.data, row * delta.stride)
        for entry in range(_integer(job.X_pointers, number), _integer(job.X_pointers, number + 1)):
            i = _integer(job.X_indices, entry) - first_input
            if 0 <= i < sums.rows:
                _add_scaled(
                    job, entry, advance(sums.data, i * sums.stride), sums.column_stride, delta_row, 1, sums.columns
                )
