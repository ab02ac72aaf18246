"""Makes one run of `whyidle try`, which leaves neither a process nor a file behind."""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
import tempfile
import time
from pathlib import Path
from typing import IO, Any, Sequence

from ..folder import processes
from ..folder.description import Folder
from ..folder.files import write_json
from ..messages import say
from ..options import Options
from ..secrets import mask_line
from ..trials import protection
from ..trials.plan import MEASURED, RESULT, SCRATCH, Plan
from . import launch
from .program import WINDOWS, Program, catchable, handling, locate
from .shipping import python_environment

INTERRUPTED = 130
FEWEST_STEPS = 3  # of a program that ends before its plan does
LONGEST_DYING = 10.0  # seconds; the next run needs the GPU's memory, and the same ports
LOG_TAIL = 1 << 16
_TRACKERS_OFF = {
    "WANDB_MODE": "disabled",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "offline",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
    "DISABLE_MLFLOW_INTEGRATION": "TRUE",
}
# The last line of a traceback. torchrun adds one of its own, which says only that a rank failed.
_ERROR = re.compile(
    r"^(?:\[rank\d+\]: )?(?:[\w.]+\.)?(?!ChildFailed)(\w*(?:Error|Exception|Refused)\b.*)", re.M
)


def run(command: Sequence[str], path: Path, options: Options, remote: bool = False) -> int:
    """Record or time the command. The result goes into the folder, unless the user interrupts."""
    locate(command)
    plan = Plan(**options.trial or {})
    with tempfile.TemporaryDirectory(prefix="whyidle-") as scratch, open(Path(scratch, "log"), "w+b") as log:
        run, began = _Run(Path(scratch).resolve(), log), time.monotonic()
        with handling(dict.fromkeys(catchable("SIGINT", "SIGTERM", "SIGHUP"), run.interrupt)):
            try:
                if plan.steps:
                    result = run.time(command, path, options, plan.limit)
                else:
                    code = launch.record(command, path, options, remote, run.start)
                    result = {"error": run.explain(code) if code else None}
            finally:
                run.clear_up()
    if run.is_interrupted:
        return INTERRUPTED
    write_json(path / RESULT, {**result, "seconds": time.monotonic() - began})
    return 0


class _Run:
    def __init__(self, scratch: Path, log: IO[bytes]) -> None:
        self._scratch, self._log = scratch, log
        self._program: Program | None = None
        self.is_interrupted = False
        for name in (protection.NEW, protection.COPIES):
            (scratch / name).mkdir()

    def start(self, command: Sequence[str], environment: dict[str, str]) -> Program:
        environment = {
            "PYTHONHASHSEED": "0",  # the order of a set may decide the order of the data
            **environment,
            **_TRACKERS_OFF,
            "MLFLOW_TRACKING_URI": f"sqlite:///{self._scratch / 'mlflow.db'}",
            SCRATCH: str(self._scratch),
        }
        self._program = Program(command, environment, apart=True, log=self._log)
        if self.is_interrupted:
            self._kill()
        return self._program

    def time(self, command: Sequence[str], path: Path, options: Options, limit: float) -> dict[str, Any]:
        folder, file, deadline = Folder(path), self._scratch / MEASURED, time.monotonic() + limit
        with contextlib.closing(folder), python_environment(folder, options) as environment:
            program = self.start(command, environment)
            while (code := program.exit_code()) is None and not _read(file).get("is_whole"):
                if time.monotonic() > deadline:
                    return {"error": f"it hung: its steps were not done after {limit:.0f} s"}
                time.sleep(launch.POLL)
        measured = _read(file)
        if code and not measured.get("is_whole"):
            return {"error": self.explain(code)}
        if measured.get("steps", 0) < FEWEST_STEPS:
            return {"error": "the program ended before enough steps were timed"}
        return {**measured, "folder": os.getcwd(), "sources": _sources(measured["effects"])}

    def explain(self, code: int) -> str:
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - LOG_TAIL, 0))
        text = self._log.read().decode(errors="replace")
        if errors := _ERROR.findall(text):
            return str(errors[-1]).strip()
        if not WINDOWS and code == 128 + signal.SIGKILL:
            return "it was killed, perhaps as the machine ran out of memory"
        last_line = mask_line("".join(text.strip().splitlines()[-1:]))
        return f"it ended with exit code {code}. {last_line}".strip()

    def interrupt(self, *_: Any) -> None:
        self.is_interrupted = True
        self._kill()

    def _kill(self) -> list[int]:
        """The program gets no signal that it could handle, since a handler may save or upload its model."""
        # torchrun gives each rank a process group of its own, and a daemon has lost its parent.
        pids = processes.with_variable(SCRATCH, str(self._scratch))
        if self._program is not None:
            pids += processes.descendants(self._program.process.pid)
            self._program.kill()
        for pid in pids:
            with contextlib.suppress(OSError):
                os.kill(pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        return pids

    def clear_up(self) -> None:
        deadline = time.monotonic() + LONGEST_DYING
        while any(map(processes.is_running, self._kill())) and time.monotonic() < deadline:
            time.sleep(0.02)
        if self._program is not None:
            self._program.process.wait()
        for folder in protection.clear_up(self._scratch):
            say(f"a trial made {folder}. It is left, as it holds files that whyidle did not see written.")


def _read(file: Path) -> dict[str, Any]:
    return dict(json.loads(file.read_bytes())) if file.exists() else {}


def _sources(effects: list[dict[str, Any]]) -> dict[str, str]:
    """The text of the files in which the fixes took effect. The patch may be written on another machine."""
    paths = {frame[0] for effect in effects for site in effect["sites"] for frame in site}
    sources = {}
    for path in paths:
        with contextlib.suppress(OSError, UnicodeError):
            sources[path] = Path(path).read_bytes().decode()
    return sources
