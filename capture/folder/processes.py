"""What the system says of processes and their threads, and what a command prints."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import threading
import time
from itertools import chain, repeat
from pathlib import Path
from typing import Any, NamedTuple

from .machine import read_text


def is_running(pid: int) -> bool:
    """This works only on Linux, where an ended process stays listed as a zombie until its parent reaps it."""
    return status_of(pid)[:1] not in ([], ["Z"]) or not os.path.exists("/proc/self")


def descendants() -> list[int]:
    """The processes that this one started, and that those did. Only Linux tells."""
    children: dict[int, list[int]] = {}
    with contextlib.suppress(OSError):
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            for parent in status_of(pid)[1:2]:
                children.setdefault(int(parent), []).append(pid)
    found = children.pop(os.getpid(), [])
    for pid in found:  # the list grows meanwhile
        found += children.pop(pid, [])
    return found


def environment_of(pid: int) -> dict[str, str]:
    """The variables that a process was started with."""
    with contextlib.suppress(OSError):
        entries = os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes()).split("\0")
        return dict(entry.split("=", 1) for entry in entries if "=" in entry)
    return {}


def output_of(command: list[str], seconds: float) -> str:
    """What a command prints, or nothing if it is absent, fails or takes too long."""
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds)
    except (OSError, subprocess.SubprocessError):
        return ""
    return "" if done.returncode else done.stdout.decode(errors="replace")


def status_of(pid: int) -> list[str]:
    """Return a process's state, its parent's id and so on, or nothing if it is gone."""
    return read_text(f"/proc/{pid}/stat").rpartition(")")[2].split()


class ThreadTime(NamedTuple):
    name: str
    cpu: float = 0  # in seconds
    core_wait: float = 0  # ready to run, while others had the cores


def thread_times(pid: int | None = None) -> dict[int, ThreadTime]:
    """Outside Linux, only the calling thread's CPU time is known."""
    threads = {}
    tasks = f"/proc/{pid or 'self'}/task"
    with contextlib.suppress(OSError):
        for tid in os.listdir(tasks):
            head, _, tail = read_text(f"{tasks}/{tid}/stat").rpartition(")")
            # Some kernels also count the time in nanoseconds.
            cpu_ns, wait_ns = map(int, read_text(f"{tasks}/{tid}/schedstat").split()[:2] or (0, 0))
            ticks = sum(map(int, tail.split()[11:13]))
            if head:
                seconds = cpu_ns / 1e9 or ticks / os.sysconf("SC_CLK_TCK")
                threads[int(tid)] = ThreadTime(head.partition("(")[2], seconds, wait_ns / 1e9)
    if pid is None:
        own = threading.get_native_id()
        known = threads.get(own, ThreadTime(threading.current_thread().name))
        threads[own] = known._replace(cpu=time.thread_time())
    return threads


def python_thread_times() -> dict[int, int]:
    """The CPU nanoseconds of each thread, by Python's id for it. They are known on Linux only."""
    times, threads = {}, vars(threading)["_active"] if sys.platform == "linux" else {}
    # No Python code runs while this list is made, so we are never the last to hold a thread. `chain` begins
    # to read the dictionary only then, since a thread may start or end until that moment.
    ids: Any = map(getattr, chain(threads.values()), repeat("_native_id"), repeat(None))
    for ident, tid in list(zip(chain(threads), ids)):
        with contextlib.suppress(OSError, TypeError):  # the thread has ended, or has not begun
            # This is Linux's number for a thread's clock. `pthread_getcpuclockid` can crash if it has ended.
            times[ident] = time.clock_gettime_ns(~tid << 3 | 6)
    return times


def thread_use(
    before: dict[int, ThreadTime], seconds: float, after: dict[int, ThreadTime] | None = None
) -> list[dict[str, Any]]:
    """The threads that ran since `before`, busiest first."""

    def percent(part: float) -> float:
        return min(100.0, round(100 * part / seconds, 1))

    used = []
    for tid, now in (thread_times() if after is None else after).items():
        then = before.get(tid, ThreadTime(now.name))
        used.append((now.cpu - then.cpu, tid, now.name, now.core_wait - then.core_wait))
    return [
        {"tid": tid, "name": name, "cpu_percent": percent(cpu), "core_wait_percent": percent(core_wait)}
        for cpu, tid, name, core_wait in sorted(used, reverse=True)
        if cpu > 0 and seconds > 0
    ]
