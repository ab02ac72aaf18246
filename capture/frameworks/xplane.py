"""What the profilers of TensorFlow and JAX have in common: both are XLA's, and write an xplane."""

from __future__ import annotations

import os
import re
from pathlib import Path

from ..messages import Note
from .interface import Framework

# In XLA_FLAGS, the first keeps the graphs while XLA is profiled, and the second turns them off for good.
_GRAPHS_AS_USUAL = re.compile(
    r"--xla_enable_command_buffers_during_profiling(=(true|1))?(\s|$)"
    r"|--xla_gpu_enable_command_buffer=(''|\"\")?(\s|$)",
    re.IGNORECASE,
)


class XlaFramework(Framework):
    def export(self, stem: Path, unfinished_step: str | None) -> Path:
        trace = stem.with_suffix(".xplane.pb")
        data = next(stem.parent.rglob("*.xplane.pb"))
        if unfinished_step:
            # The new name has the same length, so that the sizes in the file still hold. This step has the
            # highest number, so its name is the start of no other step's name.
            name = unfinished_step.encode()
            data.write_bytes(data.read_bytes().replace(name, name.replace(b".step#", b".rest#")))
        os.replace(data, trace)
        return trace

    def sees_all_threads(self) -> bool:
        return True

    def notes(self) -> list[Note]:
        loses_graphs = self.has_gpu() and not _GRAPHS_AS_USUAL.search(os.environ.get("XLA_FLAGS", ""))
        return [Note("cuda_graphs_off")] if loses_graphs else []
