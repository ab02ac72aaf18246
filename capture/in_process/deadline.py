"""How long the recorder waits for a step to end. What a long step was, only the analysis decides."""

from __future__ import annotations

from collections import deque

SECOND = 1_000_000_000
TIMES_AS_LONG, LEAST_EXTRA = 4, SECOND // 10  # against the longest of the last steps
LAST_STEPS, FEWEST_KNOWN = 4, 3
PROFILER_START = SECOND  # the first profiled step gets this much more, and ten times as long
MOST_STEPS_AHEAD = 100  # a host cannot get further ahead of its GPU
IN_STEP = 0.1  # this close to the GPU's pace, the host is held back by a full queue and gains nothing


class Deadline:
    def __init__(self, workers: int = 0) -> None:
        self._last: deque[int] = deque(maxlen=LAST_STEPS)
        self.workers = 0  # of the largest loader
        self.set_workers(workers)
        self.starts_profiler = False  # whether the present step does
        self.gpu_step = 0  # what the GPU needs for a step, if the host runs ahead of it
        self.ahead = 0  # GPU work that is queued

    def set_workers(self, workers: int) -> None:
        """A slow loader with N workers makes one step in N long."""
        if workers > max(1, self.workers):
            self.workers, self._last = workers, deque(self._last, maxlen=2 * workers)

    def is_past(self, length: int) -> bool:
        if length <= LEAST_EXTRA or len(self._last) < FEWEST_KNOWN:
            return False
        longest = max(*self._last, self.gpu_step)
        if self.starts_profiler:
            return length > 10 * longest + PROFILER_START + self.ahead
        return length > max(TIMES_AS_LONG * longest, longest + LEAST_EXTRA) + self.ahead

    def add(self, length: int) -> int:
        """Returns the length to time the step with. For a late step, that is the length of the one before."""
        timed = max(self._last[-1], self.gpu_step) + self.ahead if self.is_past(length) else length
        self._last.append(length)
        self.starts_profiler = False
        if self.gpu_step and abs(length - self.gpu_step) > IN_STEP * self.gpu_step:
            self.ahead = max(0, min(self.ahead + self.gpu_step - length, MOST_STEPS_AHEAD * self.gpu_step))
        return timed
