"""Lazy predictions, one task per chunk, from the weights as they were at the call."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import dask.array
import numpy as np
from dask.task_spec import Task

from .. import dataset
from ..engine import Engine
from .chunks import input_chunks, rows_counted_from
from .graph import Graph
from .replica import Replica

Method = Callable[[Engine, Any, int | None], np.ndarray]


def predict(engine: Engine, X: Any, threads: int | None) -> Any:
    row_shape = () if engine.form.flat_targets else engine.architecture.sizes[-1:]
    return _lazily(dataset.predict, engine, X, row_shape, engine.output_dtype)


def predict_classes(engine: Engine, X: Any, threads: int | None) -> Any:
    classes = engine.form.classes
    return _lazily(dataset.predict_classes, engine, X, (), np.dtype(np.int64) if classes is None else classes.dtype)


def _lazily(method: Method, engine: Engine, X: Any, row_shape: tuple[int, ...], dtype: np.dtype) -> Any:
    chunks, single = input_chunks(X, engine.architecture.sizes[0], engine.form.columns)
    graph, replica = Graph(), Replica.of(engine)
    name, model = f"{method.__name__}-{replica.family}", graph.constant(replica)
    for index, start in enumerate(accumulate(chunks.lengths[:-1], initial=0)):
        key = (name, index, *(0 for _ in row_shape))
        graph.tasks[key] = Task(key, _predict_chunk, method, model, chunks.chunk(graph, index), start, index)
    sizes = (tuple(chunks.lengths), *((width,) for width in row_shape))
    result = dask.array.Array(graph.tasks, name, sizes, meta=np.empty((0, *row_shape), dtype))
    return result[0] if single else result


def _predict_chunk(method: Method, replica: Replica, X: Any, start: float, index: int) -> np.ndarray:
    with rows_counted_from(start, index):
        return method(replica.engine(), X, 1)  # Dask already runs a task on each core
