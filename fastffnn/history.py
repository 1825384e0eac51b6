"""What one call of `fit` reports."""

from dataclasses import dataclass, field
from typing import Any

from . import checks


@dataclass
class History:
    """One entry per epoch of this call. The validation curves are empty without `validation`."""

    loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    validation_accuracy: list[float] = field(default_factory=list)
    best_epoch: int | None = None  # the index of the lowest validation loss

    def __repr__(self) -> str:
        last = [f"{name}={curve[-1]:.4g}" for name, curve in vars(self).items() if isinstance(curve, list) and curve]
        best = [] if self.best_epoch is None else [f"best_epoch={self.best_epoch}"]
        return f"History({', '.join([f'epochs={len(self.loss)}', *last, *best])})"

    def plot(self, ax: Any = None) -> Any:
        """Draw the curves, on `ax` if given, and return the Matplotlib axes of the losses."""
        if ax is None:
            ax = checks.require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
        style = {"marker": "."} if len(self.loss) <= 30 else {}
        lines = ax.plot(self.loss, label="training loss", **style)
        if self.validation_loss:
            lines += ax.plot(self.validation_loss, label="validation loss", **style)
        if self.best_epoch is not None:
            lines.append(ax.axvline(self.best_epoch, color="gray", linestyle=":", label="best epoch"))
        if self.validation_accuracy:
            right = ax.twinx()
            right.set_ylabel("accuracy")
            lines += right.plot(self.validation_accuracy, "--", color="C2", label="validation accuracy", **style)
        losses = self.loss + self.validation_loss
        spans_decades = losses and 0 < 30 * min(losses) < max(losses)
        ax.set(xlabel="epoch", ylabel="loss", yscale="log" if spans_decades else "linear")
        ax.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
        if self.validation_accuracy:  # a legend cannot dodge the curves of a second axis, so it goes above them
            ax.legend(handles=lines, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
        else:
            ax.legend()
        return ax
