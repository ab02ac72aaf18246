"""The samples of a process that works for another: a loader's worker, one of a pool, or any other child."""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path

from ..folder import machine
from ..folder.files import HELPER, WORK, write_samples
from .whole_run.run import RunLog
from .whole_run.sampler import ThreadSample

MOST_FRAMES = 20_000
MOST_FILES = 256  # a later process takes an earlier one's file, so workers may start any number of times
FIRST_WRITE, WRITE_EVERY, WRITE_COST = 0.2, 1.0, 0.003  # seconds, seconds, and a share of the time

ancestors = [os.getppid()]  # a forked child adds its own parent


class Helper:
    """A sampled process with no steps. It writes now and then, and never at its end, which stays as it is."""

    def __init__(self, folder: Path, with_text: bool) -> None:
        self._file, self._with_text = folder / WORK / HELPER.format(os.getpid() % MOST_FILES), with_text
        self._run = RunLog(time.perf_counter_ns, MOST_FRAMES)
        self._began = time.monotonic()
        self._write_at = self._began + FIRST_WRITE

    def add(self, samples: list[ThreadSample]) -> None:
        self._run.add_sample(samples)
        now, cpu = time.monotonic(), time.thread_time()
        if now >= self._write_at:
            known = {"ancestors": ancestors, "cores": machine.usable_cores()}
            with contextlib.suppress(OSError):  # the process may outlive the capture, or give up its rights
                write_samples(self._file, {**self._run.describe(False, self._with_text), **known})
            cost = time.thread_time() - cpu
            self._write_at = now + max(min(now - self._began, WRITE_EVERY), cost / WRITE_COST)
