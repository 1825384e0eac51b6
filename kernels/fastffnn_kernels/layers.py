"""Back-propagation for one layer and one block of samples."""

import numpy as np

from .blocks import Block, in_scratch, weights_of
from .memory import Matrix, Pointer, advance, float64_at, part, stack, transposed
from .native import inlined, kernel
from .products import multiply
from .randomness import draw, drop_units
from .records import Layer, Operation
from .rule_compiler import run_rule


@inlined
def outputs_of(layer: Layer, block: Block, offset: int, left: int, right: int) -> Matrix:
    """Some columns of the layer's `a`, `delta` or `saved`."""
    return part(in_scratch(block, offset, layer.outputs, layer.a_stride), 0, block.rows, left, right)


@inlined
def inputs_of(layer: Layer, block: Block, offset: int, left: int, right: int) -> Matrix:
    """The same for the layer below."""
    return part(in_scratch(block, offset, layer.inputs, layer.below_stride), 0, block.rows, left, right)


@inlined
def biases_of(layer: Layer, block: Block, left: int) -> Pointer:
    return advance(block.parameters, layer.offset + layer.stored_rows * layer.stride + left)


@inlined
def forward(layer: Layer, operation: Operation, block: Block) -> None:
    """z = a_below @ W + b. The floor makes ReLU part of the product."""
    left, right = operation.left, operation.right
    below = inputs_of(layer, block, layer.below, 0, layer.inputs)
    W = part(weights_of(layer, block.parameters), 0, layer.inputs, left, right)
    z, biases = (
        outputs_of(layer, block, layer.a, left, right),
        Matrix(biases_of(layer, block, left), 1, right - left, 0, 1),
    )
    multiply(below, W, z, biases, operation.floor, operation.method, block.panel)


@inlined
def activate(layer: Layer, operation: Operation, block: Block) -> None:
    """a = f(z) in place. A rule for training also saves f'(z)."""
    if operation.rule:
        a = outputs_of(layer, block, layer.a, operation.left, operation.right)
        saved, none = outputs_of(layer, block, layer.saved, operation.left, operation.right), float64_at(0)
        run_rule(operation.rule, a.rows, a.columns, none, none, a.data, a.data, a.data, a.stride, saved.data, a.stride)


@inlined
def drop_out(layer: Layer, operation: Operation, block: Block, key: int) -> None:
    a, saved = outputs_of(layer, block, layer.a, 0, 0), outputs_of(layer, block, layer.saved, 0, 0)
    threshold, gain = np.int64(layer.dropout * 2**31), 1 / (1 - layer.dropout)
    for row in range(block.rows):
        a_row, saved_row = advance(a.data, row * a.stride), advance(saved.data, row * a.stride)
        drop_units(a_row, saved_row, operation.left, operation.right, draw(key, block.position + row), threshold, gain)


@kernel
def backward(layer: Layer, operation: Operation, block: Block, drops_out: int) -> None:
    """δ_below = (δ @ W.T) * f'(z_below)."""
    left, right = operation.left, operation.right
    delta, below = (
        outputs_of(layer, block, layer.delta, 0, layer.outputs),
        inputs_of(layer, block, layer.below_delta, left, right),
    )
    W = transposed(part(weights_of(layer, block.parameters), left, right, 0, layer.outputs))
    multiply(delta, W, below, Matrix(block.zeros, 0, 0, 0, 0), -np.inf, operation.method, block.panel)
    if operation.rule:
        saved, gain = inputs_of(layer, block, layer.below_saved, left, right), stack(1, float64_at(0))
        gain[0] = 1 / (1 - layer.below_dropout) if drops_out else 1.0
        data, stride = below.data, below.stride
        run_rule(operation.rule, below.rows, below.columns, gain, gain, data, data, data, stride, saved.data, stride)


@kernel
def add_gradient(layer: Layer, operation: Operation, block: Block, sums: Matrix, is_fresh: bool) -> None:
    """Add the block's a_below.T @ δ to `sums`, a piece of the gradient as it is stored. For biases, a_below is 1."""
    top, bottom, left, right = operation.top, operation.bottom, operation.left, operation.right
    one = stack(1, block.zeros)
    one[0] = 1
    if top == layer.stored_rows:
        a, b = Matrix(one, 1, block.rows, 0, 0), outputs_of(layer, block, layer.delta, left, right)
    elif layer.is_flipped:
        a = transposed(outputs_of(layer, block, layer.delta, top, bottom))
        b = inputs_of(layer, block, layer.below, left, right)
    else:
        a = transposed(inputs_of(layer, block, layer.below, top, bottom))
        b = outputs_of(layer, block, layer.delta, left, right)
    start = Matrix(block.zeros, 0, 0, 0, 0) if is_fresh else sums
    multiply(a, b, sums, start, -np.inf, operation.method, block.panel)
