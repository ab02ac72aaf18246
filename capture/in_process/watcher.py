"""Our one thread in the program. It samples the stacks, and hands each sample on."""

from __future__ import annotations

import sys
import time
from _thread import start_new_thread  # now, since gevent puts a greenlet in its place
from typing import Callable

from ..snapshot import in_one_go
from . import collector, forks, signals
from .whole_run.sampler import Sampler, ThreadSample, restore_switch

SHORTEST_INTERVAL, LONGEST_INTERVAL = 0.02, 0.1  # seconds; a longer stage is sampled less often
SAMPLES_BEFORE_SLOWING = 500
INTERVAL_FOR_A_FRAME = 40e-6  # with hundreds of threads, a sample costs more, so samples are rarer
_GOLDEN = 0.6180339887  # spreads the intervals evenly, so that they cannot fall in step with a loop


class Watcher:
    def __init__(
        self, on_sample: Callable[[list[ThreadSample]], None], on_fault: Callable[[Exception], None]
    ) -> None:
        self._on_sample, self._on_fault = on_sample, on_fault
        self._sampler = Sampler()
        self._stopped = False
        self.stage_began = time.monotonic()
        self.slower = 1  # how many times as long as usual it waits
        forks.around_each_fork(after_in_child=self.stop)
        # The new thread is awake from its start, and resumes the collections when it first sleeps.
        in_one_go(collector.postpone())
        try:
            # Not a threading.Thread: the program's list of threads, and its hooks for them, stay as they are.
            with signals.kept_from_new_threads():
                start_new_thread(self._run, ())
        except RuntimeError:  # the system allows no more threads
            in_one_go([collector.resume()])
            raise

    def stop(self) -> None:
        self._stopped = True
        restore_switch()

    def _run(self) -> None:
        try:
            self._watch()
        except Exception as error:
            if not self._stopped:  # else Python is shutting down around us
                self.stop()
                self._on_fault(error)
        finally:
            in_one_go([collector.resume()])

    def _watch(self) -> None:
        spread, frames = 0.0, 0
        while not self._stopped:
            if sys.getprofile() is not None:
                sys.setprofile(None)  # torch's tracer enters every thread, and ours would only fill the trace
            interval = (time.monotonic() - self.stage_began) / SAMPLES_BEFORE_SLOWING / self.slower
            interval = max(min(interval, LONGEST_INTERVAL), SHORTEST_INTERVAL, frames * INTERVAL_FOR_A_FRAME)
            spread = (spread + _GOLDEN) % 1
            samples = self._sampler.sample_after(interval * self.slower * (0.5 + spread))
            frames = sum(len(sample.stack) for sample in samples)
            if not self._stopped:
                self._on_sample(samples)
