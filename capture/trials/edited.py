"""Sees that the edited files are the ones that are loaded, and which of their edited statements run."""

from __future__ import annotations

import functools
import importlib.machinery
import os
import sys
import threading
from pathlib import Path
from types import FrameType
from typing import Any

from .plan import SEEN, Plan

LOOK_EVERY = 5000  # calls; then a process looks at what the others have seen


def note_seen(folder: Path, what: str) -> None:
    with open(folder / SEEN, "a", encoding="utf-8") as file:
        file.write(what + "\n")


def seen_in(folder: Path) -> list[str]:
    return (folder / SEEN).read_text(encoding="utf-8").splitlines() if (folder / SEEN).exists() else []


def is_awaited(plan: Plan, folder: Path) -> bool:
    """Until all the statements have run, Python is traced, and so is slower."""
    return not {str(number) for number in range(len(plan.statements))} <= set(seen_in(folder))


def watch(plan: Plan, folder: Path) -> None:
    if plan.copies:
        _load_copies(dict(plan.copies))
    if is_awaited(plan, folder):
        tracer = _Tracer(plan, folder)
        threading.settrace(tracer.on_call)
        sys.settrace(tracer.on_call)


def _load_copies(copy_of: dict[str, str]) -> None:
    """An editable install leads Python past a private copy of the project, to the user's own files."""
    loader: Any = importlib.machinery.SourceFileLoader
    get_code = loader.get_code

    def from_copy(self: Any, name: str) -> Any:
        copy = copy_of.get(os.path.realpath(self.path))
        return self.source_to_code(self.get_data(copy), copy) if copy else get_code(self, name)

    loader.get_code = from_copy


class _Tracer:
    def __init__(self, plan: Plan, folder: Path) -> None:
        self._plan, self._folder = plan, folder
        self._awaited = dict(enumerate(plan.statements))
        self._paths = {path for path, _, _ in plan.statements}
        self._real = functools.lru_cache(maxsize=None)(os.path.realpath)
        self._calls, self._is_over = 0, False

    def on_call(self, frame: FrameType, *_: Any) -> Any:
        self._calls += 1
        if self._is_over or (self._calls % LOOK_EVERY == 0 and not is_awaited(self._plan, self._folder)):
            return sys.settrace(None)
        return self.on_line if self._real(frame.f_code.co_filename) in self._paths else None

    def on_line(self, frame: FrameType, event: str, _: Any) -> Any:
        here = self._real(frame.f_code.co_filename)
        for number, (path, first, last) in list(self._awaited.items()):
            if event == "line" and path == here and first <= frame.f_lineno <= last:
                self._awaited.pop(number, None)
                note_seen(self._folder, str(number))
                self._is_over = not is_awaited(self._plan, self._folder)
        return sys.settrace(None) if self._is_over else self.on_line


def _keep_from_compiler(eval_frame: Any, _: Any) -> None:
    for function in (_Tracer.on_call, _Tracer.on_line):
        eval_frame.skip_code(function.__code__)


AFTER_IMPORT = {"torch._dynamo.eval_frame": _keep_from_compiler}
