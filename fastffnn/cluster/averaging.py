"""Minibatch descent on shards side by side. In a round, each takes a turn from the same state; then they average."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..dataset import Passes
from ..engine import Descent, Engine, Epochs, Losses
from .dealing import Layout
from .graph import Graph, Scheduler
from .replica import Replica, flat_state
from .storage import Part, Stored, fetch

_ROUNDS_PER_EPOCH = 32  # at least; 64 was no more accurate on Fashion-MNIST
_STEPS_PER_TURN = 2048  # at most, which is still long beside a round's overhead on the smallest networks
_ROUNDS_PER_GRAPH = 16  # between graphs the state visits the client, so a lost worker costs no more rounds than this
_VECTORS = {"sgd": 1, "momentum": 2, "adam": 3}  # of an engine's state that each rule uses


class Turn(NamedTuple):
    """What one shard does in one round."""

    rows: range  # of its piece, counted from `offset` and around the end
    offset: int
    batch_size: int
    rate: float
    descent: Descent
    shuffle: bool
    key: int
    threads: int | None


class Outcome(NamedTuple):
    """The state after some turns, and their losses: `sums` are the data's and the penalty's, over all rows."""

    replica: Replica
    rows: int = 0
    sums: np.ndarray = np.zeros(2)
    first: float | None = None
    worst: float = -np.inf


def batch_per_shard(batch_size: int, shards: int, descent: Descent) -> int:
    """A shard makes up for having fewer rows with smaller batches or, failing that, with a higher rate.

    On 8 workers at ten times the default rate, smaller batches gained SGD 1.5 points, and lost Adam as many.
    """
    return batch_size if descent.rule == "adam" else max(1, batch_size // shards)


def train_epoch(
    engine: Engine,
    scheduler: Scheduler,
    layout: Layout,
    pieces: list[Any],
    passes: Passes,
    epoch: int,
    threads: int | None,
    report: Callable[[float], None],
) -> Losses:
    """Train `engine` in place for the `epoch`th of `passes`."""
    rounds = list(_rounds(layout, passes, epoch, scheduler.threads(threads)))
    outcome = Outcome(Replica.of(engine, _VECTORS[passes.descent.rule]))
    for done in range(0, len(rounds), _ROUNDS_PER_GRAPH):
        graph = Graph()
        latest = graph.constant(outcome)
        for i in range(done, min(done + _ROUNDS_PER_GRAPH, len(rounds))):
            (stretch, turns), following = rounds[i], rounds[min(i + 1, len(rounds) - 1)][0]
            ends = []
            for shard, turn in enumerate(turns):
                own = shard * layout.stretches
                end = graph.add(_take_turn, latest, pieces[own + stretch], turn, shard=shard)
                if following != stretch and layout.shards > 1:
                    end = graph.add(_read_ahead, end, pieces[own + following], shard=shard)
                ends.append(end)
            latest = graph.add(_average, latest, *ends, shard=0)
        [outcome] = scheduler.run(graph, [latest])
        report(epoch + outcome.rows / layout.rows)
    outcome.replica.copy_to(engine)
    data, penalty = outcome.sums[:, None] / outcome.rows
    assert outcome.first is not None
    return Losses(data, penalty, outcome.first, outcome.worst)


def _rounds(layout: Layout, passes: Passes, epoch: int, threads: int | None) -> Iterator[tuple[int, list[Turn]]]:
    batch_size = passes.batch_size or layout.rows
    rng = np.random.default_rng((passes.key, 2, passes.first + epoch))
    longest = min(_STEPS_PER_TURN, -(-layout.laps // _ROUNDS_PER_EPOCH)) if layout.shards > 1 else layout.laps
    for stretch in rng.permutation(layout.stretches).tolist() if passes.shuffle else range(layout.stretches):
        laps = layout.laps_of(stretch)
        count, offset = -(-len(laps) // longest), int(rng.integers(layout.rows)) if passes.shuffle else 0
        for start, stop in pairwise(len(laps) * i // count for i in range(count + 1)):
            sizes = [size for shard in range(layout.shards) if (size := layout.rows_in(laps[start:stop], shard))]
            # The mean of the shards' steps should go as far as all of them would, one after the other.
            rate = float(passes.learning_rates[epoch]) * (len(sizes) * layout.batch_size / batch_size)
            first, keys = start * layout.batch_size, rng.integers(1 << 63, size=len(sizes)).tolist()
            settings = offset, layout.batch_size, rate, passes.descent, passes.shuffle
            turns = [Turn(range(first, first + n), *settings, key, threads) for n, key in zip(sizes, keys, strict=True)]
            yield stretch, turns


def _take_turn(start: Outcome, piece: Part | Stored, turn: Turn) -> Outcome:
    engine, part, count = start.replica.engine(), fetch(piece), len(turn.rows)
    rows = (np.arange(turn.rows.start, turn.rows.stop) + turn.offset) % len(part.places)
    orders = engine.shuffled(rows, turn.key, 0, 1) if turn.shuffle else rows[None]
    epochs = Epochs(orders, min(turn.batch_size, count), np.array([turn.rate]), turn.key)
    losses = engine.train(part.samples(), epochs, turn.descent, turn.threads)
    replica = start.replica._replace(state=flat_state(engine, len(start.replica.state)), steps=engine.steps)
    return Outcome(replica, count, count * np.concatenate([losses.data, losses.penalty]), losses.first, losses.worst)


def _read_ahead(end: Outcome, piece: Part | Stored) -> Outcome:
    """Has all workers read their next piece from disk at once.

    A worker sends nothing while it reads, so after the averaging one would hold up the others for about 30 ms.
    """
    return end


@np.errstate(all="ignore")  # divergence shows in the losses
def _average(start: Outcome, *ends: Outcome) -> Outcome:
    rows = sum(end.rows for end in ends)
    state = ends[0].replica.state * (ends[0].rows / rows)
    for end in ends[1:]:
        state += end.replica.state * (end.rows / rows)
    return Outcome(
        ends[0].replica._replace(state=state),  # the first shard never has fewer steps than another
        start.rows + rows,
        start.sums + sum(end.sums for end in ends),
        ends[0].first if start.first is None else start.first,
        float(np.max([start.worst, *(end.worst for end in ends)])),
    )
