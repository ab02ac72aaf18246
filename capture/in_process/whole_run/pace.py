"""Notices a stretch between two steps that is both long and rare, so that it is not timed or profiled."""

from __future__ import annotations

from collections import deque

SECOND = 1_000_000_000
PAUSE_IN_STEPS = 4
SHORTEST_PAUSE = SECOND // 10  # a pause adds this much to a step; a busy machine stalls for less
FEWEST_KNOWN = 3  # this many steps must be known before any counts as a pause
RECENT = 16
MOST_STEPS_AHEAD = 100  # a host cannot get further ahead of its GPU
IN_STEP = 0.1  # this close to the GPU's pace, the host is held back by a full queue and gains nothing
FIRST_PROFILED_STEPS, FIRST_PROFILED_EXTRA = 10, SECOND  # the first profiled step is no pause within these


class Pace:
    def __init__(self) -> None:
        self._recent: deque[int] = deque(maxlen=RECENT)
        self._round: deque[int] = deque(maxlen=0)
        self._profiled: deque[int] | None = None
        self.workers = 0  # of the largest loader
        self.gpu_step = 0  # what the GPU needs for a step, if the host runs ahead of it
        self.ahead = 0  # GPU work that is queued

    def forget(self) -> None:
        """Another kind of step begins."""
        self._recent.clear()
        self._round.clear()
        self.gpu_step = self.ahead = 0

    def set_workers(self, workers: int) -> None:
        """A slow loader with N workers makes one step in N long. That is its pace, and no pause."""
        if workers > max(1, self.workers):
            self.workers = workers
            self._round = deque(self._round, maxlen=2 * workers)

    def set_profiled(self, profiled: bool) -> None:
        """Profiled steps are slower. They are judged by each other, and do not change what is usual."""
        self._profiled = deque(maxlen=RECENT) if profiled else None

    def is_pause(self, length: int) -> bool:
        if length <= SHORTEST_PAUSE or len(self._recent) < FEWEST_KNOWN:
            return False
        # The upper quartile: what happens in one step of four belongs to the steps.
        slow = max(sorted(self._recent)[len(self._recent) * 3 // 4], self.gpu_step)
        limits = [PAUSE_IN_STEPS * slow, slow + SHORTEST_PAUSE, 2 * max(self._round, default=0)]
        if self._profiled:
            limits.append(PAUSE_IN_STEPS * max(self._profiled))
        elif self._profiled is not None:
            limits.append(FIRST_PROFILED_STEPS * slow + FIRST_PROFILED_EXTRA)
        return length > max(limits) + self.ahead

    def add(self, length: int) -> int:
        """Learn of a step, and return how much of its length is no pause."""
        step = length
        if self.is_pause(length):
            step = max(sorted(self._recent)[(len(self._recent) - 1) // 2], self.gpu_step) + self.ahead
        if self._profiled is None:
            self._recent.append(length)
            self._round.append(length)
        elif step == length:
            self._profiled.append(length)
        if self.gpu_step and abs(length - self.gpu_step) > IN_STEP * self.gpu_step:
            ahead = self.ahead + self.gpu_step - length
            self.ahead = max(0, min(ahead, MOST_STEPS_AHEAD * self.gpu_step))
        return step
