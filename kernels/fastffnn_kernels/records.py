"""The tables that Python writes and kernels read. A field marked "handle" is the `id` of a live NumPy array, or 0."""

import struct
from collections.abc import Sequence
from enum import IntEnum
from functools import cache
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

_WORD = np.dtype(np.int64)
ORDER_BYTES = 4  # row numbers are int32


class Layer(NamedTuple):
    """Offsets and strides count elements."""

    inputs: int
    outputs: int
    # In the parameter vector, `stored_rows` rows of weights are followed by the biases.
    offset: int
    is_flipped: int  # stored as (out, in), where (in, out) would leave most lanes empty
    stored_rows: int
    stride: int
    # In scratch. These offsets are per row: a matrix begins at its offset times the scratch's capacity in rows.
    a: int
    a_stride: int
    delta: int
    saved: int  # f'(z), or for ReLU `a` itself; in the last layer, the targets
    # The same for the layer below, or for the inputs.
    below: int
    below_stride: int
    below_delta: int
    below_saved: int


class Action(IntEnum):
    # On a block of samples. `left:right` are the columns; for FORWARD and BACKWARD, those of the layer below.
    GATHER = 0
    FORWARD = 1  # into `matrix`, with `scalar` as its floor
    APPLY = 2  # a rule, to `matrix` and `other`
    DROP_OUT = 3  # at the rate `scalar`
    TARGETS = 4
    UNIT_TARGETS = 5  # every row's target is 1 for output `left`, which makes the residuals a row of the Jacobian
    SCORE = 6
    BACKWARD = 7
    EMIT = 8  # `matrix`, to these columns of output `slot`; in the targets' units if `scalar` is 1
    TALLY = 9
    CENTRE = 10  # once a slab, for sparse X that is scaled: the share of z that the offsets `left:right` give
    # On the piece `[top:bottom, left:right]` of a layer as it is stored. Its gradient is in the partial sum if `other`
    # is 1, and else in the worker's own room, with rows `stride` apart.
    GRADIENT = 11  # if `slot` is 1, it fetches the next rows of X meanwhile
    DESCEND = 12  # plain SGD: the gradient's product adds itself to the weights
    ADD_PARTIALS = 13
    OUTER_STEP = 14  # one sample's gradient is an outer product, which the step forms as it goes
    STEP = 15  # its L2 term goes to `slot`


class Method(IntEnum):
    """How a product or a row is summed. It follows from the shapes alone, since it fixes the rounding."""

    TILES = 0
    ONE_ROW = 1  # several sums per column, to hide the latency of the one chain
    DOTS = 2  # the right operand is stored transposed, and is read as it is
    PACKED = 3  # the right operand is stored transposed, and is turned round a panel at a time
    SKIPPING = 4  # one row after ReLU: the weights of its zeros, about half, are never read
    ACROSS_ROWS = 5  # for a rule on few columns: a row in each lane


class Operation(NamedTuple):
    action: int
    layer: int = 0
    left: int = 0
    right: int = 0
    top: int = 0
    bottom: int = 0
    method: int = Method.TILES
    rule: int = 0  # the address of a compiled rule
    matrix: int = 0  # offsets in scratch, as a layer's are
    other: int = 0
    stride: int = 0
    scalar: float = 0.0
    slot: int = 0
    owner: int = -1  # the worker that steps this piece, if it should claim its weights during GRADIENT


class Task(NamedTuple):
    """Operations `first:last`, done to share number `share` of a slab's rows, `block` rows at a time."""

    first: int
    last: int
    share: int
    shares: int
    block: int


class Plan(NamedTuple):
    """What is done to each slab of rows, and where in scratch."""

    layers: int  # handle
    operations: int  # handle
    tasks: int  # handle
    phases: int  # handle: the first task of each phase, and one past the last. A phase waits for the one before
    phase_count: int
    slab: int  # rows
    reads_in_place: int  # the first product takes its rows straight from X
    capacity: int  # rows of activations
    is_private: int  # each worker has activations of its own; otherwise all share the slab's
    partials: int  # gradient sums in scratch; with none, a block's gradient goes straight into its step
    slots: int
    vector_size: int  # of the parameter vector
    # Offsets into scratch, whose start holds each row's loss.
    row_weights: int
    centres: int  # one row of the first z for each CENTRE
    centre_count: int
    shared: int
    first_partial: int
    first_worker: int
    worker_size: int
    panel: int  # these two are within a worker's part
    piece_gradient: int


class Job(NamedTuple):
    """One call: slabs `start:stop` of some epochs, numbered epoch by epoch and batch by batch."""

    plan: int  # handle
    state: int  # handle: the parameter vector and its two moments
    scratch: int
    claims: int  # handle
    start: int
    stop: int
    epoch_rows: int
    batch_size: int
    orders: int  # handle: (epochs, count) row numbers, or 0 for all rows in order
    places: int  # handle: which row of the output each row goes to, or 0 for their own order
    X: int  # handle: the rows, one row of objects that are their columns, or a CSR matrix's values
    X_origin: int  # -1, or X is a copy of the rows from this place in the order on
    X_scaling: int  # handle: the rows (mean, 1 / scale, scale)
    X_indices: int  # handle
    X_pointers: int  # handle
    X_offsets: int  # handle: this and the next two are a `sparse.Centring`
    X_slots: int
    X_full: int
    y: int  # handle: values, or 1-D class indices
    y_origin: int
    y_scaling: int  # handle
    weights: int  # handle
    factors: int  # handle: more weights, one for each class, or for all rows if there are no `classes`
    classes: int  # handle
    outputs: int  # the `id` of a tuple of the arrays that EMIT writes to
    results: int  # handle: see `Result`
    loss_cap: float
    # Only training reads the rest.
    learning_rates: int  # handle
    divisors: int  # handle
    key: int
    first_epoch: int
    steps: int  # taken before the first slab of the first epoch
    momentum: float
    nesterov: float
    beta2: float
    epsilon: float
    raw_epsilon: float
    weight_decay: float
    l2: float
    batch_l2: float


class RowJob(NamedTuple):
    """A prediction for a few samples."""

    layers: int  # handle
    operations: int  # handle: FORWARD and APPLY
    operation_count: int
    state: int  # handle
    row_size: int  # of scratch
    X_scaling: int  # handle
    y_scaling: int  # handle
    # Only calls from Python read the rest.
    most_rows: int
    dtype: int  # the `id` of the result's
    is_flat: int  # the result has no axis for its one output


class Result(IntEnum):
    """Places in a job's float64 results."""

    BAD_INPUT = 0
    BATCH_LOSS = 1  # summed over the rows so far
    FIRST_LOSS = 2
    WORST_LOSS = 3
    STEPS = 4  # batches finished
    EPOCHS = 5  # from here on, for each epoch: its loss, then each slot's L2 term, as means over its batches


@cache
def dtype_of(kind: Any) -> np.dtype:
    return np.dtype([(name, field_type) for name, field_type in kind.__annotations__.items()], align=True)


@cache
def _packer(kind: Any) -> Any:
    return struct.Struct("".join("d" if field is float else "q" for field in kind.__annotations__.values())).pack


def pack(kind: Any, *records: Sequence[Any]) -> np.ndarray:
    """A table of records, each a `kind` or a plain tuple of its fields."""
    return np.frombuffer(b"".join(starmap(_packer(kind), records)), _WORD)


pack_job = _packer(Job)  # into bytes, as an array around them would add to every call
