"""The first layer for CSR input: only the weights of the non-zero inputs are touched.

Centring would fill the zeros in. So a scaled row is taken as `offsets + sparse part`, where the offsets are the same
for all rows: they add one row to `z` and one outer product to the gradient. That cancels badly where a mean is far from
zero, as in 1e7 ± 1. Such a column has few zeros, so it has no offset and counts as *full*: present in every row.
"""

from typing import NamedTuple

import numpy as np

from .blocks import Block, row_number, weights_of
from .gathering import number_at, numbers_of
from .layers import biases_of, ones, outputs_of, zeros
from .memory import (
    Matrix,
    Pointer,
    address_of,
    advance,
    as_element,
    data_of,
    float64_at,
    int32_at,
    int64_at,
    length_of,
    part,
    pointer_like,
    stride_of,
    transposed,
)
from .native import inlined, kernel
from .products import NOTHING_AHEAD, Sum, multiply
from .records import Job, Layer, Method, Operation, Plan, Result
from .row_loops import add_scaled_row, copy_row, one_hot
from .target import CACHE_LINE


class Centring(NamedTuple):
    offsets: np.ndarray  # what a zero is scaled to, or 0 in a full column; padded
    slots: np.ndarray  # each column's place in `full`, or -1
    full: np.ndarray

    @classmethod
    def of(cls, mean: np.ndarray, scale: np.ndarray, dtype: np.dtype) -> "Centring":
        # A mean beyond the deviation takes over half the rows to be non-zero. A constant column has a scale of 1, and
        # its gradient has to be exactly zero, or Adam would make steps out of the rounding.
        is_full = (np.abs(mean) > scale) | ((scale == 1) & (mean != 0))
        offsets = np.pad((np.where(is_full, 0, -mean) / scale).astype(dtype), (0, CACHE_LINE))
        return cls(offsets, np.where(is_full, is_full.cumsum() - 1, -1), np.flatnonzero(is_full))


@inlined
def _integer(handle: int, i: int) -> int:
    return int32_at(data_of(handle))[i] if stride_of(handle, 0) == 4 else int64_at(data_of(handle))[i]


@inlined
def _add_scaled(to: Pointer, to_step: int, value: float, source: Pointer, step: int, count: int) -> None:
    factor = as_element(to, value)
    if step == 1 and to_step == 1:
        add_scaled_row(to, source, factor, count)
    else:
        for j in range(count):
            to[j * to_step] += factor * source[j * step]


@kernel
def _add_rows(
    job: Job, block: Block, samples: Matrix, inputs: Matrix, first: int, gain: float, goes_back: bool
) -> None:
    """For each entry of the sparse part, add its input's row to its sample's row, or the reverse, times its value.

    `inputs` has a row for each input from `first` on. A full column's entries, which may be several or none, are summed
    in the panel before they are scaled.
    """
    full, sums, poison = length_of(job.X_full) if job.X_scaling else 0, float64_at(address_of(block.panel)), 0.0
    values = numbers_of(job.X)
    for slot in range(full):
        sums[slot] = 0
    for row in range(block.rows):
        number, sample = row_number(block, row), advance(samples.data, row * samples.stride)
        stop = _integer(job.X_pointers, number + 1)
        for entry in range(_integer(job.X_pointers, number), stop + full):
            column = _integer(job.X_indices, entry) if entry < stop else int64_at(data_of(job.X_full))[entry - stop]
            if not 0 <= column - first < inputs.rows:
                continue
            value = number_at(values, entry) if entry < stop else 0.0
            if job.X_scaling:
                means, slot = data_of(job.X_scaling), int64_at(data_of(job.X_slots))[column] if full else -1
                if entry >= stop:
                    value, sums[slot] = sums[slot] - float64_at(means)[column], 0
                elif slot >= 0:
                    sums[slot] += value
                    continue
                value *= float64_at(means + stride_of(job.X_scaling, 0))[column]
            theirs = advance(inputs.data, (column - first) * inputs.stride)
            if goes_back:
                _add_scaled(theirs, inputs.column_stride, gain * value, sample, 1, inputs.columns)
            else:
                _add_scaled(sample, 1, value, theirs, inputs.column_stride, inputs.columns)
                poison += as_element(sample, value) * 0
    if poison != 0:
        float64_at(data_of(job.results))[Result.BAD_INPUT.value] = 1


@inlined
def _offsets(job: Job, block: Block, first: int, count: int) -> Matrix:
    return Matrix(advance(pointer_like(block.panel, data_of(job.X_offsets)), first), 1, count, 0, 1)


@inlined
def _centre(job: Job, plan: Plan, layer: Layer, block: Block, number: int) -> Pointer:
    return advance(pointer_like(block.panel, job.scratch), plan.centres + number * layer.a_stride)


@kernel
def centre(job: Job, plan: Plan, layer: Layer, operation: Operation, block: Block) -> None:
    W = part(weights_of(layer, block.parameters), operation.left, operation.right, 0, layer.outputs)
    z = Matrix(_centre(job, plan, layer, block, operation.slot), 1, layer.outputs, 0, 1)
    offsets, into = _offsets(job, block, operation.left, W.rows), Sum(zeros(block), 1.0, -np.inf)
    multiply(offsets, W, z, into, operation.method, block.panel, NOTHING_AHEAD)


@kernel
def sparse_forward(job: Job, plan: Plan, layer: Layer, operation: Operation, block: Block) -> None:
    z, W = outputs_of(layer, block, layer.a, 0, layer.outputs), weights_of(layer, block.parameters)
    for row in range(block.rows):
        copy_row(advance(z.data, row * z.stride), z.data if row else biases_of(layer, block), z.columns)
        for number in range(0 if row else plan.centre_count):
            add_scaled_row(z.data, _centre(job, plan, layer, block, number), as_element(z.data, 1.0), z.columns)
    _add_rows(job, block, z, W, np.int64(0), 1.0, np.bool_(False))
    floor = as_element(z.data, operation.scalar)
    for row in range(block.rows):
        z_row = advance(z.data, row * z.stride)
        for j in range(z.columns):
            z_row[j] = floor if z_row[j] < floor else z_row[j]


@kernel
def add_sparse_gradient(
    job: Job, layer: Layer, operation: Operation, block: Block, sums: Matrix, gain: float, is_fresh: bool
) -> None:
    first_input, left, by_input = operation.top, operation.left, sums
    if layer.is_flipped:
        first_input, left, by_input = left, first_input, transposed(sums)
    delta = outputs_of(layer, block, layer.delta, left, left + by_input.columns)
    if job.X_scaling:
        total, offsets = Matrix(block.panel, 1, delta.columns, 0, 1), _offsets(job, block, first_input, by_input.rows)
        into = Sum(zeros(block), 1.0, -np.inf)
        multiply(ones(block), delta, total, into, np.int64(Method.ONE_ROW.value), block.panel, NOTHING_AHEAD)
        a, b = (total, offsets) if layer.is_flipped else (offsets, total)
        into = Sum(zeros(block) if is_fresh else sums, gain, -np.inf)
        multiply(transposed(a), b, sums, into, operation.method, block.panel, NOTHING_AHEAD)
    else:
        for i in range(sums.rows if is_fresh else 0):
            one_hot(advance(sums.data, i * sums.stride), sums.columns, -1)  # zeros, padding included
    _add_rows(job, block, delta, by_input, first_input, gain, np.bool_(True))
