"""A network's numbers on their way to a worker, where they become an engine again."""

import threading
import uuid
from typing import NamedTuple

import numpy as np

from ..architecture import Architecture
from ..engine import Engine
from ..form import Form

_last = threading.local()  # the engine of each thread's last task


class Replica(NamedTuple):
    kind: type[Engine]
    architecture: Architecture
    form: Form
    family: str  # shared by replicas that differ only in what follows
    state: np.ndarray  # flat, since an engine's layout depends on the processor: parameters, and any moments in use
    steps: int

    @classmethod
    def of(cls, engine: Engine, vectors: int = 1) -> "Replica":
        state = flat_state(engine, vectors)
        return cls(type(engine), engine.architecture, engine.form, uuid.uuid4().hex, state, engine.steps)

    def engine(self) -> Engine:
        """An engine with these numbers, which is this thread's until its next task."""
        if getattr(_last, "family", None) != self.family:
            engine = self.kind(self.architecture)  # type: ignore[call-arg]
            engine.use_form(self.form)
            _last.engine, _last.family = engine, self.family
        self.copy_to(_last.engine)
        return _last.engine

    def copy_to(self, engine: Engine) -> None:
        for vector, flat in zip(engine.state, self.state, strict=False):
            engine.assign(vector, flat)
        engine.steps = self.steps


def flat_state(engine: Engine, vectors: int) -> np.ndarray:
    return np.stack([engine.flatten(vector) for vector in engine.state[:vectors]])
