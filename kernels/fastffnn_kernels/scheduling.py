"""Sharing a planner's operations among workers: phases, tasks, and everything's place in scratch."""

from itertools import accumulate, groupby
from typing import NamedTuple

import numpy as np

from .cuts import Cuts
from .layout import round_up
from .planning import Planner
from .products import PANEL_BYTES
from .records import Action, Layer, Operation, Plan, Task, pack

_MOST_SHARES_PER_WORKER = 8  # several, so that a slow core is helped out
Run = list[Operation]


class Schedule(NamedTuple):
    plan: Plan
    packed: np.ndarray
    tables: tuple[np.ndarray, ...]  # keeps alive what the plan has handles of
    task_count: int
    operation_count: int
    workers: int
    scratch_bytes: int


def _size(piece: Operation) -> int:
    return (piece.bottom - piece.top) * piece.stride


class Scheduler:
    def __init__(self, cuts: Cuts) -> None:
        self._cuts, self._workers, self._planner = cuts, cuts.request.workers, Planner(cuts)
        self._pieces, self._centres = list(self._planner.gradients()), self._planner.centres()
        self._operations: Run = []
        self._phases: list[list[Task]] = []
        line = cuts.layout.line
        self._capacity = cuts.block if cuts.is_private else cuts.slab
        self._activations = round_up(self._capacity * cuts.row_size + line, line)
        self._per_row = round_up(cuts.slab + line, line)
        self._shared = 2 * self._per_row + round_up(len(self._centres) * cuts.layers[0].a_stride, line)
        self._first_partial = self._shared + (0 if cuts.is_private else self._activations)

    def schedule(self) -> Schedule:
        cuts, run = self._cuts, list[Operation]()
        if self._centres:
            self._by_runs([[centre] for centre in self._centres])
        is_cut = [len(segments) > 1 for segments in cuts.segments]
        for index, group in groupby(
            self._planner.per_sample(), lambda x: x[0] if x[0] is not None and is_cut[x[0]] else None
        ):
            operations = [operation for _, operation in group]
            if index is None:
                run += operations
                continue
            runs: list[Run] = [[] for _ in range(self._workers)]
            for segment in range(len(cuts.segments[index])):
                runs[self._owner(index, segment)] += (self._planner.in_segment(x, index, segment) for x in operations)
            self._by_rows(run)
            self._by_runs(runs)
            run = []
        hands = self._hands()
        self._mark_owners(hands)
        self._by_rows(run + (self._pieces if cuts.partials > 1 else []))
        if cuts.has_gradient:
            self._by_runs(self._updates(hands))
        elif cuts.request.goal == "loss":
            self._by_runs([[Operation(Action.TALLY)]])
        return self._assemble()

    def _owner(self, index: int, segment: int) -> int:
        return segment * self._workers // len(self._cuts.segments[index])

    def _add(self, run: Run) -> tuple[int, int]:
        self._operations += run
        return len(self._operations) - len(run), len(self._operations)

    def _by_rows(self, run: Run) -> None:
        """A phase in which every task does all of these to its share of the slab's rows."""
        cuts, workers = self._cuts, self._workers
        shares = cuts.partials if cuts.partials > 1 else min(workers, cuts.slab)
        if cuts.is_private and not cuts.has_gradient and workers > 1:
            shares *= max(1, min(_MOST_SHARES_PER_WORKER, cuts.slab // (workers * cuts.block)))
        if run:
            span = self._add(run)
            self._phases.append([Task(*span, share, shares, cuts.block) for share in range(shares)])

    def _by_runs(self, runs: list[Run]) -> None:
        """A phase in which each task does one run to all of the slab's rows."""
        self._phases.append([Task(*self._add(run), 0, 1, self._cuts.slab) for run in runs])

    def _hands(self) -> list[list[int]]:
        """Which pieces each worker steps: those of its own segments, and one stretch of the others."""
        cuts, workers = self._cuts, self._workers
        hands: list[list[int]] = [[] for _ in range(workers)]
        loads, free = [0] * workers, []
        for number, piece in enumerate(self._pieces):
            segments = cuts.segments[piece.layer]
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
        return hands

    def _mark_owners(self, hands: list[list[int]]) -> None:
        """Claiming pays for weights that all cores have read, once none has a further share to read them for."""
        cuts = self._cuts
        if not (cuts.request.optimizer and self._workers > 1 and cuts.partials <= self._workers):
            return
        for worker, hand in enumerate(hands):
            for number in hand:
                if len(cuts.segments[self._pieces[number].layer]) == 1:
                    self._pieces[number] = self._pieces[number]._replace(owner=worker)

    def _updates(self, hands: list[list[int]]) -> list[Run]:
        cuts, loads = self._cuts, [sum(_size(self._pieces[number]) for number in hand) for hand in hands]
        runs = [
            [x for number in hand for x in self._planner.finish(self._pieces[number], number + 1)] for hand in hands
        ]
        if cuts.request.goal != "step":
            runs[loads.index(min(loads))].append(Operation(Action.TALLY))
        return runs

    def _assemble(self) -> Schedule:
        cuts, layout, request = self._cuts, self._cuts.layout, self._cuts.request
        tasks = [task for phase in self._phases for task in phase]
        first_tasks = np.array(list(accumulate(map(len, self._phases), initial=0)), np.int64)
        tables = pack(Layer, *cuts.layers), pack(Operation, *self._operations), pack(Task, *tasks), first_tasks
        first_worker = self._first_partial + cuts.partials * layout.vector_size
        panel = self._activations if cuts.is_private else 0
        # Centring borrows the panel, for a row of residuals or a float64 for each full column.
        borrowed = 0 if request.full_columns is None else 8 * max(request.full_columns, cuts.layers[0].a_stride)
        piece_gradient = panel + round_up(max(PANEL_BYTES, borrowed) // cuts.itemsize, layout.line)
        worker_size = round_up(piece_gradient + max(map(_size, self._pieces), default=0) + layout.line, layout.line)
        plan = Plan(
            layers=id(tables[0]),
            operations=id(tables[1]),
            tasks=id(tables[2]),
            phases=id(tables[3]),
            phase_count=len(self._phases),
            slab=cuts.slab,
            reads_in_place=cuts.reads_in_place,
            capacity=self._capacity,
            is_private=cuts.is_private,
            partials=cuts.partials,
            slots=len(self._pieces) if request.is_regularised else 1,
            vector_size=layout.vector_size,
            row_weights=self._per_row,
            centres=2 * self._per_row,
            centre_count=len(self._centres),
            shared=self._shared,
            first_partial=self._first_partial,
            first_worker=first_worker,
            worker_size=worker_size,
            panel=panel,
            piece_gradient=piece_gradient,
        )
        scratch_bytes = (first_worker + self._workers * worker_size) * cuts.itemsize
        return Schedule(plan, pack(Plan, plan), tables, len(tasks), len(self._operations), self._workers, scratch_bytes)
