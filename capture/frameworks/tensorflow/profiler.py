"""Records with TensorFlow's profiler."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from ..frames import Frames
from ..interface import Profiler
from . import ranges


class TensorFlowProfiler(Profiler):
    name = "tensorflow"

    def __init__(self) -> None:
        self.tf: Any = sys.modules["tensorflow"]
        self._logs = Path()
        self._frames: Frames | None = None

    def start(self, stacks: bool, work: Path) -> None:
        self._logs = Path(tempfile.mkdtemp(dir=work))
        # No options: TensorFlow 2.22 ignores them. So frames are ours to add.
        self.tf.profiler.experimental.start(str(self._logs))
        self._frames = Frames(ranges.begin) if stacks else None

    def stop(self) -> None:
        if self._frames is not None:
            self._frames.stop()
        self.tf.profiler.experimental.stop()

    def export(self, stem: Path, unfinished_step: str | None) -> Path:
        trace = stem.with_suffix(".xplane.pb")
        data = next(self._logs.rglob("*.xplane.pb"))
        if unfinished_step:
            # The same length, so that the message's sizes still hold. Its number is the highest,
            # so it is the start of no other step's name.
            name = unfinished_step.encode()
            data.write_bytes(data.read_bytes().replace(name, name.replace(b".step#", b".rest#")))
        os.replace(data, trace)
        shutil.rmtree(self._logs, ignore_errors=True)
        return trace

    def has_gpu(self) -> bool:
        return bool(self.tf.config.list_physical_devices("GPU"))

    def gpu_progress(self) -> int | None:
        # Asking for its memory use would set the GPU up before the program has configured it.
        return 0 if self.tf.test.is_built_with_cuda() else None

    def facts(self) -> dict[str, Any]:
        tf = self.tf
        facts = {
            "framework": f"tensorflow {tf.__version__}",
            "keras": getattr(sys.modules.get("keras"), "__version__", None),
            "cuda": tf.sysconfig.get_build_info().get("cuda_version"),
            "tensorflow.intra_op_threads": tf.config.threading.get_intra_op_parallelism_threads(),
            "tensorflow.inter_op_threads": tf.config.threading.get_inter_op_parallelism_threads(),
            "tensorflow.run_functions_eagerly": tf.config.functions_run_eagerly(),
            "tensorflow.visible_gpus": len(tf.config.get_visible_devices("GPU")),
        }
        return {key: value for key, value in facts.items() if value is not None}
