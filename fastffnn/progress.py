"""The progress bar of `fit`."""

import sys
import threading
import time
from functools import cache
from typing import Any

from .history import History

_SECONDS_BEFORE_BAR = 1.0
_FORMAT = "epoch {n:.1f}/{total} |{bar}| {elapsed}<{remaining}{postfix}"  # with the curves, it fits 80 columns


@cache
def _bar_class() -> Any:
    """tqdm's own lock would fix multiprocessing's start method, and its monitor would leave a thread behind."""
    from tqdm.auto import tqdm

    bar: Any = type("Bar", (tqdm,), {"monitor_interval": 0})
    bar.set_lock(threading.RLock())
    return bar


class Progress:
    """Short or unwatched work never imports tqdm, which takes longer than many a `fit`."""

    def __init__(self, epochs: int, history: History, show: bool | None) -> None:
        self._epochs, self._history, self._show = epochs, history, show
        self._bar: Any = None
        self._start = time.monotonic()

    def update(self, further: float = 0.0) -> None:
        """Show the epochs in the history, and `further` ones that are not yet."""
        if self._show is None and time.monotonic() - self._start > _SECONDS_BEFORE_BAR:
            self._show = "ipykernel" in sys.modules or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())
        if not self._show:
            return
        history = self._history
        done = min(len(history.loss) + further, self._epochs)
        curves = {"loss": history.loss, "val_loss": history.validation_loss, "val_acc": history.validation_accuracy}
        latest = ", ".join(f"{name}={curve[-1]:.3g}" for name, curve in curves.items() if curve)
        if self._bar is None:
            self._bar = _bar_class()(
                total=self._epochs, initial=done, postfix=latest, bar_format=_FORMAT, miniters=0, smoothing=0
            )
            self._bar.start_t -= time.monotonic() - self._start  # the clock includes the work before the bar
            self._bar.initial = 0
        self._bar.set_postfix_str(latest, refresh=False)
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
