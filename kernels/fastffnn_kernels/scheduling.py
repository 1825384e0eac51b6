"""Sharing a planner's operations among workers: phases, tasks, prefetching, and everything's place in scratch."""

from itertools import accumulate, groupby
from typing import NamedTuple

import numpy as np

from .layout import round_up
from .planning import Planner
from .products import PANEL_BYTES
from .records import Action, Operation, Plan, Task, pack, pack_all

_MOST_SHARES_PER_WORKER = 8  # several, so that a slow core is helped out
FETCH_ROWS = True
FETCH_BYTES = 128 << 10
LINES_PER_FETCH = 48
Run = list[Operation]


class Schedule(NamedTuple):
    plan: Plan
    packed: np.ndarray
    tables: tuple[np.ndarray, ...]  # keeps alive what the plan has handles of
    task_count: int
    workers: int
    scratch_bytes: int


def _size(piece: Operation) -> int:
    return (piece.bottom - piece.top) * piece.stride


class Scheduler:
    def __init__(self, planner: Planner) -> None:
        self._planner, self._workers, self._pieces = planner, planner.request.workers, list(planner.pieces())
        self._operations: Run = []
        self._phases: list[list[Task]] = []
        line = planner.layout.line
        self._capacity = planner.block if planner.is_private else planner.slab
        self._activations = round_up(self._capacity * planner.row_size + line, line)
        self._per_row = round_up(planner.slab + line, line)
        self._first_partial = 2 * self._per_row + (0 if planner.is_private else self._activations)
        self._fetches_parameters = (
            self._workers > 1
            and planner.partials > 1
            and (planner.layout.vector_size * planner.itemsize <= FETCH_BYTES)
        )

    def schedule(self) -> Schedule:
        planner, run = self._planner, list[Operation]()
        is_cut = [len(segments) > 1 for segments in planner.segments]
        for index, group in groupby(
            planner.per_sample(), lambda x: x[0] if x[0] is not None and is_cut[x[0]] else None
        ):
            operations = [operation for _, operation in group]
            if index is None:
                run += operations
                continue
            runs: list[Run] = [[] for _ in range(self._workers)]
            for segment in range(len(planner.segments[index])):
                runs[self._owner(index, segment)] += (planner.in_segment(x, index, segment) for x in operations)
            self._by_rows(run)
            self._by_runs(runs)
            run = []
        self._by_rows(run + (self._pieces if planner.partials > 1 else []))
        if planner.has_gradient:
            self._by_runs(self._updates())
        elif planner.request.goal == "loss":
            self._by_runs([[Operation(Action.TALLY)]])
        return self._assemble()

    def _owner(self, index: int, segment: int) -> int:
        return segment * self._workers // len(self._planner.segments[index])

    def _add_task(self, run: Run, share: int, shares: int, block: int) -> None:
        self._phases[-1].append(Task(len(self._operations), len(self._operations) + len(run), share, shares, block))
        self._operations += run

    def _by_rows(self, run: Run) -> None:
        """A phase in which every task does all of these to its share of the slab's rows."""
        planner, workers = self._planner, self._workers
        if not run:
            return
        shares = planner.partials if planner.partials > 1 else min(workers, planner.slab)
        if planner.is_private and not planner.has_gradient and workers > 1:
            shares *= max(1, min(_MOST_SHARES_PER_WORKER, planner.slab // (workers * planner.block)))
        rows = min(planner.block, -(-planner.slab // shares))
        if run[0].action == Action.GATHER:
            run = self._with_row_fetches(run, rows, 0, run[0].right)
        self._phases.append([])
        for share in range(shares):
            own = run
            if self._fetches_parameters:
                size, partial = planner.layout.used, self._first_partial + share * planner.layout.vector_size
                own = [
                    Operation(Action.FETCH_PARAMETERS, 0, 0, size),
                    *run[:3],
                    Operation(Action.FETCH_SCRATCH, 0, partial, partial + size, 1),
                    *run[3:],
                ]
            self._add_task(own, share, shares, planner.block)

    def _by_runs(self, runs: list[Run]) -> None:
        """A phase in which each task does one run to all of the slab's rows."""
        self._phases.append([])
        for run in runs:
            self._add_task(run, 0, 1, self._planner.slab)

    def _with_row_fetches(self, run: Run, rows: int, left: int, right: int) -> Run:
        """Spread requests for the next rows between the products, in bursts that the processor can have in flight."""
        planner = self._planner
        places = [
            i
            for i, x in enumerate(run)
            if x.action in (Action.FORWARD, Action.BACKWARD, Action.GRADIENT, Action.DESCEND)
        ]
        if planner.request.goal != "train" or not places or not FETCH_ROWS:
            return run
        lines = rows * (1 + -(-(right - left) // planner.layout.line))
        count, run = max(1, min(len(places), rows, lines // LINES_PER_FETCH)), list(run)
        for part in reversed(range(count)):
            run.insert(places[part * len(places) // count], Operation(Action.FETCH_ROWS, 0, left, right, part, count))
        return run

    def _updates(self) -> list[Run]:
        """A segment's pieces go to its owner. Each worker gets one stretch of the others."""
        planner, workers = self._planner, self._workers
        hands: list[list[int]] = [[] for _ in range(workers)]
        loads, free = [0] * workers, []
        for number, piece in enumerate(self._pieces):
            segments = planner.segments[piece.layer]
            if len(segments) == 1 or piece.top == segments[-1][1]:
                free.append(number)
                continue
            worker = self._owner(piece.layer, sum(piece.top >= last for _, last in segments))
            hands[worker].append(number)
            loads[worker] += _size(piece)
        worker, fair = 0, sum(map(_size, self._pieces)) / workers
        for number in free:
            while worker < workers - 1 and loads[worker] + _size(self._pieces[number]) / 2 > fair:
                worker += 1
            hands[worker].append(number)
            loads[worker] += _size(self._pieces[number])
        runs = [self._finish(worker, hand) for worker, hand in enumerate(hands)]
        if planner.request.goal != "step":
            runs[loads.index(min(loads))].append(Operation(Action.TALLY))
        return runs

    def _finish(self, worker: int, hand: list[int]) -> Run:
        planner = self._planner
        run = [operation for number in hand for operation in planner.finish(self._pieces[number], number + 1)]
        own = [edges for i, edges in enumerate(planner.segments[0]) if self._owner(0, i) == worker]
        if len(planner.segments[0]) > 1 and own:
            run = self._with_row_fetches(run, planner.slab, own[0][0], own[-1][1])
        if self._fetches_parameters and hand:
            first, last = (self._pieces[number] for number in (hand[0], hand[-1]))
            start = planner.layers[first.layer].offset + first.top * planner.layers[first.layer].stride
            stop = (
                planner.layers[last.layer].offset + (last.bottom - 1) * planner.layers[last.layer].stride + last.right
            )
            offsets = (self._first_partial + i * planner.layout.vector_size for i in range(planner.partials))
            fetches = [Operation(Action.FETCH_SCRATCH, 0, at + start, at + stop, not i) for i, at in enumerate(offsets)]
            run = [*fetches, Operation(Action.FETCH_PARAMETERS, 0, start, stop, 1), *run]
        return run

    def _assemble(self) -> Schedule:
        planner, layout, request = self._planner, self._planner.layout, self._planner.request
        tasks = [task for phase in self._phases for task in phase]
        first_tasks = np.array(list(accumulate(map(len, self._phases), initial=0)), np.int64)
        tables = pack_all(planner.layers), pack_all(self._operations), pack_all(tasks), first_tasks
        first_worker = self._first_partial + planner.partials * layout.vector_size
        panel = self._activations if planner.is_private else 0
        piece_gradient = panel + PANEL_BYTES // planner.itemsize
        worker_size = round_up(piece_gradient + max(map(_size, self._pieces), default=0) + layout.line, layout.line)
        plan = Plan(
            layers=id(tables[0]),
            operations=id(tables[1]),
            tasks=id(tables[2]),
            phases=id(tables[3]),
            phase_count=len(self._phases),
            slab=planner.slab,
            reads_in_place=planner.reads_in_place,
            capacity=self._capacity,
            is_private=planner.is_private,
            partials=planner.partials,
            slots=len(self._pieces) if request.is_regularised else 0,
            vector_size=layout.vector_size,
            row_weights=self._per_row,
            shared=2 * self._per_row,
            first_partial=self._first_partial,
            first_worker=first_worker,
            worker_size=worker_size,
            panel=panel,
            piece_gradient=piece_gradient,
        )
        scratch_bytes = (first_worker + self._workers * worker_size) * planner.itemsize
        return Schedule(plan, pack(plan), tables, len(tasks), self._workers, scratch_bytes)
