"""Builds task graphs and runs them on whichever Dask scheduler is current."""

import uuid
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import dask
import dask.threaded
from dask.base import get_scheduler
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import DataNode, Task, TaskRef

from .storage import Folder

_FAN_IN = 8  # results that one task merges, and so holds at once


class Graph:
    """Plain tasks. `dask.delayed` would search every argument, and copy its graph at each link of a long chain."""

    def __init__(self) -> None:
        self.tasks: dict[Any, Any] = {}
        self.shards: dict[Any, int] = {}
        self._token = uuid.uuid4().hex
        self._included: set[int] = set()

    def include(self, tasks: Mapping[Any, Any]) -> None:
        if id(tasks) not in self._included:
            self._included.add(id(tasks))
            self.tasks.update(tasks)

    def _key(self, name: str) -> tuple[str, int]:
        return f"{name.strip('_')}-{self._token}", len(self.tasks)

    def constant(self, value: Any) -> TaskRef:
        """A value that reaches a worker once, however many tasks use it there."""
        key = self._key(type(value).__name__.lower())
        self.tasks[key] = DataNode(key, value)
        return TaskRef(key)

    def add(self, function: Callable[..., Any], *arguments: Any, shard: int | None = None) -> TaskRef:
        """A call, to be made by the worker of `shard` if one is given."""
        key = self._key(function.__name__)
        self.tasks[key] = Task(key, function, *arguments)
        if shard is not None:
            self.shards[key] = shard
        return TaskRef(key)

    def merged(self, merge: Callable[[Any, Any], Any], results: list[TaskRef]) -> TaskRef:
        """Merge results pairwise, in an order that fixes the rounding. None stands for no result."""
        while len(results) > 1:
            results = [self.add(_merge, merge, *results[i : i + _FAN_IN]) for i in range(0, len(results), _FAN_IN)]
        return results[0]


def _merge(merge: Callable[[Any, Any], Any], *results: Any) -> Any:
    present = [result for result in results if result is not None]
    return reduce(merge, present) if present else None


class Scheduler:
    """The current scheduler, and the workers that it had when this call began.

    A local scheduler is one worker with all the cores, unless Dask's `num_workers` setting divides it.
    """

    def __init__(self) -> None:
        self._get = get_scheduler() or dask.threaded.get
        owner: Any = getattr(self._get, "__self__", None)
        self._client: Any = owner if hasattr(owner, "wait_for_workers") else None
        self._folder = None if self._client else Folder(dask.config.get("temporary-directory", None))
        if self._client:
            if not (cores := self._client.nthreads()):
                self._client.wait_for_workers(1)
                cores = self._client.nthreads()
            self._addresses = sorted(cores)
            self.workers, self._cores = len(cores), min(cores.values())
        else:
            self.workers = dask.config.get("num_workers", None) or 1
            self._cores = 1 if self.workers > 1 else None

    def threads(self, limit: int | None) -> int | None:
        """For a task that has a worker to itself."""
        return min(filter(None, (limit, self._cores)), default=None)

    def folder(self) -> str | None:
        """Where tasks must put rows that are kept. Workers spill by themselves; local schedulers never do."""
        return self._folder.path() if self._folder else None

    def run(self, graph: Graph, results: list[TaskRef]) -> list[Any]:
        return list(self._get(self._placed(graph), [result.key for result in results]))

    def keep(self, graph: Graph, results: list[TaskRef]) -> list[Any]:
        """Compute results that later graphs take as arguments. Dask computes again any that a worker loses."""
        if not self._client:
            return self.run(graph, results)
        return list(self._get(self._placed(graph), [result.key for result in results], sync=False))

    def _placed(self, graph: Graph) -> Any:
        """Left alone, Dask often queues two turns on the worker that holds the weights, while another idles."""
        if not self._client or not graph.shards:
            return graph.tasks
        alive = self._client.nthreads()
        spare = sorted(set(alive) - set(self._addresses))
        self._addresses = [old if old in alive or not spare else spare.pop() for old in self._addresses]
        homes = {key: [self._addresses[shard]] for key, shard in graph.shards.items()}
        layer = MaterializedLayer(graph.tasks, annotations={"workers": homes.get, "allow_other_workers": True})
        name = uuid.uuid4().hex
        return HighLevelGraph({name: layer}, {name: set()})
