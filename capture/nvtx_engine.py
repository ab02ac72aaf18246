"""The side of the nsys engine that is inside a Python program: nsys records, and this adds the ranges."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from . import ranges
from .files import note
from .frames import Frames
from .take import Engine
from .torch_engine import TorchEngine

NO_NVTX = (
    "The program's Python has neither the nvtx package nor a CUDA build of torch, so the trace has no steps, "
    "ranges or Python frames. Run `pip install nvtx` there."
)


class NvtxEngine(Engine):
    name = "nsys"

    def __init__(self, framework: Engine | None) -> None:
        self._framework = framework or Engine()
        self._ops: Any = None
        self._frames: Frames | None = None

    def start(self, stacks: bool, work: Path) -> None:
        self.has_frames = ranges.nvtx_calls() is not None
        # What `nsys --pytorch=autograd-nvtx` does, but with any nsys, and only for the recorded steps.
        if isinstance(self._framework, TorchEngine) and self._framework.torch.cuda.is_initialized():
            self._ops = self._framework.torch.autograd.profiler.emit_nvtx()
            self._ops.__enter__()
            ranges.ops_go_to_nvtx = True
        if stacks and self.has_frames:
            self._frames = Frames()

    def stop(self) -> None:
        if self._frames is not None:
            self._frames.stop()
        if self._ops is not None:
            ranges.ops_go_to_nvtx = False
            self._ops.__exit__(None, None, None)
        self._frames = self._ops = None

    def export(self, stem: Path, unfinished_step: str | None) -> None:
        return None

    def has_gpu(self) -> bool:
        return self._framework.has_gpu()

    def wait_for_gpu(self) -> None:
        self._framework.wait_for_gpu()

    def gpu_progress(self) -> int | None:
        return self._framework.gpu_progress()

    def facts(self) -> dict[str, Any]:
        return self._framework.facts()

    def notes(self) -> list[dict[str, str]]:
        return [] if ranges.nvtx_calls() else [note("no_nvtx", NO_NVTX)]
