"""What the system tells of a running job from outside: its processes' cores, CPU time and environment."""

import contextlib
import time
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import psutil

from whyidle.capture.errors import CaptureError
from whyidle.capture.folder import machine

# The kernel may count CPU time in ticks of 10 ms, so a use of a core is worked out over this long.
CPU_SPAN_NS = 200_000_000
NO_PROCESS = "there is no process {}. It may have ended. `ps` and `nvidia-smi` list those that run."


class _Look(NamedTuple):
    time_ns: int
    cpu_ns: float
    wants_core: bool  # it was running, or waiting for its turn on a core


class Job:
    """A process and its descendants. Times count from the start of the sampling."""

    def __init__(self, pid: int) -> None:
        try:
            self._first = psutil.Process(pid)
            self.started = self._first.create_time()
        except psutil.NoSuchProcess:
            raise CaptureError(NO_PROCESS.format(pid)) from None
        self._began = time.monotonic_ns()
        self._looks: dict[int, list[_Look]] = defaultdict(list)
        self.cores: dict[int, list[int]] = {}
        self.readings: dict[int, list[list[int | None]]] = defaultdict(list)
        self.environment: dict[int, dict[str, str]] = defaultdict(dict)

    def processes(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            return [self._first, *self._first.children(recursive=True)]
        return [self._first]

    def has_opened_gpu(self) -> bool:
        """On Linux, a process that uses a GPU has the driver's device in its memory."""
        for process in self.processes() if psutil.LINUX else []:
            with contextlib.suppress(psutil.Error):
                if any(each.path.startswith(("/dev/nvidia", "/dev/dxg")) for each in process.memory_maps()):
                    return True
        return False

    def look(self) -> None:
        now = time.monotonic_ns() - self._began
        for process in self.processes():
            with contextlib.suppress(psutil.Error, OSError, LookupError):  # the process has ended
                pid, main = process.pid, process.threads()[0]
                wants_core = psutil.LINUX and process.status() == psutil.STATUS_RUNNING
                self._looks[pid].append(_Look(now, 1e9 * (main.user_time + main.system_time), wants_core))
                self.cores[pid] = machine.usable_cores(pid)
                self.readings[pid].append([now, 0, None, *machine.readings(pid)])
                if pid not in self.environment:
                    self.environment[pid] = process.environ()

    def use_of_core(self, pid: int, ns: int) -> tuple[bool, int | None]:
        """Whether a process's main thread wanted a core around that time, and the percentage that it got."""
        if len(self._looks[pid]) < 2:
            return False, None
        times, used, wants_core = zip(*self._looks[pid], strict=True)
        start = max(min(ns, times[-1] - CPU_SPAN_NS), times[0])
        end = min(start + CPU_SPAN_NS, times[-1])
        before, after = np.interp([start, end], times, used)
        percent = min(round(100 * max(after - before, 0) / max(end - start, 1)), 100)
        return bool(np.interp(ns, times, wants_core) > 0.5), percent
