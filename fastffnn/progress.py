"""The progress bar of `fit`."""

import sys
import time
from typing import Any

from .history import History

_SECONDS_BEFORE_BAR = 1.0
_FORMAT = "{l_bar}{bar}| {n:.1f}/{total} epochs [{elapsed}<{remaining}{postfix}]"


class Progress:
    """Short or unwatched work never imports tqdm, which takes longer than many a `fit`."""

    def __init__(self, epochs: int, history: History, show: bool | None) -> None:
        self._epochs, self._history, self._show = epochs, history, show
        self._bar: Any = None
        self._start = time.monotonic()

    def update(self, further: float = 0.0) -> None:
        """Show the epochs in the history, and `further` ones that are not yet."""
        if self._show is None and time.monotonic() - self._start > _SECONDS_BEFORE_BAR:
            self._show = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        if not self._show:
            return
        history = self._history
        done = min(len(history.loss) + further, self._epochs)
        if self._bar is None:
            from tqdm.auto import tqdm

            self._bar = tqdm(total=self._epochs, initial=done, desc="fit", bar_format=_FORMAT, miniters=0)
        curves = {"loss": history.loss, "validation": history.validation_loss, "accuracy": history.validation_accuracy}
        self._bar.set_postfix({name: f"{curve[-1]:.4g}" for name, curve in curves.items() if curve}, refresh=False)
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
