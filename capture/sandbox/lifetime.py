"""Ends all the processes of a run, on each kind of system."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import struct
import subprocess
import sys
import time
from typing import Any

from ..folder import processes

LONGEST_DYING = 10.0  # seconds; the next run needs the GPU's memory, and the same ports
_EXTENDED_LIMITS, _KILL_ON_CLOSE = 9, 0x2000


def take_charge() -> dict[str, Any]:
    """Let no process slip away from this one. Returns the options to start the program with."""
    if sys.platform == "win32":
        _join_job()
        return {}
    if sys.platform == "linux":
        from . import linux

        linux.adopt_orphans()
        return {"start_new_session": True, "preexec_fn": linux.die_with_parent}
    return {"start_new_session": True}


def _join_job() -> None:
    """Windows kills all processes of the job when this one ends, however that comes about."""
    kernel = vars(ctypes)["WinDLL"]("kernel32", use_last_error=True)
    kernel.CreateJobObjectW.restype = ctypes.c_void_p
    job, this_process = ctypes.c_void_p(kernel.CreateJobObjectW(None, None)), ctypes.c_void_p(-1)
    limits = struct.pack("16xI124x", _KILL_ON_CLOSE)  # a JOBOBJECT_EXTENDED_LIMIT_INFORMATION of 64 bits
    is_limited = kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, limits, len(limits))
    if not (is_limited and kernel.AssignProcessToJobObject(job, this_process)):
        raise vars(ctypes)["WinError"](vars(ctypes)["get_last_error"]())


def wait_for(program: subprocess.Popen[bytes]) -> int:
    """Return its exit code as a shell would. The orphans that we have adopted are buried meanwhile."""
    if sys.platform == "win32":
        return program.wait()
    while (ended := os.wait())[0] != program.pid:
        pass
    return exit_code(ended[1])


def exit_code(status: int) -> int:
    return os.WEXITSTATUS(status) if os.WIFEXITED(status) else 128 + os.WTERMSIG(status)


def kill_all(program: int) -> None:
    """The processes get no signal to handle, since a handler may upload a model or queue the job again."""
    if sys.platform == "win32":
        return
    deadline = time.monotonic() + LONGEST_DYING
    while (living := _living(program)) and time.monotonic() < deadline:
        for number in (signal.SIGSTOP, signal.SIGKILL):  # so that none acts on another's death
            for pid in living:
                with contextlib.suppress(OSError):
                    os.kill(pid, number)
        time.sleep(0.002)


def _living(program: int) -> list[int]:
    if sys.platform == "linux":
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        return processes.descendants()
    listed = subprocess.run(["ps", "-A", "-o", "pid=,ppid=,pgid=,stat="], capture_output=True, text=True)
    rows = [tuple(map(int, line.split()[:3])) for line in listed.stdout.splitlines() if "Z" not in line]
    found = [pid for pid, _, group in rows if group == program]
    for ancestor in found:  # the list grows meanwhile
        found += [pid for pid, parent, _ in rows if parent == ancestor and pid not in found]
    return found
