"""What `fit` reports: the history, its plot and the progress bar."""

import sys

import pytest
from matplotlib.figure import Figure

from fastffnn import History
from problems import classification, classifier, regression, regressor


def test_a_history_covers_its_own_call(ffnn):
    net = regressor(ffnn)
    first, second = net.fit(*regression(), epochs=3, validation=0.2), net.fit(*regression(), epochs=2)
    assert (len(first.loss), len(first.validation_loss), first.validation_accuracy) == (3, 3, [])
    assert (len(second.loss), second.validation_loss, second.best_epoch) == (2, [], None)
    assert repr(second) == f"History(epochs=2, loss={second.loss[-1]:.4g})"


def test_the_plot_shows_every_curve():
    history, ax = History([3, 2, 1], [4, 2, 3], [0.1, 0.5, 0.4], 1), Figure().subplots()
    assert history.plot(ax) is ax
    drawn = [list(line.get_ydata()) for axes in ax.figure.axes for line in axes.lines]
    assert all(curve in drawn for curve in (history.loss, history.validation_loss, history.validation_accuracy))
    assert len(ax.get_legend().get_texts()) == 4


@pytest.mark.parametrize(("losses", "scale"), [([3, 1], "linear"), ([3, 1e-3], "log"), ([3, 0], "linear")])
def test_the_plot_is_logarithmic_where_that_helps(losses, scale, monkeypatch):
    monkeypatch.setattr("matplotlib.pyplot.figure", Figure)  # no window
    assert History(losses).plot().get_yscale() == scale


@pytest.mark.parametrize(
    ("progress", "is_terminal", "is_long", "is_shown"),
    [
        (True, False, False, True),
        (False, True, True, False),
        (None, True, True, True),
        (None, True, False, False),
        (None, False, True, False),
    ],
)
def test_when_the_bar_shows(ffnn, capsys, monkeypatch, progress, is_terminal, is_long, is_shown):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setattr("fastffnn.progress._SECONDS_BEFORE_BAR", -1 if is_long else float("inf"))
    history = classifier(ffnn).fit(*classification(), epochs=3, validation=0.2, progress=progress)
    out, err = capsys.readouterr()
    assert not out and bool(err) == is_shown
    if is_shown:
        last = err.split("\r")[-1]
        assert "3.0/3" in last and f"loss={history.loss[-1]:.3g}" in last and len(last.rstrip()) <= 80
