"""The side of the nsys engine that is inside a Python program: nsys records, and this adds the ranges."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any

from ..frameworks.frames import Frames
from ..frameworks.interface import Profiler
from ..marking import nvtx
from ..messages import Note


class NsysProfiler(Profiler):
    name = "nsys"

    def __init__(self, framework: Profiler | None) -> None:
        self._framework = framework or Profiler()
        self.packages = (*self._framework.packages, "nvtx")
        self.compilers, self.telling_frames = self._framework.compilers, self._framework.telling_frames
        self._running = contextlib.ExitStack()
        self._stacks = self._all_threads = False

    def prepare(self, stacks: bool, all_threads: bool, work: Path) -> None:
        self.has_frames = nvtx.calls() is not None
        self._stacks, self._all_threads = stacks and self.has_frames, all_threads

    def start(self) -> None:
        ops = self._framework.ops_as_nvtx()
        if ops is not None:
            self._running.enter_context(ops)
        if self._stacks:
            self._running.callback(Frames(nvtx.begin, self, self._all_threads).stop)

    def stop(self) -> None:
        self._running.close()

    def export(self, stem: Path, unfinished_step: str | None) -> None:
        return None

    def sees_all_threads(self) -> bool:
        return self._framework.ops_as_nvtx() is None

    def is_safe_here(self) -> bool:
        return self._framework.is_safe_here()

    def before_dying(self) -> None:
        self._framework.before_dying()

    def after_fork(self) -> None:
        self._framework.after_fork()

    def has_gpu(self) -> bool:
        return self._framework.has_gpu()

    def wait_for_gpu(self) -> None:
        self._framework.wait_for_gpu()

    def gpu_progress(self) -> int | None:
        return self._framework.gpu_progress()

    def rank(self) -> int | None:
        return self._framework.rank()

    def facts(self) -> dict[str, Any]:
        return self._framework.facts()

    def notes(self) -> list[Note]:
        return [] if nvtx.calls() else [Note("no_nvtx")]
