"""Where things are: a slab of a batch in the data, and a block of its rows in scratch."""

from typing import NamedTuple

from .memory import Matrix, Pointer, advance, data_of, int32_at, stride_of
from .native import inlined
from .records import ORDER_BYTES, Job, Layer


class Slab(NamedTuple):
    """As much of a batch as is worked on at once."""

    epoch: int
    batch: int
    position: int  # of its first row in the epoch
    rows: int
    batch_rows: int
    is_first: bool  # of its batch
    is_last: bool
    divisor: float


class Block(NamedTuple):
    """Rows that go through the layers together."""

    parameters: Pointer
    partial: Pointer  # a sum of gradients, laid out as the parameters are
    piece: Pointer  # the worker's own room for one piece of a gradient
    activations: Pointer
    capacity: int
    top: int  # its first row in the activations
    rows: int
    position: int  # of its first row in the epoch
    order: int  # the address of its row numbers, or 0 if the rows go in order
    following: int  # how many rows on this worker's next block begins
    weights: Pointer  # one per row
    losses: Pointer
    panel: Pointer
    constants: Pointer  # `ZEROS` zeros and a one


@inlined
def in_scratch(block: Block, offset: int, stride: int, left: int, right: int) -> Matrix:
    data = advance(block.activations, offset * block.capacity + block.top * stride + left)
    return Matrix(data, block.rows, right - left, stride, 1)


@inlined
def weights_of(layer: Layer, vector: Pointer) -> Matrix:
    """As (in, out), however they are stored."""
    stride, column_stride = (1, layer.stride) if layer.is_flipped else (layer.stride, 1)
    return Matrix(advance(vector, layer.offset), layer.inputs, layer.outputs, stride, column_stride)


@inlined
def order_from(job: Job, epoch: int, position: int) -> int:
    return data_of(job.orders) + epoch * stride_of(job.orders, 0) + ORDER_BYTES * position if job.orders else 0


@inlined
def row_number(block: Block, row: int) -> int:
    return int32_at(block.order)[row] if block.order else block.position + row
