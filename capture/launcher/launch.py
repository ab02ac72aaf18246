"""Runs a command with our code in its Python processes, and looks after the capture until it ends."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import sys
import time
from pathlib import Path
from typing import Any, Callable, Sequence

from ..folder import made
from ..folder.description import Folder
from ..folder.files import START, STOP
from ..folder.status import cannot_write
from ..messages import command_line, say
from ..options import Options
from .absence import NEVER_ENTERED, Absence
from .engine import choose_engine
from .nsys_session import Session
from .program import WINDOWS, Program, catchable, handling, is_python, locate
from .progress import Progress
from .shipping import python_environment
from .slowdown import Slowdown

POLL = 0.1
SAMPLE_EVERY = 0.2
MEASURED_STAGES = ("timing", "recording", "window")  # in which nvidia-smi shows the steps themselves
SMI_LAG = 0.17  # nvidia-smi's figure is a mean over the last sixth of a second, or more
STOP_GRACE = 30.0  # between asking a program to stop and killing it
_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")

Start = Callable[[Sequence[str], "dict[str, str]"], Program]


def record(
    command: Sequence[str], path: Path, options: Options, remote: bool = False, start: Start = Program
) -> int:
    """Run the command and return its exit code. The folder has a capture.json if anything was recorded."""
    locate(command)
    if options.trial is None:  # a trial needs our code in the program, and nsys ends it in its own way
        options = options._replace(engine=choose_engine(command, options))
    folder = Folder(path)
    try:
        session = Session(options, is_python(command), folder) if options.engine == "nsys" else None
        start = session.launch if session else start
        folder.made.update(made.of_command(command) if options.trial is None else {})
        run = _Launch(folder, options, session, remote)
        if session is not None and not session.python:
            return run.run(command, dict(os.environ), start)
        with python_environment(folder, options) as environment:
            return run.run(command, environment, start)
    finally:
        folder.close()


def _have_only_samples(statuses: list[dict[str, Any]]) -> bool:
    """Whether all processes are done, and no profiler could run in any."""
    return bool(statuses) and all(
        status.get("done") and status.get("unrecorded_note") and "samples_file" in status
        for status in statuses
    )


class _Launch:
    def __init__(self, folder: Folder, options: Options, session: Session | None, remote: bool) -> None:
        self.folder, self.options, self.session, self.remote = folder, options, session, remote
        self.started = not options.waits
        self.signalled = False
        self.recorded = False
        self.stage, self.stage_since = "", 0.0
        self.stopped_at: float | None = None
        self.began = self.sampled = time.monotonic()
        self.signals: list[int] = []
        self.progress, self.slowdown = Progress(options), Slowdown()

    def run(self, command: Sequence[str], environment: dict[str, str], start: Start) -> int:
        self.absence = Absence(self.folder, environment.get("PYTHONPATH", "").split(os.pathsep)[0])
        caught = [] if self.options.trial else catchable(*_PASSED_ON)  # a trial ends the program by itself
        with handling(dict.fromkeys(caught, lambda number, _: self.signals.append(number))):
            self.program = start(command, environment)
            if self.options.on_signal:
                signal_line = (
                    "" if WINDOWS else f"run `kill -USR1 {os.getpid()}` on {socket.gethostname()}, or "
                )
                say(f"waiting. To start recording, {signal_line}create the file {self.folder.path / START}")
            while (code := self.program.exit_code()) is None:
                time.sleep(POLL)
                self._pass_signals_on()
                try:
                    self._tend()
                except OSError as error:  # a full disk, say: the job matters more than its capture
                    if not any(known["code"] == "capture_failed" for known in self.folder.notes):
                        self.folder.report_failure(f"{self._explain(error)} The program goes on.")
            self.folder.tell_new_notes()
            try:
                described = self.folder.describe(self.session.finish() if self.session else None)
                described = described or (self.started and self.folder.describe_from_samples())
                if not described and not (self.options.trial and code):  # a trial tells why it failed
                    say(f"nothing was recorded. {self._why_nothing(code)}")
            except OSError as error:
                say(f"the capture could not be saved. {self._explain(error)}")
        return code if self.stopped_at is None else 0

    def _explain(self, error: OSError) -> str:
        return self.absence.cause or cannot_write(self.folder.path, error.strerror or str(error))

    def _pass_signals_on(self) -> None:
        while self.signals:
            number = self.signals.pop(0)
            if not self.started and self.options.on_signal and number == getattr(signal, "SIGUSR1", None):
                self.signalled = True
            elif WINDOWS and number == signal.SIGTERM:
                self.program.kill()
            else:
                self.program.send(number)

    def _tend(self) -> None:
        now = time.monotonic()
        self.folder.tell_new_notes()
        if self.session is None and (news := self.absence.news(now - self.began)):  # nsys needs no way in
            say(news)
        if not self.started and not self._start_if_due(now):
            return
        # A process that ended with no trace, such as a check before the job, is not waited for.
        statuses = [each for each in self.folder.statuses() if "trace" in each or not each.get("ended")]
        self.progress.tell(statuses, now)
        self._sample_gpus(statuses, now)
        done = bool(statuses) and all(status.get("done") and status.get("source") for status in statuses)
        nsys_trace = None
        if self.session is not None:
            done = self.session.tend(done, any(status.get("source") for status in statuses))
            nsys_trace = self.session.trace
        if _have_only_samples(statuses):
            self._stop_if_asked(
                statuses, "the program has not started a GPU, so it was only sampled; stopping it."
            )
        if self.folder.describe(nsys_trace) and done:
            if not self.recorded and not (statuses and all(each.get("ended") for each in statuses)):
                self.recorded = True
                self._say_recorded(statuses)
            if self.recorded and statuses and not self.options.stop:
                self.slowdown.tell(statuses[0])
            if self.recorded and all(status.get("watched") for status in statuses):
                self._stop_if_asked(statuses, "recorded; stopping the program.")
        if self.stopped_at is not None and now - self.stopped_at > STOP_GRACE:
            self.program.kill(self._local_pids(statuses))

    def _start_if_due(self, now: float) -> bool:
        start_file = self.folder.path / START
        due = self.signalled or (not self.options.on_signal and now - self.began >= self.options.delay)
        if not (due or start_file.exists()) or (self.session and not self.session.start()):
            return False
        start_file.touch()
        self.started = True
        say("the wait is over; recording begins.")
        return True

    def _sample_gpus(self, statuses: list[dict[str, Any]], now: float) -> None:
        stage = next((s["stage"] for s in statuses if s.get("stage") in MEASURED_STAGES), "")
        if self.session is not None and not self.session.python and self.session.collecting:
            stage = "window"
        if stage != self.stage:
            self.stage, self.stage_since = stage, now
            if stage == "timing" and not self.recorded:  # earlier samples were of another kind of step
                self.folder.gpus.forget_samples()
        if stage and now - self.stage_since >= SMI_LAG and now - self.sampled >= SAMPLE_EVERY:
            self.sampled = now
            self.folder.gpus.sample()

    def _say_recorded(self, statuses: list[dict[str, Any]]) -> None:
        if self.options.stop:
            if not all(status.get("watched") for status in statuses):
                say(f"watching the steps for pauses, for up to {self.options.watch:g} s more.")
            return
        if self.remote:  # where there may be no whyidle to make a report
            say("recorded; the program goes on. The report follows when it ends, or after Ctrl-C.")
        else:
            report = command_line(["whyidle", "report", str(self.folder.path)])
            say(f"recorded; the program goes on. For the report before it ends, run: {report}")

    def _stop_if_asked(self, statuses: list[dict[str, Any]], message: str) -> None:
        if not self.options.stop or self.stopped_at is not None:
            return
        say(message)
        self.stopped_at = time.monotonic()
        if self.options.trial:  # a handler of the program's could upload its model, or queue the job again
            return self.program.kill()
        if WINDOWS:  # Windows cannot send SIGTERM, so each Python process raises that in itself
            (self.folder.work / STOP).touch()
        self.program.send(signal.SIGTERM, self._local_pids(statuses))

    def _local_pids(self, statuses: list[dict[str, Any]]) -> list[int]:
        """Return only our descendants. A status from another node or a container has foreign ids."""
        if sys.platform == "win32":
            return []
        own = []
        for pid in (status["pid"] for status in statuses):
            with contextlib.suppress(OSError):
                if pid != os.getpid() and os.getpgid(pid) == os.getpgrp():
                    own.append(pid)
        return own

    def _why_nothing(self, code: int) -> str:
        if cause := self.absence.cause or self.absence.failed_write():
            return cause
        if self.session is None and not self.absence.was_entered():
            return NEVER_ENTERED
        if not self.started:
            return "The program ended while whyidle was still waiting to start."
        if notes := self.folder.all_notes():
            return str(notes[0]["message"])
        if code:
            return f"The program ended with exit code {code} before its first step."
        if reasons := [reason for each in self.folder.statuses() if (reason := each.get("unrecorded_note"))]:
            return str(reasons[0]["message"])
        if self.folder.statuses():
            return "The program ended before its first step. For a very short program, add --seconds 10."
        return (
            "None of the Python processes that whyidle entered imported torch, TensorFlow or JAX. For a "
            "program that uses the GPU in another way, add --engine nsys."
        )
