"""Checked rows in the form that tasks pass on, held in memory or, on a local scheduler, in temporary files."""

import os
import pickle
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..engine import Samples
from ..rows import Rows, is_sparse

_ALIGNMENT = 64  # of each array in a file: a cache line


class Part(NamedTuple):
    X: Any  # an array, or a CSR matrix
    y: Any  # 2-D values, or 1-D class indices
    weights: np.ndarray | None
    places: np.ndarray  # of each row, in the order that minibatches follow

    def samples(self) -> Samples:
        return Samples(Rows("X", self.X), self.y if self.y.ndim == 1 else Rows("y", self.y), self.weights)

    def take(self, rows: np.ndarray) -> "Part":
        X, y, weights, places = self
        return Part(X[rows], y[rows], None if weights is None else weights[rows], places[rows])

    @classmethod
    def joined(cls, parts: Sequence["Part"]) -> "Part":
        return cls(*(None if field[0] is None else stacked(field) for field in zip(*parts, strict=True)))  # type: ignore[arg-type]


def stacked(tables: Sequence[Any]) -> Any:
    """Arrays, sparse matrices or pandas objects, one below the other."""
    if len(tables) == 1:
        return tables[0]
    if any(map(is_sparse, tables)):
        from scipy import sparse

        return sparse.vstack([sparse.csr_array(table) for table in tables], "csr")
    if hasattr(tables[0], "iloc"):
        import pandas

        return pandas.concat(tables)
    return np.concatenate(tables)


class Folder:
    """A private temporary directory, made when first needed and removed with this object."""

    def __init__(self, parent: str | None) -> None:
        self._parent, self._path = parent, ""

    def path(self) -> str:
        if not self._path:
            if self._parent:
                os.makedirs(self._parent, exist_ok=True)
            self._path = tempfile.mkdtemp(prefix="fastffnn-", dir=self._parent)
            weakref.finalize(self, shutil.rmtree, self._path, ignore_errors=True)
        return self._path


class Stored(NamedTuple):
    """A part whose arrays are in a file."""

    path: str
    skeleton: bytes
    extents: list[slice]


def store(part: Part, folder: str | None) -> Part | Stored:
    if folder is None or not len(part.places):
        return part
    buffers: list[pickle.PickleBuffer] = []
    skeleton, extents = pickle.dumps(part, protocol=5, buffer_callback=buffers.append), []
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
        for buffer in buffers:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            start = file.tell()
            extents.append(slice(start, start + file.write(buffer.raw())))
    return Stored(file.name, skeleton, extents)


def fetch(part: Part | Stored, *, remove: bool = False) -> Part:
    """A file is mapped, so that a turn reads only its own rows, unless this is its last use."""
    if isinstance(part, Part):
        return part
    content = np.fromfile(part.path, np.uint8) if remove else np.memmap(part.path, mode="c")
    if remove:
        os.remove(part.path)
    return pickle.loads(part.skeleton, buffers=[content[extent].data for extent in part.extents])
