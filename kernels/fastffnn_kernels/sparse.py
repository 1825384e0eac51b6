"""The first layer for CSR input: only the weights of the non-zero inputs are touched."""

from .blocks import Block, row_number, weights_of
from .gathering import add_scaled_row, copy_row, one_hot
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
def _value(handle: int, i: int) -> float:
    return float32_at(data_of(handle))[i] if stride_of(handle, 0) == 4 else float64_at(data_of(handle))[i]


@inlined
def _add_scaled(to: Pointer, to_step: int, value: float, source: Pointer, step: int, count: int) -> None:
    factor = as_element(to, value)
    if step == 1 and to_step == 1:
        add_scaled_row(to, source, factor, count)
    else:
        for j in range(count):
            to[j * to_step] += factor * source[j * step]


@kernel
def sparse_forward(job: Job, layer: Layer, operation: Operation, block: Block) -> None:
    z, W = outputs_of(layer, block, layer.a, 0, layer.outputs), weights_of(layer, block.parameters)
    floor = as_element(z.data, operation.scalar)
    for row in range(block.rows):
        number, z_row = row_number(block, row), advance(z.data, row * z.stride)
        copy_row(z_row, biases_of(layer, block), z.columns)
        for entry in range(_integer(job.X_pointers, number), _integer(job.X_pointers, number + 1)):
            W_row = advance(W.data, _integer(job.X_indices, entry) * W.stride)
            _add_scaled(z_row, 1, _value(job.X, entry), W_row, W.column_stride, z.columns)
        for j in range(z.columns):
            z_row[j] = floor if z_row[j] < floor else z_row[j]


@kernel
def add_sparse_gradient(
    job: Job, layer: Layer, operation: Operation, block: Block, sums: Matrix, gain: float, is_fresh: bool
) -> None:
    for i in range(sums.rows if is_fresh else 0):
        one_hot(advance(sums.data, i * sums.stride), sums.columns, -1)  # zeros, padding included
    first_input, left = operation.top, operation.left
    if layer.is_flipped:
        first_input, left, sums = left, first_input, transposed(sums)
    delta = outputs_of(layer, block, layer.delta, left, left + sums.columns)
    for row in range(block.rows):
        number, delta_row = row_number(block, row), advance(delta.data, row * delta.stride)
        for entry in range(_integer(job.X_pointers, number), _integer(job.X_pointers, number + 1)):
            i = _integer(job.X_indices, entry) - first_input
            if 0 <= i < sums.rows:
                to = advance(sums.data, i * sums.stride)
                _add_scaled(to, sums.column_stride, gain * _value(job.X, entry), delta_row, 1, sums.columns)
