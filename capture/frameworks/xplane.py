"""What the profilers of TensorFlow and JAX have in common: both are XLA's, and write an xplane."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Callable

from ..messages import Note
from .frames import Frames
from .interface import End, Profiler

# In XLA_FLAGS, the first keeps the graphs while XLA is profiled, and the second turns them off for good.
_GRAPHS_AS_USUAL = re.compile(
    r"--xla_enable_command_buffers_during_profiling(=(true|1))?(\s|$)"
    r"|--xla_gpu_enable_command_buffer=(''|\"\")?(\s|$)",
    re.IGNORECASE,
)


class XPlaneProfiler(Profiler):
    """It records from `prepare` on. Python frames are ours to add, as ranges, from `start` on."""

    def __init__(self, begin_range: Callable[[str], End]) -> None:
        self._begin_range = begin_range
        self._logs = Path()
        self._frames: Frames | None = None
        self._stacks = self._all_threads = False

    def start_session(self, logs: str) -> None:
        raise NotImplementedError

    def stop_session(self) -> None:
        raise NotImplementedError

    def prepare(self, stacks: bool, all_threads: bool, work: Path) -> None:
        self._stacks, self._all_threads = stacks, all_threads
        self._logs = work / "logs"
        self.start_session(str(self._logs))

    def start(self) -> None:
        self._frames = Frames(self._begin_range, self, self._all_threads) if self._stacks else None

    def stop(self) -> None:
        if self._frames is not None:
            self._frames.stop()
            self._frames = None
        self.stop_session()

    def export(self, stem: Path, unfinished_step: str | None) -> Path:
        trace = stem.with_suffix(".xplane.pb")
        data = next(self._logs.rglob("*.xplane.pb"))
        if unfinished_step:
            # The same length, so that the message's sizes still hold. Its number is the highest,
            # so it is the start of no other step's name.
            name = unfinished_step.encode()
            data.write_bytes(data.read_bytes().replace(name, name.replace(b".step#", b".rest#")))
        os.replace(data, trace)
        return trace

    def sees_all_threads(self) -> bool:
        return True

    def notes(self) -> list[Note]:
        loses_graphs = self.has_gpu() and not _GRAPHS_AS_USUAL.search(os.environ.get("XLA_FLAGS", ""))
        return [Note("cuda_graphs_off")] if loses_graphs else []
