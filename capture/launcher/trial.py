"""Makes one run of `whyidle try`, in its sandbox."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import os
import threading
import time
from pathlib import Path
from typing import IO, Any, Sequence

from ..errors import CaptureError
from ..folder.description import Folder
from ..folder.files import write_json
from ..messages import say
from ..options import Options
from ..sandbox import files, news
from ..sandbox.run import SandboxedProgram
from ..sandbox.settings import OVERLAYS, Sandbox
from ..secrets import mask, secrets_in
from ..trials import edited, trackers
from ..trials.plan import FIRST_STEP, LOG, MEASURED, RESULT, SEEN, Plan
from . import failure, launch
from .program import catchable, handling, locate
from .shipping import python_environment

INTERRUPTED = 130
FEWEST_STEPS = 3  # of a program that ends before its plan does
PATIENCE = 20.0  # seconds with no step, after which the user hears what the sandbox has refused
_HUNG = "it hung"
# Without these, Hugging Face's libraries try for minutes before they use their cache.
_OFFLINE = dict.fromkeys(["HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "TRANSFORMERS_OFFLINE"], "1")


def run(command: Sequence[str], path: Path, options: Options) -> int:
    """Record or time the command. The result goes into the folder, unless the user interrupts."""
    locate(command)
    trial = _Trial(command, path.resolve(), options)
    with handling(dict.fromkeys(catchable("SIGINT", "SIGTERM", "SIGHUP"), trial.interrupt)):
        while (result := trial.attempt()) is None and not trial.is_interrupted:
            for name in os.listdir(path):
                files.remove(str(path / name))
    if trial.is_interrupted:
        return INTERRUPTED
    write_json(path / RESULT, result)
    return 0


class _Trial:
    def __init__(self, command: Sequence[str], path: Path, options: Options) -> None:
        self._command, self._path = command, path
        self._sandbox, self._variables = Sandbox(**options.sandbox or {}), options.variables or {}
        self._files = {
            name: None if text is None else text.encode("latin-1")
            for name, text in (options.files or {}).items()
        }
        self._plan = self._as_seen_inside(Plan(**options.trial or {}))
        self._options = options._replace(trial=self._plan._asdict(), files=None, variables=None)
        self._run: SandboxedProgram | None = None
        self.is_interrupted = False

    def _as_seen_inside(self, plan: Plan) -> Plan:
        if self._sandbox.kind == OVERLAYS:
            return plan
        in_tree = self._sandbox.in_tree
        return plan._replace(
            statements=[(in_tree(path), first, last) for path, first, last in plan.statements],
            copies=[
                (path, in_tree(path)) for path in self._files if self._files[path] and path.endswith(".py")
            ],
        )

    def interrupt(self, *_: Any) -> None:
        self.is_interrupted = True
        if self._run is not None:
            self._run.kill()

    def attempt(self) -> dict[str, Any] | None:
        """Returns None if the sandbox has learnt what it must prepare, and the run is to start again."""
        began, reminder = time.monotonic(), threading.Timer(PATIENCE, self._tell_refusals)
        with open(self._path / LOG, "a+b") as log:
            reminder.start()
            try:
                result = self._time(log) if self._plan.steps else self._record(log)
            finally:
                reminder.cancel()
                if self._run is not None:
                    self._run.end()
            if code := result.pop("exit_code", 0):
                error = failure.first_error(log, code, _read(self._path / FIRST_STEP).get("log_size", 0))
                known = secrets_in(self._command, os.environ)
                result["error"] = mask(error.replace(self._sandbox.tree, ""), known)
        assert self._run
        self._take_news(self._run.news(), result)
        if again := self._run.clear_up(self._first_step_ns(), result.get("error") or ""):
            say(f"starting again, {again}.")
        result.update(refusals=self._refusals(result.get("error")), seconds=time.monotonic() - began)
        for name in (LOG, FIRST_STEP, MEASURED, SEEN, trackers.MLFLOW_STORE):
            files.remove(str(self._path / name))
        return None if again else result

    def _first_step_ns(self) -> int | None:
        mark = self._path / FIRST_STEP
        return mark.stat().st_mtime_ns if mark.exists() else None

    def _take_news(self, told: news.News, result: dict[str, Any]) -> None:
        """If the sandbox stopped the run, that is the error."""
        for reason in told.get(news.BROKEN, ()):
            raise CaptureError(f"the sandbox failed, so the program was stopped: {reason}")
        for reason in told.get(news.NOT_STARTED, ()):
            raise CaptureError(f"cannot run {self._command[0]!r}: {reason}. Check that it runs by itself.")
        for folder in told.get(news.START_AGAIN, ()):
            result["error"] = f"the sandbox cannot let it write to {folder}. Give it another folder for that."
        for file in told.get(news.NO_ROOM, ())[:1]:
            result["error"] = failure.lack_of_room(self._sandbox, file)

    def _refusals(self, error: str | None) -> list[str]:
        told, first_step_ns = self._run.news() if self._run else {}, self._first_step_ns()
        if first_step_ns:
            lookups_from = first_step_ns / 1e9
        elif error and not error.startswith(_HUNG):
            lookups_from = math.inf  # the error itself tells whether one mattered
        else:
            lookups_from = 0  # the program may be waiting for one
        return [
            *failure.refused_writes(self._sandbox, told, error or ""),
            *failure.refused_network(self._sandbox, told, error or "", lookups_from),
        ]

    def _tell_refusals(self) -> None:
        """A program that waits for the network may never fail."""
        if not self._plan.steps and not self._first_step_ns():
            for sentence in self._refusals(None):
                say(f"no step so far. {sentence}")

    def _start(self, log: IO[bytes], command: Sequence[str], environment: dict[str, str]) -> SandboxedProgram:
        environment = {
            "PYTHONHASHSEED": "0",  # the order of a set may decide the order of the data
            **trackers.turned_off(environment, self._path),
            **({} if self._sandbox.network else _OFFLINE),
        }
        for name, value in self._variables.items():
            if name == "PYTHONPATH":  # our own code stays at its start
                value = os.pathsep.join(filter(None, [environment[name].split(os.pathsep)[0], value]))
            environment.pop(name, None)
            environment.update({} if value is None else {name: value})
        self._run = SandboxedProgram(self._sandbox, command, environment, self._path, log, self._files)
        if self.is_interrupted:
            self._run.kill()
        return self._run

    def _record(self, log: IO[bytes]) -> dict[str, Any]:
        start = functools.partial(self._start, log)
        return {"exit_code": launch.record(self._command, self._path, self._options, start=start)}

    def _time(self, log: IO[bytes]) -> dict[str, Any]:
        folder, file, limit = Folder(self._path), self._path / MEASURED, self._plan.limit
        with contextlib.closing(folder), python_environment(folder, self._options) as environment:
            run = self._start(log, self._command, environment)
            deadline = time.monotonic() + limit
            while (code := run.exit_code()) is None and not _read(file).get("is_whole"):
                if time.monotonic() > deadline:
                    return {"error": f"{_HUNG}: its steps were not done after {limit:.0f} s"}
                time.sleep(launch.POLL)
        measured = _read(file)
        if code and not measured.get("is_whole"):
            return {"exit_code": code}
        if measured.get("steps", 0) < FEWEST_STEPS:
            return {"error": "the program ended before enough steps were timed"}
        return {**measured, "seen": edited.seen_in(self._path)}


def _read(file: Path) -> dict[str, Any]:
    return dict(json.loads(file.read_bytes())) if file.exists() else {}
