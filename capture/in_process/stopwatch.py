"""Measures the true step: with no profiler, for long enough to be steady, and with the GPU's work."""

from __future__ import annotations

import math
from typing import Callable

from .deadline import SECOND, Deadline

ROUND_STEPS, ROUND_TIME = 5, SECOND // 4  # a round has at least this many steps, and lasts this long
STEADY = 0.05  # the steps are steady if two rounds in a row differ by less than this
LONG_ENOUGH = 2 * SECOND  # the timing ends after this long, even if the steps are not steady
TOO_LONG = 10 * SECOND  # a round ends after this long, even if it has too few steps
UNTIMED_STEPS = 2  # before the first round: one shows the tail, and one has an idle GPU to itself
MANY_PAUSES = 3
GPU_SETS_PACE = 0.1  # the GPU sets the pace if it is behind by this share of a round
MOST_KEPT = 200  # if more steps were timed, each stored length is the mean of several


class Stopwatch:
    """Times steps in rounds, each of which starts and ends with an idle GPU.

    A host that never waits runs steps ahead of its GPU, so the wait at a round's end counts. But not all
    of it: even a GPU that keeps up ends after the host does. That tail is measured first, on one step
    alone. A round's first step is left out, since it had an idle GPU to itself.
    """

    def __init__(
        self, wait_for_gpu: Callable[[], int], deadline: Deadline, workers: int, count: int | None
    ) -> None:
        """With a `count`, the stopwatch times one round of that many steps, and does not go by the clock."""
        self._wait_for_gpu, self._deadline = wait_for_gpu, deadline
        self._workers = max(1, workers)  # a loader's workers take turns, so we time only whole turns
        self._count = count
        self._tail: int | None = None
        self._round: list[int] | None = None
        self._round_time = 0
        self._rounds: list[list[int]] = []
        self._spent = self._pauses = 0
        self.steps: list[int] = []  # the result
        wait_for_gpu()

    def add(self, length: int, paused: bool) -> bool:
        """Returns whether the timing is over."""
        self._pauses += paused
        if self._tail is None:
            self._tail = self._wait_for_gpu()
            if self._tail > length:  # this first guess keeps the first round's waits from passing for pauses
                self._deadline.gpu_step = length + self._tail
            return False
        if self._round is None:
            self._round, self._round_time = [], 0
            return False
        self._round.append(length)
        self._round_time += max(length, self._tail)
        if not self._round_is_over(len(self._round), paused):
            return False
        self._end_round(self._round, max(0, self._wait_for_gpu() - self._tail))
        return self._conclude()

    def so_far(self) -> tuple[int, int]:
        """How many steps were timed, and their time. The last round may be unfinished."""
        lengths = [length for each in (*self._rounds, self._round or []) for length in each]
        return len(lengths), sum(lengths)

    def comes_in_bursts(self) -> bool:
        """Then the timing ends with a pause, so that the profile has a whole burst of steps before it."""
        return self._pauses >= MANY_PAUSES

    def _round_is_over(self, count: int, paused: bool) -> bool:
        whole_turns = count % self._workers == 0
        if self._count:
            return whole_turns and count >= self._count
        is_long = whole_turns and self._round_time >= ROUND_TIME
        enough = count >= ROUND_STEPS and (is_long or (paused and self.comes_in_bursts()))
        return enough or self._round_time >= TOO_LONG

    def _end_round(self, lengths: list[int], backlog: int) -> None:
        total = sum(lengths) + backlog
        mean = total // len(lengths)
        # A host that waits only now and then may have nothing left to wait for here; its tail shows it.
        behind = backlog > GPU_SETS_PACE * total or (self._tail or 0) > mean / 2
        self._deadline.gpu_step = mean if behind else 0
        self._rounds.append([length + backlog // len(lengths) for length in lengths])
        self._round, self._spent = None, self._spent + total

    def _conclude(self) -> bool:
        means = [sum(lengths) / len(lengths) for lengths in self._rounds[-2:]]
        if len(means) == 2 and max(means) - min(means) <= STEADY * max(means):
            counted = self._rounds[-2:]
        elif self._count or self._spent >= LONG_ENOUGH or self.comes_in_bursts():
            counted = self._rounds[1:] or self._rounds  # the first may still have been warming up
        else:
            return False
        steps = [length for lengths in counted for length in lengths]
        size = math.ceil(len(steps) / MOST_KEPT)
        self.steps = [sum(steps[end - size : end]) // size for end in range(size, len(steps) + 1, size)]
        return True
