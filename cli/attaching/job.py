"""What Linux tells of a running job from outside: its processes' cores, CPU time and environment."""

import contextlib
import os
import sys
import time
from collections import defaultdict

import numpy as np

from whyidle.capture.folder import machine, processes

# The kernel may count CPU time in ticks of 10 ms, so a use of a core is worked out over this long.
CPU_SPAN_NS = 200_000_000


class Job:
    """A process and its descendants. Times count from the start of the sampling."""

    def __init__(self, pid: int) -> None:
        self._pid, self._began = pid, time.monotonic_ns()
        self._cpu: dict[int, list[tuple[int, float]]] = defaultdict(list)
        self.cores: dict[int, list[int]] = {}
        self.readings: dict[int, list[list[int | None]]] = defaultdict(list)
        self.environment: dict[int, dict[str, str]] = defaultdict(dict)
        self.started = _start_time(pid)

    def pids(self) -> list[int]:
        return [self._pid, *processes.descendants(self._pid)]

    def look(self) -> None:
        now = time.monotonic_ns() - self._began
        for pid in self.pids() if sys.platform == "linux" else []:
            with contextlib.suppress(OSError, LookupError):  # the process has ended
                _, seconds = processes.thread_times(pid)[pid]
                self._cpu[pid].append((now, seconds * 1e9))
                self.cores[pid] = machine.usable_cores(pid)
                self.readings[pid].append([now, 0, None, *machine.readings(pid)])
                if pid not in self.environment:
                    self.environment[pid] = processes.environment_of(pid)

    def cpu_percent(self, pid: int, ns: int) -> int | None:
        """The use of a core by a process's main thread, around that time."""
        if len(self._cpu[pid]) < 2:
            return None
        times, used = zip(*self._cpu[pid], strict=True)
        start = max(min(ns, times[-1] - CPU_SPAN_NS), times[0])
        end = min(start + CPU_SPAN_NS, times[-1])
        before, after = np.interp([start, end], times, used)
        return min(round(100 * max(after - before, 0) / (end - start)), 100) if end > start else None


def _start_time(pid: int) -> float | None:
    """In seconds since 1970, as a file's time is."""
    if sys.platform != "linux" or not (status := processes.status_of(pid)):
        return None
    since_boot = int(status[19]) / os.sysconf("SC_CLK_TCK")
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + since_boot
