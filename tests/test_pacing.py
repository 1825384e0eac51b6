"""The choice between one thread and several, on a clock that the test controls."""

import types

import pytest

from fastffnn.compiled import pacing


def slowdown(monkeypatch, team_cost, slab_work=1000):
    """The time for much work over one thread's, where a team takes `team_cost(now)` times as long as one thread."""
    now = serial = 0.0
    monkeypatch.setattr(pacing, "time", types.SimpleNamespace(perf_counter=lambda: now))
    pacer = pacing.Pacer(2)
    while serial < 20:
        workers, work = pacer.next_job(slab_work)
        seconds = work * 1e-10 * (team_cost(now) if workers > 1 else 1)
        now, serial = now + seconds, serial + work * 1e-10
        pacer.record(workers, work, seconds)
    return now / serial


def test_threads_that_win_are_kept(monkeypatch):
    assert slowdown(monkeypatch, lambda now: 0.5) == pytest.approx(0.5, abs=0.001)


@pytest.mark.parametrize("cost", [1.5, 3, 10])
def test_threads_that_lose_cost_little(monkeypatch, cost):
    assert 1 < slowdown(monkeypatch, lambda now: cost) < 1.1


def test_threads_come_back_once_they_win_again(monkeypatch):
    assert slowdown(monkeypatch, lambda now: 3 if now < 1 else 0.5) < 0.55
