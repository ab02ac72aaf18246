"""The nsys engine: runs any command under Nsight Systems, and exports what that collected."""

from __future__ import annotations

import contextlib
import os
import shutil
import sqlite3
import tempfile
import time
from pathlib import Path
from typing import Any, Sequence

from ..errors import CaptureError
from ..folder import processes
from ..folder.description import Folder
from ..folder.files import replace
from ..messages import say
from ..options import Options
from . import nsys
from .nsys_export import clean
from .program import WINDOWS, Program

TRACE = "trace.sqlite"
DEFAULT_SECONDS = 30.0  # how long to record a program whose steps we cannot count
LONGEST_FINISH = 300.0  # seconds that nsys may go on after the program has ended
QUIET_FINISH = 3.0
CODE_LOST = 1
# nsys prints to standard output, and copies the program's streams into its report. So the program's streams
# bypass nsys, on descriptors 8 and 9. The inner shell also tells us the program's process id.
_OUTSIDE = 'log=$1; shift; exec "$@" 8>&1 9>&2 >"$log" 2>&1'
_INSIDE = 'echo $$ >"$1"; shift; exec "$@" >&8 2>&9 8>&- 9>&-'


class Session:
    def __init__(self, options: Options, python: bool, folder: Folder) -> None:
        program = nsys.find(options.nsys)
        if program is None:
            missing = f"{options.nsys} is not a program" if options.nsys else "nsys was not found"
            other = "" if python else " If the command does start Python, name its framework with --engine."
            raise CaptureError(f"this command needs Nsight Systems, and {missing}. {nsys.WHERE}{other}")
        self.nsys, self.options, self.python, self.folder = program, options, python, folder
        try:
            self.usage = nsys.call(program, "profile", "--help")[1]
        except OSError as error:
            raise CaptureError(f"cannot run {program}: {error.strerror}. {nsys.WHERE}") from error
        if "--session-new" not in self.usage or (options.waits and "--start-later" not in self.usage):
            raise CaptureError(f"{program} is too old, or is not Nsight Systems. {nsys.WHERE}")
        if library := nsys.missing_library(program):
            raise CaptureError(f"{program} cannot write a report. {nsys.library_remedy(library)}")
        self.name = f"whyidle{os.getpid()}x{int(time.time())}"
        self.collecting = False
        self._began = 0.0
        self.trace: dict[str, Any] | None = None
        self._exported = False
        self._said = ""
        # The first reading and the last.
        self._cpu: list[tuple[float, dict[int, processes.ThreadTime]]] = []

    def launch(self, command: Sequence[str], environment: dict[str, str]) -> Program:
        # The native report holds the whole environment, so it stays out of the capture folder.
        # SQLite also needs file locks, which a cluster's shared disk may lack.
        self.private = Path(tempfile.mkdtemp(prefix="whyidle-"))
        self._output = ["--output", str(self.private / "report").replace("%", "%%")]
        line = [self.nsys, "profile", f"--session-new={self.name}", *nsys.flags(self.usage), *self._output]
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
        flags = [flag for flag in nsys.flags(self.usage) if flag.startswith(("--sample=", "--cpuctxsw="))]
        worked, _ = nsys.call(self.nsys, "start", f"--session={self.name}", *self._output, *flags)
        if worked:
            self._begin()
        return worked

    def tend(self, steps_done: bool, has_steps: bool) -> bool:
        """Stop collecting once the steps, or the time, are over. Returns whether that has happened."""
        if self.collecting:
            pid = self.program.find_group()
            threads = processes.thread_times(pid) if pid else {}
            if threads:
                self._cpu = [*self._cpu[:1], (time.monotonic(), threads)]
            seconds = self.options.seconds or (4 * DEFAULT_SECONDS if self.python else DEFAULT_SECONDS)
            if steps_done or (not has_steps and time.time() - self._began > seconds):
                self.collecting = False
                self._said = nsys.call(self.nsys, "stop", f"--session={self.name}", limit=LONGEST_FINISH)[1]
                self._export()
        return self.trace is not None

    def finish(self) -> dict[str, Any] | None:
        if not self._exported:
            self._export()
        if not self._exported and self._began:
            log = self.private / "log"
            said = nsys.last_words(self._said or (log.read_text(errors="replace") if log.exists() else ""))
            self.folder.report_failure(f"nsys wrote no report ({said}). `whyidle doctor` checks it.")
        if self.trace is not None or not self._exported:
            shutil.rmtree(self.private, ignore_errors=True)
        return self.trace

    def _begin(self) -> None:
        self.collecting, self._began = True, time.time()

    def _export(self) -> None:
        report = nsys.report_in(self.private)
        if report is None:
            return
        self._exported = True
        say("exporting the recording from nsys.")
        export = self.private / TRACE
        worked, said = nsys.call(
            self.nsys, "export", "--type=sqlite", "--output", str(export), str(report), limit=nsys.SLOW
        )
        try:
            if not worked:
                raise OSError(nsys.last_words(said))
            steps = {status["pid"]: status.get("step_names", []) for status in self.folder.all_statuses()}
            clean(export, steps)
            shutil.copyfile(export, self.folder.work / TRACE)
        except (OSError, sqlite3.Error) as error:
            self.folder.report_failure(
                f"The export failed ({error}). The recording, with your environment in it, is at {report}."
            )
            return
        replace(self.folder.work / TRACE, self.folder.path / TRACE)
        threads = []
        if len(self._cpu) == 2:
            (began, before), (ended, after) = self._cpu
            threads = processes.thread_use(before, ended - began, after)
        self.folder.machine["nsys"] = nsys.version(self.nsys) or "unknown"
        self.trace = {"file": TRACE, "threads": threads}


class _Launched(Program):
    """nsys puts the program in a group of its own. Signals go there; nsys then finishes by itself."""

    def __init__(self, line: Sequence[str], environment: dict[str, str], pid_file: Path) -> None:
        super().__init__(line, environment, apart=True)
        self.group, self._pid_file = None, pid_file
        self._ended_at: float | None = None
        self._announced = False

    def exit_code(self) -> int | None:
        """nsys exits with the program's code after writing its report. We kill it if that is too slow."""
        code = super().exit_code()
        if code is not None or not self._has_ended():
            return code
        self._ended_at = self._ended_at or time.monotonic()
        waited = time.monotonic() - self._ended_at
        if waited > LONGEST_FINISH:
            nsys.kill(self.process)
            say(f"nsys did not finish in {LONGEST_FINISH:g} s. The program's exit code is lost with it.")
            return CODE_LOST
        if waited > QUIET_FINISH and not self._announced:
            self._announced = True
            say(f"the program has ended; waiting up to {LONGEST_FINISH:g} s for nsys to write its report.")
        return None

    def _has_ended(self) -> bool:
        pid = None if WINDOWS else self.find_group()
        return pid is not None and not processes.is_running(pid)

    def find_group(self) -> int | None:
        if self.group is None:
            with contextlib.suppress(OSError, ValueError):
                self.group = int(self._pid_file.read_text())
        return self.group

    def send(self, number: int, also: Sequence[int] = ()) -> None:
        if WINDOWS or (self.find_group() is not None and not self._has_ended()):
            super().send(number, also)
        else:  # the program has not started yet, or only nsys is left
            self.process.send_signal(number)
