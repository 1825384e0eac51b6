"""Choosing between one thread and several by the clock, which is safe because the results are the same.

Threads lose when other processes take their cores, or when the cores are so far apart that moving weights between them
costs more than the arithmetic. Neither can be known in advance, and both change while a program runs.
"""

import time

# Work is counted in vector multiply-adds, of which a core does 4 to 8 per nanosecond.
_SERIAL_JOB = 1 << 28  # about 50 ms, so Ctrl-C is prompt even on a machine several times slower
_TEAM_JOB = 1 << 26  # long beside the 0.2 ms that the workqueue layer takes to start
_TRIAL_JOB = 1 << 22
_LARGEST_TRIED_SLAB = 1 << 24  # larger ones leave threads little to lose, and make a trial costly
_SECONDS_BEFORE_TRIAL = 0.002
_CREDIT = 0.015  # seconds; a thread that wakes on its waker's core has cost up to 10 ms before it was moved
# A virtual machine's cores can share a real one until both have been busy for a second, so a draw is no reason to rest.
_TOLERANCE = 1.08
# Rests start short, because a core is often taken only briefly, as by BLAS's threads after a NumPy call.
_SHORTEST_REST, _LONGEST_REST, _REST_GROWTH = 0.04, 2.0, 3


class Pacer:
    """Keeps account of the time that a plan's threads save, and rests them when it is overdrawn."""

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._rest = _SHORTEST_REST
        self._serial_pace = 0.0  # seconds per unit of work, at best
        self._team_seconds, self._credit, self._rest_until = 0.0, _CREDIT, 0.0

    def next_job(self, slab_work: int) -> tuple[int, int]:
        """The number of workers, and about how much work to give them."""
        if self._workers == 1:
            return 1, _SERIAL_JOB
        if not self._serial_pace and self._team_seconds > _SECONDS_BEFORE_TRIAL and slab_work <= _LARGEST_TRIED_SLAB:
            return 1, _TRIAL_JOB
        return 1 if time.perf_counter() < self._rest_until else self._workers, _TEAM_JOB

    def record(self, workers: int, work: int, seconds: float) -> None:
        if workers == 1:
            self._serial_pace = min(self._serial_pace or seconds, seconds / work)
            return
        self._team_seconds += seconds
        if self._serial_pace:
            self._credit = min(self._credit + _TOLERANCE * self._serial_pace * work - seconds, _CREDIT)
            if self._credit < 0:
                self._rest_until, self._credit = time.perf_counter() + self._rest, _CREDIT
                self._rest = min(self._rest * _REST_GROWTH, _LONGEST_REST)
            elif self._credit == _CREDIT:
                self._rest = max(self._rest - seconds, _SHORTEST_REST)
