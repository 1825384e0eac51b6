"""How a request is cut up: slabs, blocks, partial sums, segments and pieces.

Each cut fixes the order of some sum, so it follows from the shapes alone. The number of workers matters only in
`scheduling`, which is why the bits never depend on it. Work is counted in vector multiply-adds.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from . import rules
from .expression import Expression, walk
from .layout import Layout, round_up
from .tiles import MOST_VECTORS

# A slab is the most that is done between two looks at Ctrl-C, and the most input that is converted at once.
SLAB_ROWS, _SLAB_WORK, _SLAB_VALUES = 1 << 14, 1 << 29, 1 << 21
_SHARED_BYTES, _BLOCK_BYTES = 16 << 20, 8 << 20  # these bound the scratch
# Blocks of 48 rows ran 8% slower on narrow layers. Weights beyond the cache are read once per block, so those get more.
_BLOCK_ROWS, _LARGE_BLOCK_ROWS, _LARGE_WEIGHTS_BYTES = 144, 288, 512 << 10
_IN_PLACE_BYTES = 192 << 10  # a block of X and the next fit the second-level cache; 800 KiB ran at half the speed
_IN_PLACE_OUTPUTS = 256  # beyond this, gathering is too small a share of the layer to matter
_PIECE_BYTES, _LARGEST_PIECE_BYTES = 16 << 10, 256 << 10  # 8 to 32 KiB ran alike
_SMALLEST_PIECE_BYTES = 4 << 10
_PIECE_COLUMNS = 2048  # long rows let the step stream its three vectors: 64 columns ran 5% slower
_ROWS_PER_PARTIAL, _MOST_SHARES = 64, 16
# A segment is worth a hand-over, and has far more weights than the share of z that it passes on.
_SEGMENT_WORK, _SEGMENT_INPUTS, _SEGMENT_INPUTS_PER_ROW = 25_000, 64, 3
_COPY_WORK = 3  # for a value that is read on its own
_FEW_ROWS_WORK = 60_000  # 10 to 25 µs; beyond it, threads make up for the 12 µs that following a plan costs

Rule = str | Expression


class Network:
    def __init__(
        self, sizes: Sequence[int], dtype: np.dtype, activations: Sequence[Rule], loss: Rule, dropout: Sequence[float]
    ) -> None:
        self.activations, self.loss, self.dropout = activations, loss, (*dropout, 0.0)
        self.names = [rule if isinstance(rule, str) else "" for rule in activations]
        self.layout = layout = Layout(sizes, dtype, [name == "relu" for name in self.names[:-1]])
        self.vectors = [layer.stored_rows * layer.stride // layout.lanes for layer in layout.layers]
        nodes = [len(walk(rules.activation(rule))) for rule in activations]
        by_rules = sum(6 * count * layer.a_stride for count, layer in zip(nodes, layout.layers, strict=True))
        self._all_vectors = sum(self.vectors)
        self._first_work = self.vectors[0] + 4 * sizes[0] // layout.lanes
        self._other_work = self._all_vectors - self.vectors[0] + by_rules // layout.lanes + 20
        self.few_rows = _FEW_ROWS_WORK // (self._first_work + self._other_work)  # as many as are done without a plan

    def work(self, goal: str, rows: int, sparsity: int) -> int:
        """Roughly: the passes over the rows, and the traffic over the weights."""
        if goal == "copy":
            return _COPY_WORK * self.layout.sizes[0] * rows
        forward = (self._first_work // (sparsity or 1) + self._other_work) * rows
        if goal in ("train", "gradient", "residuals"):
            return forward * 3 + self._all_vectors * 16
        passes = 1 + self.layout.sizes[-1] if goal == "jacobian" else 1
        return forward * passes + (0 if sparsity else self._all_vectors * 4)


class Request(NamedTuple):
    # "row", "predict", "logits", "forward", "residuals", "jacobian", "loss", "gradient", "train", "step" or "copy"
    goal: str
    batch_size: int
    workers: int
    sparsity: int = 0  # 0 for dense X, else about how many times cheaper its first layer is
    full_columns: int | None = None  # for sparse X that is scaled: see `sparse.py`
    is_plain: bool = False  # X has the network's dtype and units, and its rows are contiguous and taken in order
    optimizer: str = ""
    is_regularised: bool = False


def power_of_two(most: int) -> int:
    return 1 << max(1, most).bit_length() - 1


def _evenly(count: int, most: int) -> int:
    """The size of the fewest equal parts that are no larger than `most`."""
    return -(-count // -(-count // max(1, most)))


class Cuts:
    def __init__(self, network: Network, request: Request) -> None:
        self.network, self.request, self.layout = network, request, network.layout
        goal, self.itemsize = request.goal, network.layout.dtype.itemsize
        self.has_gradient = goal in ("gradient", "train", "step")
        self.goes_back = self.has_gradient or goal in ("residuals", "jacobian")
        self.layers, forward, backward = self.layout.in_scratch(
            holds_inputs=not request.sparsity, holds_input_residuals=goal == "jacobian"
        )
        self.row_size = backward if self.goes_back or goal == "loss" else forward
        if goal == "copy":
            self.row_size = self.layers[0].below_stride
        self._weight_bytes = self.layout.vector_size * self.itemsize
        most = self._most_rows()
        self.partials = self._partials(min(request.batch_size, most))
        self.segments = [self._segments(index) for index in range(len(self.layers))]
        self.segment_sums = []  # where each layer's later segments put their shares of z
        for layer, segments in zip(self.layers, self.segments, strict=True):
            self.segment_sums.append([self.row_size + i * layer.a_stride for i in range(len(segments) - 1)])
            self.row_size += (len(segments) - 1) * layer.a_stride
        self.is_private = bool(self.partials) or not (self.has_gradient or any(self.segment_sums))
        most = most if self.is_private else min(most, _SHARED_BYTES // (self.row_size * self.itemsize))
        self.slab = _evenly(request.batch_size, most)
        if self.has_gradient and not self.partials and (self.slab < request.batch_size or goal != "train"):
            self.partials = 1
        gains_in_place = self.is_private and not self.goes_back and self.layers[0].outputs <= _IN_PLACE_OUTPUTS
        self.reads_in_place = request.is_plain and gains_in_place
        self.block = self._block()

    def _most_rows(self) -> int:
        goal, sparsity, sizes = self.request.goal, self.request.sparsity, self.layout.sizes
        row_work = self.network.work(goal, 1, sparsity) - self.network.work(goal, 0, sparsity)
        return min(SLAB_ROWS, _SLAB_VALUES // (sizes[-1] + (0 if sparsity else sizes[0])), _SLAB_WORK // row_work)

    def _partials(self, rows: int) -> int:
        """Each partial sum of the gradient should be far cheaper to write and add than the rows that it sums."""
        rows_each = max(_ROWS_PER_PARTIAL, self.layout.vector_size // self.row_size)
        count = min(_MOST_SHARES, rows // rows_each, _SHARED_BYTES // self._weight_bytes)
        return power_of_two(count) if count > 1 and self.has_gradient else 0

    def _segments(self, index: int) -> list[tuple[int, int]]:
        """Ranges of a layer's inputs, for workers to share in place of its rows: then no weight leaves its core."""
        layer, request, rows = self.layers[index], self.request, self.request.batch_size
        work = self.network.vectors[index] * (3 * rows + 16 if self.goes_back else rows + 4)
        fewest_inputs = max(_SEGMENT_INPUTS, _SEGMENT_INPUTS_PER_ROW * rows)
        count = power_of_two(min(_MOST_SHARES, work // _SEGMENT_WORK, layer.inputs // fewest_inputs))
        is_direct = request.goal == "row" or (rows <= self.network.few_rows and not self.has_gradient)
        if self.partials or layer.is_flipped or is_direct or request.goal == "copy" or (request.sparsity and not index):
            count = 1
        return self._ranges(layer.inputs, count)

    def _ranges(self, width: int, count: int) -> list[tuple[int, int]]:
        return list(pairwise(min(width, round_up(width * i // count, self.layout.line)) for i in range(count + 1)))

    def centres(self) -> list[tuple[int, int]]:
        """Ranges of the inputs, for workers to share the product of a sparse matrix's offsets and the weights."""
        if self.request.full_columns is None:
            return []
        inputs, work = self.layers[0].inputs, 4 * self.network.vectors[0]
        return self._ranges(inputs, power_of_two(min(_MOST_SHARES, work // _SEGMENT_WORK, inputs // _SEGMENT_INPUTS)))

    def _block(self) -> int:
        most = _BLOCK_ROWS if self._weight_bytes < _LARGE_WEIGHTS_BYTES else _LARGE_BLOCK_ROWS
        most = max(1, min(most, self.slab, _BLOCK_BYTES // (self.row_size * self.itemsize)))
        if self.reads_in_place:
            return min(most, round_up(1 + _IN_PLACE_BYTES // (self.layers[0].inputs * self.itemsize), 24))
        return _evenly(-(-self.slab // self.partials), most) if self.partials > 1 else most

    def pieces(self, index: int) -> Iterator[tuple[int, int, int, int]]:
        """Left, right, top and bottom of pieces of a stored layer whose gradient stays in cache until its step."""
        layer, size = self.layers[index], min(_PIECE_BYTES * max(1, self.slab // 64), _LARGEST_PIECE_BYTES)
        if self.slab == 1 or (self.request.sparsity and not index):  # nothing to keep, or each scans all non-zeros
            size = _LARGEST_PIECE_BYTES
        elif self.partials > 1:  # the workers should get equal shares of the steps
            size = min(size, max(_SMALLEST_PIECE_BYTES, self._weight_bytes // _MOST_SHARES))
        if layer.is_flipped:
            columns, height, segments = layer.inputs, layer.stored_rows, [(0, layer.stored_rows)]
            width = round_up(size // self.itemsize // height, MOST_VECTORS * self.layout.lanes)
        else:
            columns, width, segments = layer.outputs, min(layer.outputs, _PIECE_COLUMNS), self.segments[index]
            height = round_up(1 + size // self.itemsize // self.layout.stride(width), 24)  # whole tiles of any height
        for first, last in segments:
            for left in range(0, columns, width):
                for top in range(first, last, height):
                    yield left, min(left + width, columns), top, min(top + height, last)
