"""Samples of every thread's stack, which are thinned out evenly as the run grows."""

from __future__ import annotations

from typing import NamedTuple

from ...functions import Stack
from .sampler import ThreadSample
from .steps import Step

# Memory is counted in stored frames. A sample, and each thread in it, take as much as this many frames.
MOST_FRAMES, SAMPLE_SIZE, THREAD_SIZE = 300_000, 40, 4
FIRST_TICK = 2**22  # ns; that is 4 ms, and no round number that a loop could fall in step with


class Sample(NamedTuple):
    since: int  # it stands for the time from then until it was taken
    time: int
    clock: int  # the same moment on the machine's clock, which all its processes share
    step: Step
    threads: list[tuple[ThreadSample, int]]  # each with the number of threads that were in just that state


class Samples:
    """Keeps the samples whose time holds a tick of a clock. When they are too many, the tick doubles."""

    def __init__(self, most_frames: int | None = None) -> None:
        self._most_frames = most_frames or MOST_FRAMES
        self.kept: list[Sample] = []
        self._tick = FIRST_TICK
        self._stacks: dict[Stack, Stack] = {}  # so that equal ones are stored once
        self._size = 0

    def weight(self, sample: Sample) -> int:
        return (sample.time // self._tick - sample.since // self._tick) * self._tick

    def add(self, sample: Sample) -> None:
        self._keep(sample)
        while self._size > self._most_frames:
            earlier, self.kept, self._stacks, self._size = self.kept, [], {}, 0
            self._tick *= 2
            for each in earlier:
                self._keep(each)

    def _keep(self, sample: Sample) -> None:
        if self.weight(sample):
            threads = [(each._replace(stack=self._shared(each.stack)), n) for each, n in sample.threads]
            self.kept.append(sample._replace(threads=threads))
            self._size += SAMPLE_SIZE + THREAD_SIZE * len(threads)

    def _shared(self, stack: Stack) -> Stack:
        if stack not in self._stacks:
            self._size += len(stack)
        return self._stacks.setdefault(stack, stack)
