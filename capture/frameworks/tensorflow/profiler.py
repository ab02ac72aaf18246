"""Records with TensorFlow's profiler."""

from __future__ import annotations

import functools
import sys
from pathlib import Path
from typing import Any

from ...folder import cuda
from ..interface import End
from ..xplane import XlaFramework

_TRACE = "tensorflow.python.profiler.trace"


def _has_devices() -> bool:
    """Once TensorFlow has set its devices up, the program can no longer configure them, or its threads."""
    context = sys.modules["tensorflow.python.eager.context"].context_safe()
    return context is not None and bool(context._initialized)


class TensorFlow(XlaFramework):
    name, title = "tensorflow", "TensorFlow"
    packages = ("tensorflow", "keras", "tf_keras")

    def __init__(self) -> None:
        self.tf: Any = sys.modules["tensorflow"]

    @staticmethod
    def listens() -> bool:
        # This is a flag in older versions and a function in newer ones. It is absent during the import.
        enabled = getattr(sys.modules.get(_TRACE), "enabled", False)
        return bool(enabled() if callable(enabled) else enabled)

    @staticmethod
    def begin_range(name: str) -> End:
        # A trailing # would be read as the end of TensorFlow's key=value list.
        trace = sys.modules[_TRACE].Trace(name.rstrip("#"))
        return functools.partial(trace.__exit__, None, None, None)

    def prepare(self, stacks: bool, all_threads: bool, work: Path) -> None:
        self.tf.profiler.experimental.start(str(work))  # with no options: TensorFlow 2.22 ignores them

    def stop(self) -> None:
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
        # Asking for the GPU's memory use would set the GPU up before the program has configured it.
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
        return facts
