"""Records with TensorFlow's profiler."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path
from typing import Any

from .. import xplane
from ..frames import Frames
from ..interface import Profiler
from . import ranges


class TensorFlowProfiler(Profiler):
    name = "tensorflow"
    packages = ("tensorflow", "keras", "tf_keras")

    def __init__(self) -> None:
        self.tf: Any = sys.modules["tensorflow"]
        self._logs = Path()
        self._frames: Frames | None = None
        self._stacks = self._all_threads = False

    def prepare(self, stacks: bool, all_threads: bool, work: Path) -> None:
        self._stacks, self._all_threads = stacks, all_threads
        self._logs = Path(tempfile.mkdtemp(dir=work))
        # No options: TensorFlow 2.22 ignores them. So frames are ours to add.
        self.tf.profiler.experimental.start(str(self._logs))

    def start(self) -> None:
        self._frames = Frames(ranges.begin, self, self._all_threads) if self._stacks else None

    def stop(self) -> None:
        if self._frames is not None:
            self._frames.stop()
            self._frames = None
        self.tf.profiler.experimental.stop()

    def export(self, stem: Path, unfinished_step: str | None) -> Path:
        return xplane.collect(self._logs, stem, unfinished_step)

    def sees_all_threads(self) -> bool:
        return True

    def wait_for_gpu(self) -> None:
        wait = getattr(
            getattr(self.tf.test, "experimental", None), "sync_devices", None
        )  # from TensorFlow 2.12
        if wait is not None and self.tf.executing_eagerly():
            wait()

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
