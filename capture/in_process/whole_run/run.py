"""Keeps the run's clock, and notes on it the ends of the steps and the samples."""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections import deque
from typing import Any, Callable, Iterator

from ...functions import Stack
from ..deadline import Deadline
from .collections import Collections
from .sampler import ThreadSample
from .samples import Sample, Samples
from .source import describe_stacks
from .steps import Step, Steps

LONGEST_REACH = 150_000_000  # a late sample stands for at most this many ns before the last step's end
READ_EVERY, READINGS_AT_FIRST = 250_000_000, 200


class RunLog:
    def __init__(self, clock: Callable[[], int], most_frames: int | None = None) -> None:
        self._clock, self._began = clock, clock()
        self.own_ns = 0  # the time in which the program stood still for us
        self._gpu_wait_ns = 0  # the part of that in which we waited for the program's GPU work
        self._sampled_until = self.step_began = self._stored_step_began = 0
        self._samples = Samples(most_frames)
        self.collections = Collections()
        self._collected = self._collected_ns = 0  # their time is left out of the steps
        self._latest = 0
        self._readings: list[list[int | None]]
        self.phases: list[tuple[str, Stack, int]] = []  # each one's trace, a stack of it, and its true step
        self._is_profiling = False
        self.quick_ends: deque[int] = deque()  # the clock at the ends of steps that are still to be noted
        self.deadline = Deadline()
        self.step_thread = threading.main_thread().ident
        self.restart()

    def restart(self) -> None:
        """A better kind of step was found, so the steps so far do not count."""
        self.steps, self._readings = 0, []
        self._table, self._step = Steps(), Step(1, self._is_profiling)
        self._first_step_ended: int | None = None
        self._steps_at_profile_end: int | None = None
        self._loop: Stack = ()
        self.deadline = Deadline(self.deadline.workers)
        self.loop_began = self.now()

    def now(self, clock: int | None = None) -> int:
        """The program's own time: neither our work nor a garbage collection must look like a pause."""
        clock = clock or self._clock()
        now = clock - self._began - self.own_ns - self._collected_ns
        for length in self.collections.take(until=clock):
            # A finalizer may have let us read the clock within the collection, and time must not go back.
            length = min(length, now - self._latest)
            if length > self.deadline.ahead:  # else the GPU still had work
                self._collected_ns, self._collected = self._collected_ns + length, self._collected + 1
                now -= length
        self._latest = now
        return now

    def _stored_time(self) -> int:
        """While we wait for the GPU, it does the steps' work. So that wait stays in the stored times."""
        return self.now() + self._gpu_wait_ns

    def is_late(self) -> bool:
        return self.steps > 0 and self.deadline.is_past(self.now() - self.step_began)

    def begin_sampling(self) -> None:
        self._sampled_until = self._stored_time()

    def add_sample(self, threads: list[ThreadSample]) -> None:
        alike: dict[tuple[Stack, bool, bool], list[ThreadSample]] = {}
        for each in threads:
            alike.setdefault((each.stack, each.computes, each.ident == self.step_thread), []).append(each)
        since = max(self._sampled_until, self._stored_step_began - LONGEST_REACH)
        self._sampled_until = self._stored_time()
        states = [(same[0], len(same)) for same in alike.values()]
        self._samples.add(Sample(since, self._sampled_until, self._clock(), self._step, states))

    def add_reading(self, read: Callable[[], list[int | None]]) -> None:
        """Note the machine's state, if that is due. A long run's readings grow further apart."""
        now, last = self._clock() - self._began, (self._readings[-1][0] or 0) if self._readings else 0
        if self.steps and now - last >= max(READ_EVERY, last // READINGS_AT_FIRST):
            self._readings.append([now, self.steps, *read()])

    def entry_of(self, stack: Stack) -> Stack:
        """The frame at which a stack leaves the loop that makes the steps, if they share any."""
        shared = itertools.takewhile(lambda pair: pair[0][0] is pair[1][0], zip(stack, self._loop))
        return tuple(frame for frame, _ in shared)[-1:]

    def catch_up(self) -> None:
        while self.quick_ends:
            self.end_step(lambda: self._loop, self.quick_ends.popleft())

    def end_step(self, read_stack: Callable[[], Stack], clock: int | None = None) -> tuple[int, bool]:
        """Returns the length to time the step with, and whether it missed its deadline."""
        now = max(self.now(clock), self.step_began)
        stored_now = now + self._gpu_wait_ns
        length, self._step.length = now - self.step_began, stored_now - self._stored_step_began
        self.step_began, self._stored_step_began = now, stored_now
        self.steps += 1
        if self.steps == 1:
            self._first_step_ended, step = stored_now, length
        else:
            self._table.add(self._step)
            step = self.deadline.add(length)
        if self.steps == 1 or (step < length and not clock):  # after a late step, it may be in another loop
            self._loop, self.step_thread = read_stack(), threading.get_ident()
        self._step = Step(self.steps + 1, self._is_profiling)
        return step, step < length

    @contextlib.contextmanager
    def for_profiler(self) -> Iterator[None]:
        self.now()  # the collections so far are the program's
        began = self._clock()
        try:
            yield
        finally:
            self.collections.take(until=self._clock())
            self.own_ns += self._clock() - began

    def wait_for_gpu(self, wait: Callable[[], None]) -> int:
        """Returns how long that took."""
        before = self.own_ns
        with self.for_profiler():
            wait()
        waited = self.own_ns - before
        self._gpu_wait_ns += waited
        self.deadline.ahead = 0
        return waited

    def set_profiling(self, is_on: bool) -> None:
        self.deadline.starts_profiler = is_on
        self._is_profiling, self._step.profiled = is_on, True
        self._steps_at_profile_end = None if is_on else self.steps

    def stacks_of_loop(self) -> tuple[Stack, list[Stack]]:
        """The stack at a step's end, and those that were sampled after the first."""
        ended = self._first_step_ended
        # A sample is noted some time after it was taken, so the first of these may still show the start-up.
        later = [sample for sample in self._samples.kept if ended is not None and sample.time > ended][1:]
        return self._loop, list(
            {id(each.stack): each.stack for sample in later for each, _ in sample.threads}.values()
        )

    def summary(self, complete: bool) -> dict[str, Any]:
        """The `run` of capture.json."""
        profiled_until = self.steps if self._steps_at_profile_end is None else self._steps_at_profile_end
        return {
            "duration_ns": self._clock() - self._began,
            "complete": complete,
            "steps": self.steps,
            "steps_after_profiler": self.steps - profiled_until,
        }

    def describe(self, complete: bool, with_text: bool) -> dict[str, Any]:
        """The content of the samples file. docs/capture-folder.md explains it."""
        row_of = {key: row for row, key in enumerate(self._table.rows)}
        number_of = {self._loop: 0}
        samples = []
        for sample in self._samples.kept:
            is_in_table = sample.step.length is not None and sample.time > (self._first_step_ended or 0)
            threads = [
                [
                    number_of.setdefault(each.stack, len(number_of)),
                    each.ident,
                    count,
                    each.computes,
                    each.cpu_percent,
                ]
                for each, count in sample.threads
            ]
            row = row_of.get(self._table.key_of(sample.step)) if is_in_table else None
            samples.append([sample.time, self._samples.weight(sample), row, threads, sample.clock])
        phases = [[file, number_of.setdefault(stack, len(number_of)), ns] for file, stack, ns in self.phases]
        return {
            **self.summary(complete),
            "profiler_ns": self.own_ns - self._gpu_wait_ns,
            "collections": [self._collected, self._collected_ns],
            "first_step_ns": self._first_step_ended,
            "steps_per_group": self._table.per_group,
            "step_rows": [[*row, profiled] for (_, _, profiled), row in self._table.rows.items()],
            "gpu_step_ns": self.deadline.gpu_step,
            "loader_workers": self.deadline.workers,
            "step_thread": self.step_thread,
            "samples": samples,
            "readings": list(self._readings),
            "phases": phases,
            **describe_stacks(list(number_of), with_text),
        }
