"""The epoch loop: history, validation, early stopping, callbacks, and going back after a failure."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from . import checks
from .dataset import Data, Passes
from .engine import Engine
from .form import Form
from .history import History
from .optimizers import LBFGS, SGD, Adam, Optimizer
from .progress import Progress

_DIVERGENCE = 1e6  # times the larger of 1 and the first loss
_STILL_SOUND = 10.0  # the same, for weights that are worth going back to
# The last step is checked by one more pass if the largest parameter has grown to this many times the larger of 1 and
# what it was. Sound training seldom does that twice in a network's life, so the pass costs next to nothing.
_SUSPICIOUS_GROWTH = 3.0
# Short epochs share a call of the engine, up to about 20 ms of work or 2 MiB of row numbers.
_PRODUCTS_PER_CALL, _ROWS_PER_CALL = 1 << 30, 1 << 18


@dataclass
class Life:
    """What a network remembers of its training, apart from what its engine holds."""

    key: int  # fixes batch orders, dropout masks and held-out rows
    epochs: int = 0
    optimizer: Optimizer | None = None


class Settings(NamedTuple):
    epochs: int
    batch_size: int | None
    shuffle: bool
    patience: int | None
    callback: Callable[[History], Any] | None
    threads: int | None
    progress: bool | None


class _Snapshot(NamedTuple):
    state: np.ndarray
    steps: int
    form: Form
    epochs: int
    optimizer: Optimizer | None


def epochs_per_call(engine: Engine, rows: int) -> int:
    return max(1, min(_ROWS_PER_CALL, _PRODUCTS_PER_CALL // engine.architecture.parameter_count) // rows)


def add_l2(engine: Engine, loss: float, gradient: np.ndarray, l2: float) -> float:
    """Add the L2 term to a flat gradient, in place, and return the loss with it."""
    start = 0
    for W in engine.weights if l2 else ():
        flat = W.ravel()
        gradient[start : start + W.size] += l2 * flat
        loss += l2 / 2 * float(np.square(flat, dtype=np.float64).sum())
        start += W.size + len(W)
    return loss


class Training:
    """One call of `fit`."""

    def __init__(self, engine: Engine, life: Life, data: Data, validation: Data | None, settings: Settings) -> None:
        self._engine, self._life, self._settings = engine, life, settings
        self._data, self._validation = data, validation
        self._history = History()
        self._progress = Progress(settings.epochs, self._history, settings.progress)
        self._initial = self._sound = self._snapshot()
        self._best: _Snapshot | None = None
        self._baseline = 0.0  # the larger of 1 and the first loss, once there is one

    def run(self, form: Form, optimizer: Optimizer) -> History:
        engine, life = self._engine, self._life
        try:
            if form is not engine.form:
                engine.use_form(form)
            if type(optimizer) is not type(life.optimizer):
                engine.forget_moments()
            life.optimizer = optimizer
            if isinstance(optimizer, LBFGS):
                self._minimise()
            else:
                self._descend(optimizer)
        except Exception:
            if not self._history.loss:  # the first epoch reads every row, so it is where bad ones are found
                self._restore(self._initial)
            raise
        except BaseException:  # Ctrl-C may come between a fatal step and its check
            if not np.isfinite(engine.state).all():
                self._go_back()
            raise
        finally:
            if self._best is not None:
                self._restore(self._best._replace(epochs=max(life.epochs, self._best.epochs)))
            self._progress.close()
        return self._history

    def _snapshot(self) -> _Snapshot:
        engine, life = self._engine, self._life
        return _Snapshot(engine.state.copy(), engine.steps, engine.form, life.epochs, life.optimizer)

    def _restore(self, snapshot: _Snapshot) -> None:
        engine, life = self._engine, self._life
        engine.state[:], engine.steps, form, life.epochs, life.optimizer = snapshot
        engine.use_form(form)

    def _go_back(self) -> None:
        """To sound weights. Even the best epoch may not be: the first is the best whatever its last step did."""
        is_unproven = self._best is not None and self._best.epochs > self._sound.epochs
        if is_unproven and abs(min(self._history.validation_loss)) > _STILL_SOUND * self._baseline:
            self._best = None
        self._restore(self._sound)

    def _is_within_limit(self, loss: float) -> bool:
        if not math.isfinite(loss):
            return False
        if abs(loss) > _DIVERGENCE * self._baseline:
            # The first batch may have been no guide: its weights all zero, or its targets small beside the others.
            current = self._snapshot()
            self._restore(self._initial._replace(form=current.form))
            try:
                self._baseline = max(self._baseline, abs(self._data.loss(self._engine, self._settings.threads)))
            finally:
                self._restore(current)
        return abs(loss) <= _DIVERGENCE * self._baseline

    def _check(self, loss: float) -> None:
        if not self._is_within_limit(loss):
            self._go_back()
            raise FloatingPointError(
                f"training diverged: the loss reached {loss:.3g}. The network is back at weights from before that. "
                "Try a lower learning_rate, or standardize=True if inputs or targets are far from unit scale."
            )

    def _learning_rates(self, optimizer: SGD | Adam, count: int) -> np.ndarray:
        rate, epochs = optimizer.learning_rate, range(self._life.epochs, self._life.epochs + count)
        if not callable(rate):
            return np.array([rate] * count)
        rates = [rate(epoch) for epoch in epochs]
        try:
            return np.array([checks.number(f"learning_rate({e})", r) for e, r in zip(epochs, rates, strict=True)])
        except (TypeError, ValueError):  # as any refused setting does, it leaves the network as it was
            self._best = None
            self._restore(self._initial)
            raise

    def _descend(self, optimizer: SGD | Adam) -> None:
        engine, life, data, settings = self._engine, self._life, self._data, self._settings
        descent, span = optimizer.descent(engine.architecture.l2), 1
        if self._validation is None and settings.callback is None:
            span = epochs_per_call(engine, data.count)
        for done in range(0, settings.epochs, span):
            count = min(span, settings.epochs - done)
            rates = self._learning_rates(optimizer, count)
            passes = Passes(rates, settings.batch_size, settings.shuffle, descent, life.key, life.epochs)
            start = self._snapshot() if done else self._sound
            losses = data.descend(engine, passes, settings.threads, self._progress.update)
            objectives = (losses.data + losses.penalty).tolist()
            self._baseline = self._baseline or max(1.0, abs(losses.first), float(losses.penalty[0]) / _STILL_SOUND)
            self._check(losses.worst)
            self._check(objectives[-1])
            if losses.first <= _STILL_SOUND * self._baseline:
                self._sound = start
            if self._end_epochs(objectives):
                break
        self._check_last_step()

    def _check_last_step(self) -> None:
        """Losses are taken before each step, so none has yet shown what the last one did."""
        state = self._engine.state
        highest = state.item(state.argmax())  # it finds NaN as `max` does, in a fraction of the time
        if not math.isfinite(highest):
            self._check(highest)
        largest = _largest(state[0])
        if largest <= _SUSPICIOUS_GROWTH or largest <= _SUSPICIOUS_GROWTH * _largest(self._initial.state[0]):
            return
        self._check(self._data.loss(self._engine, self._settings.threads) if math.isfinite(largest) else largest)

    def _minimise(self) -> None:
        engine, threads = self._engine, self._settings.threads
        objectives: list[float] = []  # at the start, then after each iteration

        def objective() -> tuple[float, np.ndarray]:
            loss, gradient = self._data.gradient(engine, threads)
            loss = add_l2(engine, loss, gradient, engine.architecture.l2)
            is_finite = math.isfinite(loss) and np.isfinite(gradient).all()
            if not objectives:
                objectives.append(loss)
                self._baseline = max(1.0, abs(loss))
                self._check(loss if is_finite else math.nan)
            # Where the line search goes too far, a large value sends it back, and NaN would end it.
            return (loss, gradient) if is_finite else (_DIVERGENCE * self._baseline, np.zeros_like(gradient))

        def accepted(loss: float) -> bool:
            objectives.append(loss)
            return self._end_epochs([objectives[-2]])

        options = {"maxiter": self._settings.epochs, "maxfun": math.inf, "ftol": 0.0, "gtol": 1e-12}
        checks.require("fastffnn.lbfgs", "sklearn").search(engine, objective, accepted, options)
        if not self._history.loss:
            self._end_epochs(objectives)

    def _end_epochs(self, objectives: list[float]) -> bool:
        """Record finished epochs, and say whether to stop."""
        engine, history, settings, stop = self._engine, self._history, self._settings, False
        self._life.epochs += len(objectives)
        if self._validation is not None:
            loss = self._validation.loss(engine, settings.threads)
            if not math.isfinite(loss):
                self._check(loss)
            history.validation_loss.append(loss)
            if engine.architecture.class_count:
                history.validation_accuracy.append(self._validation.accuracy(engine, settings.threads))
            if history.best_epoch is None or loss < history.validation_loss[history.best_epoch]:
                history.best_epoch = len(history.loss)
                self._best = self._snapshot() if settings.patience else None
            stop = len(history.loss) - history.best_epoch == settings.patience
        history.loss += objectives
        self._progress.update()
        answer = settings.callback and settings.callback(history)
        return stop or answer is True or answer is np.True_


def _largest(values: np.ndarray) -> float:
    return max(values.item(values.argmax()), -values.item(values.argmin()))
