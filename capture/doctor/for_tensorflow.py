"""What `whyidle doctor` asks of TensorFlow, and what the answers mean."""

from __future__ import annotations

from typing import Any

from .probe import LIMITED, OK, Check


def probe() -> dict[str, Any]:
    import tensorflow as tf

    gpu = bool(tf.config.list_physical_devices("GPU"))
    return {"version": tf.__version__, "cuda": tf.test.is_built_with_cuda(), "gpu": gpu}


def check(facts: dict[str, Any]) -> Check:
    if facts["gpu"]:
        return Check(OK, "TensorFlow", f"{facts['version']} sees a GPU")
    lack = "sees no GPU" if facts["cuda"] else "has no CUDA"
    remedy = "To use a GPU: pip install 'tensorflow[and-cuda]', on Linux or WSL2."
    return Check(LIMITED, "TensorFlow", f"{facts['version']} {lack}: records the host's side only", remedy)
