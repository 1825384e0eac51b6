"""The epochs of the solvers "adam" and "sgd": learning-rate schedules, the stopping rule and the curves."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..engine import Epochs, Samples
from ..rows import ROW_NUMBER
from ..training import epochs_per_call
from .inputs import require_some_weight
from .networks import Binding
from .randomness import Shuffler
from .settings import Settings
from .validation import Validation

_AUTO_BATCH_SIZE = 200
_SLOWDOWN, _SLOWEST_RATE = 5, 1e-6  # of the schedule "adaptive"


class Pace(NamedTuple):
    """Where the learning rate stands between calls."""

    origin: tuple[str, str, float]  # the rule, the schedule and the first rate that led here
    rate: float


class StochasticRun:
    """One call of `fit` or `partial_fit`. It keeps `model`'s attributes up to date as it goes."""

    def __init__(
        self, model: Any, binding: Binding, settings: Settings, samples: Samples, validation: Validation | None
    ) -> None:
        self._model, self._settings, self._samples, self._validation = model, settings, samples, validation
        self._engine, self._life = binding.engine, binding.network._life
        self._descent = settings.descents[binding.dtype]
        self._share = settings.reported_share(binding.outputs)
        self._best: np.ndarray | None = None
        self.diverged = False
        self._open_records()
        self._open_optimizer()

    def _open_records(self) -> None:
        """The bests and the stale count carry on only from a call that watched the same thing."""
        model = self._model
        if not hasattr(model, "loss_curve_"):
            model.loss_curve_ = []
        if self._validation is None:
            if getattr(model, "best_loss_", None) is None:
                model.validation_scores_, model.best_validation_score_, model.best_loss_ = None, None, math.inf
                model._stale_epochs = 0
        elif getattr(model, "best_validation_score_", None) is None:
            model.validation_scores_, model.best_validation_score_, model.best_loss_ = [], -math.inf, None
            model._stale_epochs = 0
        model.n_iter_ = 0

    def _open_optimizer(self) -> None:
        settings, pace = self._settings, self._model._pace
        origin = self._descent.rule, settings.schedule, settings.first_rate
        if pace is None or pace.origin[0] != origin[0] or self._life.optimizer:  # the last: `network_.fit` was used
            self._engine.forget_moments()
            self._model._pace, self._life.optimizer = Pace(origin, settings.first_rate), None
        elif pace.origin != origin:
            self._model._pace = Pace(origin, pace.rate)
            self._set_rate(settings.first_rate)

    def _set_rate(self, rate: float) -> None:
        origin, before = self._model._pace
        if self._descent.rule == "momentum" and rate:
            self._engine.state[1] *= before / rate  # scikit-learn's velocity holds the rates of its time; ours does not
        self._model._pace = Pace(origin, rate)

    def run(self, subset: np.ndarray | None, rng: np.random.RandomState, epochs: int) -> bool:
        """Train on the rows in `subset`, or on all, and say whether the stopping rule ended it."""
        model, settings, engine, weights = self._model, self._settings, self._engine, self._samples.weights
        rows = np.arange(self._samples.X.count, dtype=ROW_NUMBER) if subset is None else subset
        count, span = len(rows), 1
        batch_size = min(settings.batch_size or _AUTO_BATCH_SIZE, count)
        has_zeros = weights is not None and not weights.all()
        if has_zeros:
            assert weights is not None
            require_some_weight(weights[rows], "training")
            engine.check_finite(self._samples.X, self._samples.y)  # it may never read some of the rows
        elif epochs > 1 and self._validation is None and settings.schedule != "invscaling":
            span = epochs_per_call(engine, count)
        key = settings.seed or 0
        if settings.drops_units and settings.seed is None:
            key = int(rng.randint(1 << 31))
        # The order within a single batch changes only the rounding, but a shared generator must still move on.
        needs_orders = settings.shuffle and (batch_size < count or settings.seed is None)
        shuffler = Shuffler(rows, rng, epochs) if needs_orders else None
        if self._validation is not None:
            self._earlier_best = engine.state[0].copy()
        try:
            while model.n_iter_ < epochs:
                # Epochs share a call of the engine for as long as the stopping rule cannot come into force.
                length = int(max(1, min(span, epochs - model.n_iter_, settings.patience + 1 - model._stale_epochs)))
                if shuffler is not None:
                    orders = shuffler.orders(length)
                else:
                    orders = rows[None] if length == 1 else rows[None].repeat(length, axis=0)
                self._record(self._train(orders, batch_size, key, has_zeros), count)
                if self.diverged or self._should_stop():
                    return True
            return False
        finally:
            if shuffler is not None:
                shuffler.close()
            if self._validation is not None:
                self._restore_best()

    def _train(self, orders: np.ndarray, batch_size: int, key: int, has_zeros: bool) -> list[float]:
        divisors, weights = None, self._samples.weights
        if weights is not None:
            divisors = np.add.reduceat(weights[orders], np.arange(0, orders.shape[1], batch_size), axis=1)
            if has_zeros:  # then there is one epoch
                counts = divisors[0] > 0
                orders, divisors = orders[:, counts.repeat(batch_size)[: orders.shape[1]]], divisors[:, counts]
        rates = np.array([self._model._pace.rate] * len(orders))
        epochs = Epochs(orders, batch_size, rates, key, self._life.epochs, divisors)
        losses = self._engine.train(self._samples, epochs, self._descent)
        self._life.epochs += len(orders)
        return ((losses.data if self._share == 1 else losses.data * self._share) + losses.penalty).tolist()

    def _record(self, losses: list[float], count: int) -> None:
        model, settings = self._model, self._settings
        if settings.verbose:
            for number, loss in enumerate(losses, model.n_iter_ + 1):
                print(f"Iteration {number}, loss = {loss:.8f}")
        model.loss_curve_ += losses
        model.loss_ = losses[-1]
        model.n_iter_ += len(losses)
        model.t_ += count * len(losses)
        if self._validation is not None:
            self._record_score(self._validation.score())
        else:
            best, stale, tol = model.best_loss_, model._stale_epochs, settings.tol
            for loss in losses:
                stale = stale + 1 if loss > best - tol else 0
                if loss < best:
                    best = loss
            model.best_loss_, model._stale_epochs = best, stale
            # A loss can overflow while the weights are still finite, and may yet come back.
            self.diverged = not math.isfinite(losses[-1]) and not np.isfinite(self._engine.state[0]).all()
        if settings.schedule == "invscaling":
            self._set_rate(settings.first_rate * (model.t_ + 1) ** -settings.power_t)

    def _record_score(self, score: float) -> None:
        model = self._model
        model.validation_scores_.append(score)
        if self._settings.verbose:
            print(f"Validation score: {score:f}")
        is_stale = score < model.best_validation_score_ + self._settings.tol
        model._stale_epochs = model._stale_epochs + 1 if is_stale else 0
        if score > model.best_validation_score_:
            self._best, model.best_validation_score_ = self._engine.state[0].copy(), score
        self.diverged = math.isnan(score)
        if self.diverged and model.n_iter_ == 1:
            raise ValueError(
                "training diverged before any epoch had a finite validation score. "
                "Try a lower learning_rate_init, or scale the data."
            )

    def _should_stop(self) -> bool:
        model, settings = self._model, self._settings
        if model._stale_epochs <= settings.patience:
            return False
        slows_down = settings.schedule == "adaptive" and model._pace.rate > _SLOWEST_RATE
        if slows_down:
            self._set_rate(model._pace.rate / _SLOWDOWN)
            model._stale_epochs = 0
        if settings.verbose:
            watched = "training loss" if self._validation is None else "validation score"
            action = f"The learning rate is now {model._pace.rate:g}" if slows_down else "Stopping"
            print(
                f"The {watched} has gained less than tol={settings.tol:g} for over {settings.patience} epochs.", end=" "
            )
            print(f"{action}.")
        return not slows_down

    def _restore_best(self) -> None:
        """As in scikit-learn, a warm start that never beats the earlier best score keeps its last weights."""
        if self._best is not None or self.diverged:
            self._engine.state[0] = self._earlier_best if self._best is None else self._best
        self._model._pace = None  # the moments belong to other weights
