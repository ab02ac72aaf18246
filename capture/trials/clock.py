"""Times a trial's steps, with no profiler and no sampler, and stops the program after the last."""

from __future__ import annotations

import atexit
import contextlib
import math
import os
import sys
import time
from pathlib import Path
from typing import Hashable, Iterator

from ..folder.files import write_json
from ..frameworks import FRAMEWORKS, likeliest
from ..frameworks.interface import Framework
from ..functions import Stack, callers
from ..in_process.deadline import Deadline
from ..in_process.hooking import Listener
from ..in_process.lead import Lead
from ..in_process.origins import Origins
from ..in_process.stopwatch import UNTIMED_STEPS, Stopwatch
from . import edited
from .loaders import Loaders
from .plan import MEASURED, Plan
from .witness import Witness

FEWEST_TURNS = 4  # of a loader's workers, which deliver their batches in bursts
FEWEST_STEPS = 4  # to warm up with and to time, however large their batches are
LARGER_BATCH = 1.5  # times the plain one; a smaller difference may be chance
WAIT_TO_BE_KILLED = 10  # seconds; after that, the launcher is gone


class Clock(Listener):
    def __init__(self, plan: Plan, folder: Path, origins: Origins) -> None:
        self._plan, self._folder, self._origins = plan, folder, origins
        self._workers = self._made_ahead = 0
        self._loads_first = False
        self._times_as_many = 1.0  # samples as in a plain step
        self.lead = Lead()
        self.lead.follow(plan.source, None)
        self._framework = Framework()
        self._stopwatch: Stopwatch | None = None
        self._count = self._own_ns = self._warm_up_ns = self._start_ns = 0
        self._last_end = time.perf_counter_ns()
        self._is_traced = False
        self._loop: Stack = ()
        self.witness = Witness(lambda: self._count + 1)
        self.loaders = Loaders(origins, folder, self._off_the_clock, lambda: self._count)

    def loader_started(self, workers: int, prefetched: int, batch_size: int | None) -> None:
        if not self._count:
            self._loads_first = True
            self._workers, self._made_ahead = max(self._workers, workers), max(self._made_ahead, prefetched)

    def _warm_up(self) -> int:
        """Batches that were made ahead, during the start, would hide a slow loader."""
        own = min(max(round(self._plan.warm_up / self._times_as_many), FEWEST_STEPS), self._plan.warm_up)
        return max(own, self._made_ahead + self._workers) if self._workers else own

    def _steps(self) -> int:
        own = min(max(round(self._plan.steps / self._times_as_many), FEWEST_STEPS), self._plan.steps)
        return max(math.ceil(own / self._workers), FEWEST_TURNS) * self._workers if self._workers else own

    def boundary(self, source: str, key: Hashable, framework: str | None) -> None:
        if source != self.lead.source or (self._count and not self.lead.is_step(source, key)):
            return
        self.lead.follow(source, key)
        self._count += 1
        now = time.perf_counter_ns() - self._own_ns
        length, self._last_end = now - self._last_end, now
        if self._count == 1:
            name = framework or likeliest(sys.modules)
            self._framework = FRAMEWORKS[name]() if name else Framework()
            self._loop, self._start_ns = callers(), length
            self.witness.regime.first_step_ended()
            atexit.register(self._report, is_whole=False)
        elif self._stopwatch is None:
            self._warm_up_ns += length
        if self._count == 2 and 0 < LARGER_BATCH * self._plan.samples <= self.witness.largest_batch():
            self._times_as_many = self.witness.largest_batch() / self._plan.samples
        if self._count == self._plan.warm_up + self._plan.steps:  # every run gets this far
            with self._off_the_clock():
                self.witness.take_stock()
        if self._stopwatch is None:
            if self._count >= self._warm_up() - UNTIMED_STEPS:
                self._is_traced = edited.is_awaited(self._plan, self._folder)
                self._stopwatch = Stopwatch(self._wait_for_gpu, Deadline(), workers=1, count=self._steps())
        # The other ranks stop by themselves, as they wait for this one.
        elif not self._stopwatch.steps and self._stopwatch.add(length, False) and self._report(is_whole=True):
            time.sleep(WAIT_TO_BE_KILLED)
            os._exit(1)  # with no exit handlers, which may save or upload the model

    @contextlib.contextmanager
    def _off_the_clock(self) -> Iterator[None]:
        began = time.perf_counter_ns()
        yield
        self._own_ns += time.perf_counter_ns() - began

    def _wait_for_gpu(self) -> int:
        before = self._own_ns
        with self._off_the_clock():
            self._framework.wait_for_gpu()
        return self._own_ns - before

    def _report(self, is_whole: bool) -> bool:
        if self._framework.rank():
            return False
        steps, ns = self._stopwatch.so_far() if self._stopwatch else (0, 0)
        results = self.witness.read()  # first, since looking at a dataset may draw random numbers
        self.loaders.look_at_datasets()
        measured = {
            "is_whole": is_whole,
            "steps": steps,
            "ns": ns,
            "start_ns": self._start_ns,
            "warm_up_steps": max(self._count - steps - UNTIMED_STEPS - 1, 0),
            "warm_up_ns": self._warm_up_ns,
            "loads_first": self._loads_first,
            "is_traced": self._is_traced,
            "origins": self._origins.describe(self._loop),
            **results,
        }
        write_json(self._folder / MEASURED, measured)
        return True

    def fail(self, error: BaseException) -> None:
        sys.excepthook(type(error), error, error.__traceback__)
        sys.stderr.flush()
        os._exit(1)
