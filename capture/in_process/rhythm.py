"""Tells from the times of optimizer steps and model calls whether steps come in bursts.

PPO, for one, simulates for a long time and then takes hundreds of optimizer steps. Ten of those
steps say nothing about the pause, which is usually where the time goes.
"""

from __future__ import annotations

from collections import deque
from typing import Iterable

SHORTEST_PAUSE = 0.01  # seconds
PAUSE_IN_STEPS = 10  # a pause is at least this many usual steps long
PAUSE_SHARE = 0.1  # and counts when it is at least this much of the burst beside it
FEWEST_CALLS = 8  # in a pause, and that many again for each call that a usual step makes
LONGEST_WATCH = 300.0


def _median(values: Iterable[float]) -> float:
    # Not statistics.median: importing that at start-up would hide a statistics.py of the program's.
    ordered = sorted(values)
    return ordered[(len(ordered) - 1) // 2]


class Rhythm:
    """`call` and `step` return True once in each cycle, always at the same point of it."""

    def __init__(self) -> None:
        self.workers = 0  # a loader with N workers gives bursts of N steps, which are no cycles
        self.burst = 0  # optimizer steps since the last pause
        self.pause = 0.0  # length of the last pause
        self.pause_has_calls = False
        self.burst_since_boundary = False  # in a cycle that began with its pause
        self._last_burst = 0
        self._burst_began = 0.0
        self._last: float | None = None  # time of the last step; before the first, when work began
        self._calls = 0  # model calls since the last step
        self._lead_in_calls = 0
        self._pause_calls = 0  # so many calls with no step mean that a pause has begun
        self._recent: deque[tuple[float, int]] = deque(maxlen=9)
        self._watch_until = 0.0
        self._first_step: float | None = None

    def begin(self, now: float) -> None:
        if self._last is None:
            self._last = now

    def call(self, now: float) -> bool:
        """A model that keeps being called with no step gives a pause away as it begins."""
        self.begin(now)
        self._calls += 1
        if self._calls != self._pause_calls or self.burst < 2:
            return False
        self.burst_since_boundary = False
        return self.pause_has_calls and self.pause >= PAUSE_SHARE * self._burst_time()

    def step(self, now: float) -> bool:
        """A pause with no model calls shows only once it is over."""
        self.begin(now)
        assert self._last is not None
        gap, calls = now - self._last, self._calls
        cyclic = False
        if self._first_step is None:
            self._first_step, self._lead_in_calls = now, calls
            self._new_burst(now, gap, False)
        elif self._recent and calls >= self._pause_calls:
            self._new_burst(now, gap, True)
            self.burst_since_boundary = True
        elif not self.pause_has_calls and self._is_pause(gap):
            # A busy machine stalls too, but not twice after the same number of steps.
            regular = self.burst == self._last_burst > max(1, self.workers)
            cyclic = regular and gap >= PAUSE_SHARE * self._burst_time()
            self._new_burst(now, gap, False)
        else:
            self._recent.append((gap, calls))
            self._pause_calls = FEWEST_CALLS * (1 + int(_median(count for _, count in self._recent)))
            if self._lead_in_calls:  # only now is it known how many calls a usual step makes
                self.pause_has_calls = self._lead_in_calls >= self._pause_calls
                self._lead_in_calls = 0
        self.burst += 1
        self._last, self._calls = now, 0
        return cyclic

    def expects_pause(self) -> bool:
        """The model ran long with no step before this burst, and so may do that again."""
        return self.pause_has_calls and self._burst_time() < min(self.pause / PAUSE_SHARE, LONGEST_WATCH)

    def pause_dominates(self) -> bool:
        """So far, the model has run longer with no step than with steps."""
        has_calls = self.pause_has_calls or self._lead_in_calls >= FEWEST_CALLS
        return has_calls and self._burst_time() < min(self.pause, LONGEST_WATCH)

    def worth_watching(self, now: float) -> bool:
        return now < self._watch_until or self.expects_pause()

    def _is_pause(self, gap: float) -> bool:
        if not self._recent:
            return False
        return gap > max(SHORTEST_PAUSE, PAUSE_IN_STEPS * _median(time for time, _ in self._recent))

    def _burst_time(self) -> float:
        return (self._last or 0.0) - self._burst_began

    def _new_burst(self, now: float, pause: float, has_calls: bool) -> None:
        assert self._first_step is not None
        if not self.burst or pause >= PAUSE_SHARE * self._burst_time():
            cycle = pause + (self._burst_time() if self.burst else 0.0)
            until = min(now + max(2.0, 3 * cycle), self._first_step + LONGEST_WATCH)
            self._watch_until = max(self._watch_until, until)
        self._last_burst, self.burst, self._burst_began = self.burst, 0, now
        self.pause, self.pause_has_calls = pause, has_calls
