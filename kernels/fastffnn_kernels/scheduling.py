"""Sharing a planner's operations among workers: phases, tasks, and each one's place in scratch."""

from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from .layout import round_up
from .planning import Planner
from .products import PANEL_BYTES
from .records import Action, Operation, Plan, Task, pack, pack_all

_MOST_SHARES_PER_WORKER = 8  # several, so that a slow core is helped out


class Schedule(NamedTuple):
    plan: Plan
    packed: np.ndarray
    tables: tuple[np.ndarray, ...]  # keeps alive what the plan has handles of
    task_count: int
    workers: int
    scratch_bytes: int


class _Phases:
    def __init__(self, planner: Planner) -> None:
        self.planner = planner
        self.operations: list[Operation] = []
        self.phases: list[list[Task]] = []

    def by_rows(self, run: list[Operation]) -> None:
        """Every task does all of these to its share of the slab's rows."""
        planner, workers = self.planner, self.planner.request.workers
        shares = planner.partials if planner.partials > 1 else min(workers, planner.slab)
        if planner.is_private and not planner.has_gradient and workers > 1:
            shares *= max(1, min(_MOST_SHARES_PER_WORKER, planner.slab // (workers * planner.block)))
        if run:
            first, last = len(self.operations), len(self.operations) + len(run)
            self.phases.append([Task(first, last, share, shares, planner.block) for share in range(shares)])
            self.operations += run

    def by_runs(self, runs: list[list[Operation]]) -> None:
        """Each task does one run to all of the slab's rows."""
        edges = accumulate(map(len, runs), initial=len(self.operations))
        self.phases.append([Task(first, last, 0, 1, self.planner.slab) for first, last in pairwise(edges)])
        self.operations += [operation for run in runs for operation in run]


def schedule(planner: Planner) -> Schedule:
    phases, pieces = _Phases(planner), list(planner.pieces())
    run: list[Operation] = []
    for operation in planner.per_sample():
        if _goes_by_columns(planner, operation):
            phases.by_rows(run)
            phases.by_runs(_column_shares(planner, operation))
            run = []
        else:
            run.append(operation)
    phases.by_rows(run + (pieces if planner.partials > 1 else []))
    if planner.has_gradient:
        phases.by_runs(_deal(planner, pieces))
    elif planner.request.goal == "loss":
        phases.by_runs([[Operation(Action.TALLY)]])
    return _assemble(planner, phases, pieces)


def _goes_by_columns(planner: Planner, operation: Operation) -> bool:
    if planner.is_private or planner.request.workers == 1 or operation.action not in (Action.FORWARD, Action.BACKWARD):
        return False
    needs_whole_rows = operation.action == Action.FORWARD and planner.network.names[operation.layer] == "softmax"
    return planner.splits(planner.layers[operation.layer]) and not (needs_whole_rows and operation.rule)


def _column_shares(planner: Planner, operation: Operation) -> list[list[Operation]]:
    width, workers = planner.panel_width, planner.request.workers
    panels = -(-operation.right // width)
    edges = sorted({min(operation.right, -(-panels * i // workers) * width) for i in range(workers + 1)})
    return [[operation._replace(left=left, right=right)] for left, right in pairwise(edges)]


def _deal(planner: Planner, pieces: list[Operation]) -> list[list[Operation]]:
    """Give each worker one stretch of a large layer's pieces, and those of small layers to whoever has least."""
    workers = planner.request.workers
    hands: list[list[Operation]] = [[] for _ in range(workers)]
    loads = [0] * workers
    for index in range(len(planner.layers)):
        costs = {slot: _size(piece) for slot, piece in enumerate(pieces, 1) if piece.layer == index}
        total, so_far = sum(costs.values()), 0
        for slot, cost in costs.items():
            by_place = (2 * so_far + cost) * workers // (2 * total)
            worker = by_place if len(costs) > 4 * workers else loads.index(min(loads))
            hands[worker] += planner.finish(pieces[slot - 1], slot)
            loads[worker] += cost
            so_far += cost
    if planner.request.goal != "step":
        hands[loads.index(min(loads))].append(Operation(Action.TALLY))
    return hands


def _size(piece: Operation) -> int:
    return (piece.bottom - piece.top) * round_up(piece.right - piece.left, 16)


def _assemble(planner: Planner, phases: _Phases, pieces: list[Operation]) -> Schedule:
    layout, request, line = planner.layout, planner.request, planner.layout.line
    tasks = [task for phase in phases.phases for task in phase]
    first_tasks = np.array(list(accumulate(map(len, phases.phases), initial=0)), np.int64)
    tables = pack_all(planner.layers), pack_all(phases.operations), pack_all(tasks), first_tasks
    capacity = planner.block if planner.is_private else planner.slab
    activations, per_row = round_up(capacity * planner.row_size + line, line), round_up(planner.slab + line, line)
    first_partial = 2 * per_row + (0 if planner.is_private else activations)
    first_worker = first_partial + planner.partials * layout.vector_size
    panel = activations if planner.is_private else 0
    piece_gradient = panel + PANEL_BYTES // planner.itemsize
    worker_size = piece_gradient + max(map(_size, pieces), default=0) + 2 * line
    plan = Plan(
        layers=id(tables[0]),
        layer_count=len(planner.layers),
        operations=id(tables[1]),
        tasks=id(tables[2]),
        phases=id(tables[3]),
        phase_count=len(phases.phases),
        slab=planner.slab,
        drops_out=request.goal == "train",
        capacity=capacity,
        is_private=planner.is_private,
        partials=planner.partials,
        slots=len(pieces) if request.is_regularised else 0,
        vector_size=layout.vector_size,
        row_weights=per_row,
        shared=2 * per_row,
        first_partial=first_partial,
        first_worker=first_worker,
        worker_size=worker_size,
        panel=panel,
        piece_gradient=piece_gradient,
    )
    scratch_bytes = (first_worker + request.workers * worker_size) * planner.itemsize
    return Schedule(plan, pack(plan), tables, len(tasks), request.workers, scratch_bytes)
