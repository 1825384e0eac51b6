"""Back-propagation for one layer and one block of samples."""

import numpy as np

from .blocks import Block, in_scratch, weights_of
from .memory import Matrix, Pointer, advance, part, transposed
from .native import inlined, spliced
from .products import NOTHING_AHEAD, ZEROS, Ahead, Sum, multiply
from .randomness import draw, drop_units
from .records import Layer, Operation
from .rule_compiler import run_rule


@inlined
def outputs_of(layer: Layer, block: Block, offset: int, left: int, right: int) -> Matrix:
    """Some columns of the layer's `a`, `delta` or `saved`."""
    return in_scratch(block, offset, layer.a_stride, left, right)


@inlined
def inputs_of(layer: Layer, block: Block, offset: int, left: int, right: int) -> Matrix:
    """The same for the layer below."""
    return in_scratch(block, offset, layer.below_stride, left, right)


@inlined
def biases_of(layer: Layer, block: Block) -> Pointer:
    return advance(block.parameters, layer.offset + layer.stored_rows * layer.stride)


@inlined
def zeros(block: Block) -> Matrix:
    return Matrix(block.constants, 0, 0, 0, 0)


@inlined
def ones(block: Block) -> Matrix:
    """One for each sample."""
    return Matrix(advance(block.constants, ZEROS), 1, block.rows, 0, 0)


@spliced
def forward(layer: Layer, operation: Operation, block: Block, below: Matrix, ahead: Ahead) -> None:
    """z = a_below @ W + b, or the share of it that comes from some of the inputs. The floor makes ReLU part of it."""
    W = part(weights_of(layer, block.parameters), operation.left, operation.right, 0, layer.outputs)
    z = outputs_of(layer, block, operation.matrix, 0, layer.outputs)
    start = zeros(block) if operation.left else Matrix(biases_of(layer, block), 1, layer.outputs, 0, 1)
    multiply(below, W, z, Sum(start, 1.0, operation.scalar), operation.method, block.panel, ahead)


@inlined
def apply(operation: Operation, block: Block, scalars: Pointer) -> None:
    """An element-wise rule: a = f(z), saving f'(z) in training, or δ *= f'(z)."""
    first = in_scratch(block, operation.matrix, operation.stride, operation.left, operation.right)
    second = in_scratch(block, operation.other, operation.stride, operation.left, operation.right)
    scalars[0] = operation.scalar
    run_rule(
        operation.rule, operation.method, first.rows, first.columns, scalars, scalars, first.data, first.data,
        first.data, first.stride, second.data, second.stride, first.data, first.stride,
    )  # fmt: skip


@inlined
def drop_out(layer: Layer, operation: Operation, block: Block, key: int) -> None:
    a, saved = outputs_of(layer, block, layer.a, 0, 0), outputs_of(layer, block, layer.saved, 0, 0)
    threshold, gain = np.int64(operation.scalar * 2**31), 1 / (1 - operation.scalar)
    for row in range(block.rows):
        a_row, saved_row = advance(a.data, row * a.stride), advance(saved.data, row * a.stride)
        drop_units(a_row, saved_row, operation.left, operation.right, draw(key, block.position + row), threshold, gain)


@spliced
def backward(layer: Layer, operation: Operation, block: Block) -> None:
    """δ @ W.T, which the slopes then turn into the residuals of the layer below."""
    delta = outputs_of(layer, block, layer.delta, 0, layer.outputs)
    W = part(weights_of(layer, block.parameters), operation.left, operation.right, 0, layer.outputs)
    below = inputs_of(layer, block, layer.below_delta, operation.left, operation.right)
    multiply(delta, transposed(W), below, Sum(zeros(block), 1.0, -np.inf), operation.method, block.panel, NOTHING_AHEAD)


@inlined
def gradient_factors(layer: Layer, operation: Operation, block: Block) -> tuple[Matrix, Matrix]:
    """The gradient is a_below.T @ δ, or its transpose for a flipped layer. For the biases, a_below is 1."""
    top, bottom, left, right = operation.top, operation.bottom, operation.left, operation.right
    if top == layer.stored_rows:
        return ones(block), outputs_of(layer, block, layer.delta, left, right)
    if layer.is_flipped:
        delta = outputs_of(layer, block, layer.delta, top, bottom)
        return transposed(delta), inputs_of(layer, block, layer.below, left, right)
    below = inputs_of(layer, block, layer.below, top, bottom)
    return transposed(below), outputs_of(layer, block, layer.delta, left, right)
