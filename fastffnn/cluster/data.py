"""The `Data` protocol over chunks: exact sums for losses and full batches, and averaging for minibatches."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..dataset import Dataset, Passes
from ..engine import Descent, Engine, Epochs, Losses, Samples
from .averaging import batch_per_shard, train_epoch
from .dealing import PIECE_BYTES, Layout, deal
from .graph import Graph
from .replica import Replica
from .source import Block, Reading, Source
from .storage import Part, Stored, fetch, store

Measure = Callable[[Engine, Samples, int], Any]  # a sum over the samples of the part with this number


class ChunkedData:
    """If `is_reused`, the user's chunks are computed and checked once, and the rows kept for later passes."""

    def __init__(self, source: Source, reading: Reading, *, is_reused: bool = True) -> None:
        self._source, self._reading, self._is_reused = source, reading, is_reused
        self._scheduler, self.count = source.scheduler, source.count_in(reading)
        self._kept: list[Any] = []
        self._layout: Layout | None = None  # of the kept rows, once they are dealt

    def loss(self, engine: Engine, threads: int | None) -> float:
        return float(self._mean(_loss, engine))

    def gradient(self, engine: Engine, threads: int | None) -> tuple[float, np.ndarray]:
        return _apart(self._mean(_gradient, engine), engine)

    def accuracy(self, engine: Engine, threads: int | None) -> float:
        return float(self._mean(partial(_hits, self._is_multi_label), engine))

    @cached_property
    def _is_multi_label(self) -> bool:
        architecture = self._reading.architecture
        may_be = architecture.output_name == "sigmoid" and architecture.sizes[-1] > 1
        return may_be and any(self._source.per_block(_lacks_classes, self._reading))

    def descend(self, engine: Engine, passes: Passes, threads: int | None, report: Callable[[float], None]) -> Losses:
        epochs = []
        for epoch in range(len(passes.learning_rates)):
            if passes.batch_size is None or passes.batch_size >= self.count:
                epochs.append(self._full_batch(engine, passes, epoch))
                report(epoch + 1)
            else:
                layout = self._layout or self._deal(passes, passes.batch_size)
                epochs.append(train_epoch(engine, self._scheduler, layout, self._kept, passes, epoch, threads, report))
        data, penalty, first, worst = zip(*epochs, strict=True)
        return Losses(np.concatenate(data), np.concatenate(penalty), first[0], float(np.max(worst)))

    def _mean(self, measure: Measure, engine: Engine) -> Any:
        if self._is_reused and not self._kept:
            graph, folder = Graph(), self._scheduler.folder()
            self._kept = self._scheduler.keep(graph, [graph.add(store, part, folder) for part in self._parts(graph)])
        graph = Graph()
        replica = graph.constant(Replica.of(engine))
        sums = [graph.add(_sum, measure, replica, part, i) for i, part in enumerate(self._kept or self._parts(graph))]
        return self._scheduler.run(graph, [graph.merged(np.add, sums)])[0] / self.count

    def _parts(self, graph: Graph) -> list[Any]:
        return self._source.each(graph, Block.part, self._reading)

    def _full_batch(self, engine: Engine, passes: Passes, epoch: int) -> Losses:
        measure: Measure = _gradient
        if any(engine.architecture.dropout):
            measure = partial(_gradient_with_dropout, passes.key, passes.first + epoch)
        loss, gradient = _apart(self._mean(measure, engine), engine)
        penalty = engine.step(gradient, passes.descent, float(passes.learning_rates[epoch]))
        return Losses(np.array([loss]), np.array([penalty]), loss, loss)

    def _deal(self, passes: Passes, batch_size: int) -> Layout:
        source, reading, architecture = self._source, self._reading, self._reading.architecture
        counts = list(map(len, source.blocks)) if reading.selection is None else source.per_block(_count, reading)
        itemsize = 8 if architecture.standardize else architecture.dtype.itemsize
        # A row's class, weight and place take 8 bytes each. Only the user's chunks tell how large sparse rows are.
        row_bytes = itemsize * (architecture.sizes[0] + sum(source.y.like.shape[1:])) + 24
        piece_rows = max(PIECE_BYTES // row_bytes, max(counts) if source.X.is_sparse else 1)
        shards = min(self._scheduler.workers, -(-self.count // batch_size))
        batch_size = batch_per_shard(batch_size, shards, passes.descent)
        self._layout = Layout(self.count, batch_size, shards, piece_rows, passes.key if passes.shuffle else None)
        graph = Graph()
        pieces = deal(graph, self._parts(graph), counts, self._layout, self._scheduler.folder())
        self._kept = self._scheduler.keep(graph, pieces)
        return self._layout


def _count(block: Block) -> int:
    return block.count


def _lacks_classes(block: Block) -> bool:
    return block.row_classes() is None


def _sum(measure: Measure, replica: Replica, part: Part | Stored, number: int) -> Any:
    """Measures use one thread, as Dask already runs a task on each core."""
    samples = fetch(part).samples()
    return measure(replica.engine(), samples, number) if samples.X.count else None


def _loss(engine: Engine, samples: Samples, number: int) -> float:
    return engine.loss(samples, threads=1)


def _hits(is_multi_label: bool, engine: Engine, samples: Samples, number: int) -> float:
    return Dataset(samples).hits(engine, 1, is_multi_label=is_multi_label)


def _gradient(engine: Engine, samples: Samples, number: int) -> np.ndarray:
    """The loss and then its gradient, as one float64 vector."""
    return np.hstack(engine.gradient(samples, threads=1), dtype=np.float64)


def _gradient_with_dropout(key: int, epoch: int, engine: Engine, samples: Samples, number: int) -> np.ndarray:
    """Only `train` has dropout. A first step with momentum leaves the gradient in the moment, and at rate 0 no more."""
    count = samples.X.count
    engine.forget_moments()
    epochs = Epochs(np.arange(count)[None], count, np.zeros(1), key ^ number, epoch)
    losses = engine.train(samples, epochs, Descent("momentum", 0.5), 1)
    return count * np.hstack([losses.data, engine.flatten(engine.state[1])], dtype=np.float64)


@np.errstate(over="ignore")
def _apart(means: np.ndarray, engine: Engine) -> tuple[float, np.ndarray]:
    return float(means[0]), means[1:].astype(engine.architecture.dtype)
