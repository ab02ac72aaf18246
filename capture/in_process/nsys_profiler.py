"""The side of the nsys engine that is inside a Python program: nsys records, and this adds the ranges."""

from __future__ import annotations

import contextlib
from pathlib import Path

from ..frameworks.interface import Framework, Profiler
from ..marking import nvtx
from ..messages import Note


class NsysProfiler(Profiler):
    name = "nsys"
    begin_range = staticmethod(nvtx.begin)

    def __init__(self, framework: Framework) -> None:
        self._ops = framework.ops_as_nvtx
        self._running = contextlib.ExitStack()

    def prepare(self, stacks: bool, all_threads: bool, work: Path) -> None:
        self.has_frames = nvtx.calls() is not None

    def start(self) -> None:
        self._running.enter_context(self._ops() or contextlib.nullcontext())

    def stop(self) -> None:
        self._running.close()

    def sees_all_threads(self) -> bool:
        return self._ops() is None

    def notes(self) -> list[Note]:
        return [] if nvtx.calls() else [Note("no_nvtx")]
