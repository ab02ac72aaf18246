"""The side of the nsys engine that is inside a Python program: nsys records, and this adds the ranges."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ..frameworks.frames import Frames
from ..frameworks.interface import Profiler
from ..marking import nvtx
from ..messages import note

NO_NVTX = (
    "The program's Python has neither the nvtx package nor a CUDA build of torch, so the trace has no steps, "
    "ranges or Python frames. Run `pip install nvtx` there."
)


class NsysProfiler(Profiler):
    name = "nsys"

    def __init__(self, framework: Profiler | None) -> None:
        self._framework = framework or Profiler()
        self._ops: Any = None
        self._frames: Frames | None = None

    def start(self, stacks: bool, work: Path) -> None:
        self.has_frames = nvtx.calls() is not None
        self._ops = self._framework.ops_as_nvtx()
        if self._ops is not None:
            self._ops.__enter__()
        if stacks and self.has_frames:
            self._frames = Frames(nvtx.begin)

    def stop(self) -> None:
        if self._frames is not None:
            self._frames.stop()
        if self._ops is not None:
            self._ops.__exit__(None, None, None)
        self._frames = self._ops = None

    def export(self, stem: Path, unfinished_step: str | None) -> None:
        return None

    def is_safe_here(self) -> bool:
        return self._framework.is_safe_here()

    def after_fork(self) -> None:
        self._framework.after_fork()

    def has_gpu(self) -> bool:
        return self._framework.has_gpu()

    def wait_for_gpu(self) -> None:
        self._framework.wait_for_gpu()

    def gpu_progress(self) -> int | None:
        return self._framework.gpu_progress()

    def facts(self) -> dict[str, Any]:
        return self._framework.facts()

    def notes(self) -> list[dict[str, str]]:
        return [] if nvtx.calls() else [note("no_nvtx", NO_NVTX)]
