"""Predictions of a few microseconds' work, which follow no plan."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastffnn_kernels import embedding, few_rows
from fastffnn_kernels.cuts import Cuts, Network, Request
from fastffnn_kernels.planning import Planner
from fastffnn_kernels.records import Layer, Operation, RowJob, pack

from ..engine import Shortcuts
from .feeding import Scalings, handle


class CompiledShortcuts(Shortcuts):
    """For one form. Each is prepared on its first use."""

    def __init__(self, network: Network, state: np.ndarray, scalings: Scalings, dtype: np.dtype, is_flat: bool) -> None:
        self._network, self._state, self._scalings, self._dtype = network, state, scalings[:2], dtype
        self._is_flat = is_flat
        self._tables: dict[tuple[str, int], Callable[[Any], Any]] = {}

    def _job(self, goal: str, rows: int, is_flat: bool) -> tuple[np.ndarray, object] | None:
        """A packed `RowJob` and all that it has handles of, if the stack has room for it."""
        cuts, state = Cuts(self._network, Request(goal, rows, 1)), self._state
        if cuts.row_size * rows * state.itemsize > few_rows.MOST_STACK_BYTES:
            return None
        operations = [operation for _, operation in Planner(cuts).forward_pass()]
        tables = pack(Layer, *cuts.layers), pack(Operation, *operations)
        where = id(tables[0]), id(tables[1]), len(operations), id(state), cuts.row_size, *map(handle, self._scalings)
        return pack(RowJob, (*where, rows, id(self._dtype), is_flat)), (tables, state, self._scalings, self._dtype)

    def _function(self, goal: str, rows: int, is_flat: bool) -> Callable[[Any], Any]:
        job = self._job(goal, rows, is_flat) if rows <= self._network.few_rows else None
        return few_rows.for_python(*job, self._state.itemsize) if job else Shortcuts().one_row

    def one_row(self, X: Any) -> Any:
        self.one_row = self._function("predict", 1, self._is_flat)  # type: ignore[method-assign, assignment]
        return self.one_row(X)

    def table(self, goal: str, most_rows: int, X: Any) -> np.ndarray | None:
        """The (n, out) result for a 2-D `X`."""
        if (goal, most_rows) not in self._tables:
            self._tables[goal, most_rows] = self._function(goal, most_rows, False)
        return self._tables[goal, most_rows](X)

    def as_numba(self) -> Any:
        job, sizes, itemsize = self._job("row", 1, False), self._network.layout.sizes, self._state.itemsize
        if job is None:
            most = few_rows.MOST_STACK_BYTES // itemsize
            raise ValueError(f"as_numba works on the stack, so the widths must add up to under {most}, got {sizes}")
        return embedding.as_function(*job, itemsize, sizes[0], sizes[-1])
