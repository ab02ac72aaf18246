"""Records with TensorFlow's profiler."""

from __future__ import annotations

import sys
from typing import Any

from ...folder import cuda
from ..xplane import XPlaneProfiler
from . import ranges


def _has_devices() -> bool:
    """Once TensorFlow has set them up, the program can no longer configure them, or its threads."""
    context = sys.modules["tensorflow.python.eager.context"].context_safe()
    return context is not None and bool(context._initialized)


class TensorFlowProfiler(XPlaneProfiler):
    name = "tensorflow"
    packages = ("tensorflow", "keras", "tf_keras")

    def __init__(self) -> None:
        super().__init__(ranges.begin)
        self.tf: Any = sys.modules["tensorflow"]

    def start_session(self, logs: str) -> None:
        self.tf.profiler.experimental.start(logs)  # with no options: TensorFlow 2.22 ignores them

    def stop_session(self) -> None:
        self.tf.profiler.experimental.stop()

    def wait_for_gpu(self) -> None:
        experimental = getattr(self.tf.test, "experimental", None)
        wait = getattr(experimental, "sync_devices", None)  # from TensorFlow 2.12
        if wait is not None and _has_devices() and self.tf.executing_eagerly():
            wait()

    def has_gpu(self) -> bool:
        return not self.would_start_gpu() and bool(self.tf.config.list_physical_devices("GPU"))

    def would_start_gpu(self) -> bool:
        return not _has_devices() and not cuda.driver_is_started()  # a `Session` starts only the driver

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
        }
        if _has_devices():
            facts["tensorflow.visible_gpus"] = len(tf.config.get_visible_devices("GPU"))
        return {key: value for key, value in facts.items() if value is not None}
