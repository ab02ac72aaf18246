"""Finds out why a program is not being recorded, as early as that can be known."""

from __future__ import annotations

import getopt
import itertools
import os
import re
from pathlib import Path

from ..folder import processes
from ..folder.description import Folder
from ..folder.files import ENTERED, WRITE_FAILED
from ..folder.machine import read_text
from ..folder.status import cannot_write
from ..options import VARIABLE

LOOK_EVERY = 0.25  # seconds, at first; later we wait for a tenth of the time so far
LOOK_AT_LEAST_EVERY = 5.0
PATIENCE = 30.0  # seconds with no sign of our code, after which we warn without knowing the cause

_FRAMEWORK_LIBRARY = re.compile(r"libtorch_python|_pywrap_tensorflow|/jaxlib/")
_PYTHONS_OPTIONS = "bBdEhiIOPqRsStuvVxW:X:cm"  # the name after -c or -m ends them, as a script's does
KEEP_PYTHONPATH = (
    "whyidle gets into a program through that variable. Keep what is in it, as in "
    '`export PYTHONPATH="your/folder:$PYTHONPATH"`, or put `whyidle run --` inside the script that sets it.'
)
NEVER_ENTERED = (
    "No Python process of this command has loaded whyidle's code. That happens if a wrapper script resets "
    "PYTHONPATH, if Python runs with -E, -I or -S, in a container or on another machine, and before Python "
    "3.8. Put `whyidle run --` right before the command that starts Python."
)


class Absence:
    def __init__(self, folder: Folder, our_path: str) -> None:
        """`our_path` is what we put on the program's PYTHONPATH."""
        self._folder, self._our_path = folder, our_path
        self._look_at = 0.0
        self._has_waited = False
        self.cause: str | None = None

    def news(self, elapsed: float) -> str | None:
        """What the user should hear now, if anything. Each thing is told once."""
        if self.cause is not None or elapsed < self._look_at:
            return None
        self._look_at = elapsed + min(max(LOOK_EVERY, elapsed / 10), LOOK_AT_LEAST_EVERY)
        if not self._folder.work.is_dir():
            self.cause = (
                f"The capture folder {self._folder.path} was deleted while the program ran. Name one with "
                "-o that the program leaves alone."
            )
        elif all(status.get("ended") and "trace" not in status for status in self._folder.statuses()):
            self.cause = next(filter(None, map(self._why_shut_out, processes.descendants())), None)
        if self.cause is not None:
            return f"the program is not being recorded. {self.cause}"
        if elapsed > PATIENCE and not self._has_waited and not self.was_entered():
            self._has_waited = True
            return f"if the program has started by now, it is not being recorded. {NEVER_ENTERED}"
        return None

    def was_entered(self) -> bool:
        return (self._folder.work / ENTERED).exists()

    def failed_write(self) -> str | None:
        for mark in self._folder.work.glob(f"{WRITE_FAILED}[0-9]*"):
            return cannot_write(self._folder.path, os.strerror(int(mark.name[len(WRITE_FAILED) :])))
        return None

    def _why_shut_out(self, pid: int) -> str | None:
        """Only a process that runs a framework gets a reason, since a wrapper's helpers do not matter."""
        environment = processes.environment_of(pid)
        if not _FRAMEWORK_LIBRARY.search(read_text(f"/proc/{pid}/maps")):
            return None
        flags = _interpreter_flags(read_text(f"/proc/{pid}/cmdline").split("\0")[1:])
        if flag := next((flag for flag in "EIS" if flag in flags), None):
            return (
                f"Its Python runs with -{flag}, which keeps whyidle's code out. Run it without that option."
            )
        path = environment.get("PYTHONPATH", "").split(os.pathsep)
        if VARIABLE not in environment:
            return (
                f"The command that starts its Python clears the environment. Keep PYTHONPATH and {VARIABLE}, "
                "or put `whyidle run --` after that command."
            )
        if self._our_path not in path:
            return f"The command that starts its Python resets PYTHONPATH. {KEEP_PYTHONPATH}"
        for folder in filter(None, path[: path.index(self._our_path)]):
            if any(Path(f"/proc/{pid}/cwd", folder).glob("sitecustomize*")):
                return (
                    f"The sitecustomize in {folder} comes before whyidle's on PYTHONPATH. Put that folder "
                    "last, and both will run."
                )
        return None


def _interpreter_flags(arguments: list[str]) -> str:
    """The letters of the options that come before the script, the module or the command."""
    own = itertools.takewhile(lambda word: not word.startswith(("-c", "-m")), arguments)
    try:
        options, _ = getopt.getopt(list(own), _PYTHONS_OPTIONS)
    except getopt.GetoptError:
        return ""
    return "".join(option[1] for option, value in options if not value).rstrip("cm")
