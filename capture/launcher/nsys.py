"""The nsys engine: runs any command under NVIDIA Nsight Systems."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import sqlite3
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, Sequence

from ..errors import CaptureError
from ..folder import machine
from ..folder.description import Folder
from ..messages import note, say
from ..options import Options
from .nsys_export import clean
from .program import WINDOWS, Program

WHERE = "Nsight Systems is free, at https://developer.nvidia.com/nsight-systems. Name one with --nsys."
TRACE = "trace.sqlite"
DEFAULT_SECONDS = 30.0  # of a program whose steps we cannot count
_POSIX_HOMES = (
    "opt/nvidia/nsight-systems*/*/bin/nsys",
    "usr/local/cuda*/bin/nsys",
    "opt/nvidia/nsight-compute/*/host/target-linux-x64/nsys",
)
_WINDOWS_HOMES = (
    "NVIDIA Corporation/Nsight Systems*/target-windows-x64/nsys.exe",
    "NVIDIA Corporation/Nsight Compute*/host/target-windows-x64/nsys.exe",
)
# nsys prints to standard output, and copies the program's streams into its report. So the streams go
# round it, on descriptors 8 and 9. The inner shell also tells us the program's process id.
_OUTSIDE = 'log=$1; shift; exec "$@" 8>&1 9>&2 >"$log" 2>&1'
_INSIDE = 'echo $$ >"$1"; shift; exec "$@" >&8 2>&9 8>&- 9>&-'


def find(given: str | None = None, windows: bool = WINDOWS) -> str | None:
    if given:
        return shutil.which(given)
    root = Path(os.environ.get("PROGRAMFILES", "C:/Program Files") if windows else "/")
    for pattern in () if shutil.which("nsys") else _WINDOWS_HOMES if windows else _POSIX_HOMES:
        found = sorted(root.glob(pattern), key=lambda path: [int(n) for n in re.findall(r"\d+", str(path))])
        if found:
            return str(found[-1])
    return shutil.which("nsys")


def call(program: str, *arguments: str) -> tuple[bool, str]:
    done = subprocess.run(
        [program, *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=not WINDOWS,
    )
    return done.returncode == 0, done.stdout


def flags(usage: str, windows: bool = WINDOWS) -> list[str]:
    """An unknown flag is fatal to nsys, so pass only those that its help lists."""
    kill = re.search(r"--kill=.*?(?=\n\s*(?:-\w, )?--\w|\Z)", usage, re.DOTALL)
    wanted = {
        "--trace": "cuda,nvtx" if windows or "osrt" not in usage else "cuda,nvtx,osrt",
        "--sample": "none",
        "--cpuctxsw": "none",
        "--cuda-graph-trace": "node",  # or the kernels of a graph are not recorded
        "--resolve-symbols": "false",  # it would download them
        "--discard-environment": "true",
        "--kill": "false" if kill and "none" not in kill.group() else "none",
        "--wait": "primary",
    }
    return [f"{flag}={value}" for flag, value in wanted.items() if re.search(rf"{flag}(?![\w-])", usage)]


class Session:
    def __init__(self, options: Options, python: bool) -> None:
        program = find(options.nsys)
        if program is None:
            missing = f"{options.nsys} is not a program" if options.nsys else "nsys was not found"
            other = "" if python else " If the command does start Python, use --engine torch or tensorflow."
            raise CaptureError(f"this command needs Nsight Systems, and {missing}. {WHERE}{other}")
        self.nsys, self.options, self.python = program, options, python
        try:
            self.usage = call(program, "profile", "--help")[1]
        except OSError as error:
            raise CaptureError(f"cannot run {program}: {error.strerror}. {WHERE}") from error
        if "--session-new" not in self.usage or (options.waits and "--start-later" not in self.usage):
            raise CaptureError(f"{program} is too old, or is not Nsight Systems. {WHERE}")
        self.name = f"whyidle{os.getpid()}x{int(time.time())}"
        self.collecting = False
        self.trace: dict[str, Any] | None = None
        self._exported = False
        self._cpu: list[tuple[float, dict[int, tuple[str, float]]]] = []  # the first reading and the last

    def launch(self, command: Sequence[str], environment: dict[str, str], folder: Folder) -> Program:
        self.folder = folder
        # The native report holds the whole environment, so it stays out of the capture folder.
        # SQLite also needs file locks, which a cluster's shared disk may lack.
        self.private = Path(tempfile.mkdtemp(prefix="whyidle-"))
        self._output = ["--output", str(self.private / "report").replace("%", "%%")]
        line = [self.nsys, "profile", f"--session-new={self.name}", *flags(self.usage), *self._output]
        if self.options.waits:
            line.append("--start-later=true")
        else:
            self._begin()
        if WINDOWS:
            line += [shutil.which(command[0]) or command[0], *command[1:]]
        else:
            inside = ["/bin/sh", "-c", _INSIDE, "sh", str(self.private / "pid"), *command]
            line = ["/bin/sh", "-c", _OUTSIDE, "sh", str(self.private / "log"), *line, *inside]
        self.program = _Launched(line, environment, self.private / "pid")
        return self.program

    def start(self) -> bool:
        if not WINDOWS and self.program.find_group() is None:
            return False
        worked, _ = call(self.nsys, "start", f"--session={self.name}", *self._output, *self._start_flags())
        if worked:
            self._begin()
        return worked

    def tend(self, steps_done: bool, has_steps: bool) -> bool:
        """Stop collecting once the steps, or the time, are over. Returns whether that has happened."""
        if self.collecting:
            pid = self.program.find_group()
            threads = machine.thread_times(pid) if pid else {}
            if threads:
                self._cpu = [*self._cpu[:1], (time.monotonic(), threads)]
            seconds = self.options.seconds or (4 * DEFAULT_SECONDS if self.python else DEFAULT_SECONDS)
            if steps_done or (not has_steps and time.time() - self._began > seconds):
                self.collecting = False
                self._ended = time.time()
                call(self.nsys, "stop", f"--session={self.name}")
                self._export()
        return self.trace is not None

    def finish(self) -> dict[str, Any] | None:
        if self.collecting:
            self._ended = time.time()
        if self.trace is None and not self._exported:
            self._export()
        if self.trace is None and not self._exported and (self.collecting or not self.options.waits):
            log = self.private / "log"
            said = log.read_text(errors="replace").strip()[-500:] if log.exists() else ""
            self.folder.notes.append(note("capture_failed", f"nsys wrote no report. {said}"))
        if self.trace is not None or not self._exported:
            shutil.rmtree(self.private, ignore_errors=True)
        return self.trace

    def _start_flags(self) -> list[str]:
        return [flag for flag in flags(self.usage) if flag.startswith(("--sample=", "--cpuctxsw="))]

    def _begin(self) -> None:
        self.collecting, self._began = True, time.time()

    def _export(self) -> None:
        report = next(
            (file for kind in ("nsys-rep", "qdrep") for file in self.private.glob(f"*.{kind}")), None
        )
        if report is None:
            return
        self._exported = True
        say("exporting the recording from nsys.")
        export = self.private / TRACE
        worked, said = call(self.nsys, "export", "--type=sqlite", "--output", str(export), str(report))
        try:
            if not worked:
                raise OSError(said.strip()[-300:])
            clean(
                export, {status["pid"]: status.get("step_names", []) for status in self.folder.all_statuses()}
            )
            shutil.copyfile(export, self.folder.work / TRACE)
        except (OSError, sqlite3.Error) as error:
            message = (
                f"The export failed ({error}). The recording, with your environment in it, is at {report}."
            )
            self.folder.notes.append(note("capture_failed", message))
            say(message)
            return
        os.replace(self.folder.work / TRACE, self.folder.path / TRACE)
        threads = []
        if len(self._cpu) == 2:
            (began, before), (ended, after) = self._cpu
            threads = machine.thread_use(before, ended - began, after)
        version = re.search(r"\d{4}\.[\d.]+", call(self.nsys, "--version")[1])
        self.folder.machine["nsys"] = version.group() if version else "unknown"
        self.trace = {"file": TRACE, "span": [self._began, self._ended], "threads": threads}


class _Launched(Program):
    """nsys puts the program in a group of its own. Signals go there; nsys then finishes by itself."""

    def __init__(self, line: Sequence[str], environment: dict[str, str], pid_file: Path) -> None:
        super().__init__(line, environment, apart=True)
        self.group, self._pid_file = None, pid_file

    def find_group(self) -> int | None:
        if self.group is None:
            with contextlib.suppress(OSError, ValueError):
                self.group = int(self._pid_file.read_text())
        return self.group

    def send(self, number: int, also: Sequence[int] = ()) -> None:
        if WINDOWS or self.find_group() is not None:
            super().send(number, also)
        else:  # not started yet
            self.process.send_signal(number)
