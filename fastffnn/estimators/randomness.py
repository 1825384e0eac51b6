"""The random draws of a call, which are scikit-learn's and in its order: weights, validation rows, epoch orders."""

import math
import threading
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fastffnn_kernels.twister import shuffle_epochs

from ..engine import Engine
from ..rows import ROW_NUMBER

_ROWS_WORTH_COMPILED_SHUFFLES = 4096  # reading a generator's state takes as long as NumPy's shuffle of 3,000 rows
_per_thread = threading.local()


def generator(random_state: Any, seed: int | None) -> np.random.RandomState:
    """For a seed, this thread's own generator: seeding it takes 1 µs, where a new one takes over 100."""
    if seed is None:
        return check_random_state(random_state)
    if not hasattr(_per_thread, "generator"):
        _per_thread.generator = np.random.RandomState(0)
    _per_thread.generator.seed(seed)
    return _per_thread.generator


def draw_weights(engine: Engine, rng: np.random.RandomState, is_logistic: bool) -> None:
    for W, b in zip(engine.weights, engine.biases, strict=True):
        limit = math.sqrt((2 if is_logistic else 6) / sum(W.shape))
        W.T[...] = rng.uniform(-limit, limit, W.T.shape)
        b[...] = rng.uniform(-limit, limit, len(b))


class Shuffler:
    """Epoch orders, each a shuffle of the one before."""

    def __init__(self, rows: np.ndarray, rng: np.random.RandomState, most_epochs: int) -> None:
        self._order, self._rng = rows.astype(ROW_NUMBER, copy=False), rng
        self._state: Any = None
        if len(rows) * most_epochs >= _ROWS_WORTH_COMPILED_SHUFFLES:
            state = rng.get_state(legacy=False)
            self._state = state if state["bit_generator"] == "MT19937" else None

    def orders(self, epochs: int) -> np.ndarray:
        orders = np.empty((epochs, len(self._order)), ROW_NUMBER)
        if self._state is None:
            for epoch in range(epochs):
                orders[epoch] = orders[epoch - 1] if epoch else self._order
                self._rng.shuffle(orders[epoch])
        else:
            stream = self._state["state"]
            stream["pos"] = shuffle_epochs(stream["key"], stream["pos"], self._order, orders)
        self._order = orders[-1]
        return orders

    def close(self) -> None:
        """Leave the generator where its own shuffles would have."""
        if self._state is not None:
            stream = self._state["state"]
            stream["key"] = stream["key"].tolist()  # NumPy reads a list many times faster
            self._rng.set_state(self._state)
