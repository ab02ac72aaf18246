"""One run in the sandbox, as the launcher sees it."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import IO, Any, Mapping, Sequence

from ..errors import CaptureError
from ..launcher.program import WINDOWS, Program, locate, write_to
from . import caches, files, lifetime, news, preparation
from .crowds import Crowds
from .lessons import Lessons
from .settings import Sandbox

# It finds this package by its folder, which in an editable install does not lie in one named `whyidle`.
_START = """import sys, types
sys.modules["whyidle"] = top = types.ModuleType("whyidle")
top.__path__ = sys.argv[1:]
from whyidle.capture.sandbox.{} import main
main()"""
# With a session or a group of its own, a helper is spared by the signals that are meant for whyidle.
APART: dict[str, Any] = {"creationflags": 0x200} if WINDOWS else {"start_new_session": True}


def helper_command(module: str) -> list[str]:
    """The helper takes nothing from the environment or from installed packages, and so starts quickly."""
    return [sys.executable, "-I", "-S", "-c", _START.format(module), str(Path(__file__).parents[2])]


class SandboxedProgram(Program):
    def __init__(
        self,
        sandbox: Sandbox,
        command: Sequence[str],
        environment: Mapping[str, str],
        shared: Path,
        log: IO[bytes],
        edited: preparation.Edited | None = None,
    ) -> None:
        """What the program writes to the `shared` folder is kept. Its output goes to the `log`."""
        self._edited = edited or {}
        self._sandbox, self._command, self._environment, self.group = sandbox, command, environment, None
        self._began_ns = time.time_ns()
        self._news = os.path.join(sandbox.scratch, "news")
        if not os.path.isdir(sandbox.scratch):
            raise CaptureError(
                f"the scratch space {sandbox.scratch} is gone. "
                "Over --ssh, name one machine and not a pool of them."
            )
        self._lessons, self._crowds = Lessons.of(sandbox), Crowds(sandbox)
        self._had_own_files = caches.has_start_up_files(sandbox)
        try:
            request = preparation.prepare(
                sandbox, command, environment, self._edited, self._lessons, self._crowds
            )
            executable = locate(command) if request["command"][0] == command[0] else None
            request.update(sandbox=sandbox._asdict(), shared=os.path.realpath(shared), executable=executable)
            with open(self._news, "wb") as told:
                self.process = subprocess.Popen(
                    helper_command("keeper"), stdin=subprocess.PIPE, stdout=told, stderr=log, **APART
                )
        except OSError as error:
            raise CaptureError(
                f"cannot fill the scratch space {sandbox.scratch}: {error}. "
                "Set TMPDIR to a folder with more room."
            ) from error
        assert self.process.stdin
        write_to(self.process.stdin, json.dumps(request).encode() + b"\n")

    def kill(self, also: Sequence[int] = ()) -> None:
        """The keeper finds all of the program's processes by itself."""
        assert self.process.stdin
        with contextlib.suppress(OSError, RuntimeError):  # a signal's handler may call this from within it
            self.process.stdin.close()

    def news(self) -> dict[str, list[str]]:
        return news.read(self._news)

    def end(self) -> None:
        self.kill()
        try:
            self.process.wait(2 * lifetime.LONGEST_DYING)
        except subprocess.TimeoutExpired:  # on a disk that does not answer, say
            self.process.kill()

    def clear_up(self, first_step_ns: int | None = None, error: str = "") -> str:
        """Drop all that the run has written but its caches. Returns how it is to start again, if it is."""
        self.end()
        sandbox, lessons = self._sandbox, self._lessons
        words = [*self._command, *self._environment.values()]
        again = lessons.learn_of_writes(sandbox, self.news(), words, error) or lessons.learn_of_start_up(
            first_step_ns, self._had_own_files, bool(error)
        )
        lessons.save(sandbox)
        self._crowds.take_back()
        caches.keep(sandbox, self._environment, lessons, first_step_ns or self._began_ns, self._edited)
        files.remove(sandbox.of_run)
        return again
