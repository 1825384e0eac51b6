"""Offsets, padding and strides, all in one place."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from . import target
from .records import Layer

_FLIP_GAIN = 0.9
_SPARSE_WIDTH = 1024  # wider inputs are likely to be sparse, and a non-zero's weights should then be adjacent
_PAGE = 4096


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def aligned(size: int, dtype: np.dtype) -> np.ndarray:
    """A vector that starts on a cache line."""
    spare = np.zeros(size + target.CACHE_LINE, dtype)
    return spare[-spare.ctypes.data % target.CACHE_LINE // dtype.itemsize :][:size]


class Layout:
    """Where one network's parameters are in its vector, and its activations in scratch."""

    def __init__(self, sizes: Sequence[int], dtype: np.dtype, is_relu: Sequence[bool]) -> None:
        self.sizes, self.dtype = sizes, dtype
        self.lanes, self.line = target.lanes(dtype.itemsize), target.CACHE_LINE // dtype.itemsize
        self._is_relu = [False, *is_relu, False]
        self._storage, offset = [], 0
        for inputs, outputs in pairwise(sizes):
            is_flipped = self._gains_by_flipping(inputs, outputs)
            rows, columns = (outputs, inputs) if is_flipped else (inputs, outputs)
            self._storage.append((offset, is_flipped, rows, self.stride(columns)))
            offset = round_up(offset + rows * self.stride(columns) + self.stride(outputs), self.line)
        # A third of a page past a whole one: a parameter and its moments then never share the low address bits.
        page = _PAGE // dtype.itemsize
        self.vector_size = round_up(offset, page) + 21 * self.line if offset > page else offset
        self.layers = self.in_scratch(holds_inputs=True, holds_input_residuals=False)[0]

    def _gains_by_flipping(self, inputs: int, outputs: int) -> bool:
        """Count the vector instructions per sample. Summing a dot product's lanes takes about three."""
        straight, flipped = inputs * -(-outputs // self.lanes), outputs * (-(-inputs // self.lanes) + 3)
        return outputs < (2 * self.lanes if inputs <= _SPARSE_WIDTH else self.lanes) and flipped < _FLIP_GAIN * straight

    def stride(self, columns: int) -> int:
        """Whole vectors; for long rows, an odd number of cache lines, so that a column spreads over all cache sets."""
        lines = -(-columns // self.line)
        return (lines | 1) * self.line if lines >= 8 else round_up(columns, self.lanes)

    def in_scratch(self, *, holds_inputs: bool, holds_input_residuals: bool) -> tuple[list[Layer], int, int]:
        """The layers, and the scratch that a row needs for a forward pass and for a backward one too."""
        strides = [self.stride(size) for size in self.sizes]
        *a, forward = accumulate([strides[0] * holds_inputs, *strides[1:]], initial=0)
        *delta, end = accumulate([strides[0] * holds_input_residuals, *strides[1:]], initial=forward)
        extra = [0] + [0 if is_relu else stride for stride, is_relu in zip(strides[1:], self._is_relu[1:], strict=True)]
        *slopes, backward = accumulate(extra, initial=end)
        saved = [own if is_relu else slope for own, slope, is_relu in zip(a, slopes, self._is_relu, strict=True)]
        layers = []
        for i, (offset, is_flipped, stored_rows, stride) in enumerate(self._storage):
            stored = offset, is_flipped, stored_rows, stride
            own = a[i + 1], strides[i + 1], delta[i + 1], saved[i + 1]
            below = a[i], strides[i], delta[i], saved[i]
            layers.append(Layer(self.sizes[i], self.sizes[i + 1], *stored, *own, *below))
        return layers, forward, backward

    def views(self, vector: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Each layer's (out, in) weights and its biases, without the padding."""
        weights, biases = [], []
        for layer in self.layers:
            end = layer.offset + layer.stored_rows * layer.stride
            stored = vector[layer.offset : end].reshape(layer.stored_rows, layer.stride)
            weights.append(stored[:, : layer.inputs] if layer.is_flipped else stored[:, : layer.outputs].T)
            biases.append(vector[end : end + layer.outputs])
        return weights, biases
