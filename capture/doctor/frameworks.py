"""What `whyidle doctor` asks of each framework, and what the answers mean.

A probe runs alone in the program's Python, so it imports all that it needs.
"""

from __future__ import annotations

from typing import Any

from ..frameworks import FRAMEWORKS
from .probe import LIMITED, MISSING, OK, Check, is_older


def probe_torch() -> dict[str, Any]:
    import torch

    facts = {
        "version": torch.__version__,
        "cuda": torch.version.cuda or getattr(torch.version, "hip", None),
        "gpu": torch.cuda.is_available(),
        "profiler": getattr(torch.autograd, "kineto_available", lambda: False)(),
        "cupti": False,
    }
    if facts["gpu"] and facts["profiler"]:  # a build may claim CUPTI and still record nothing, so try it
        kinds = torch.profiler.ProfilerActivity
        ones = torch.ones(1024, device="cuda")
        with torch.profiler.profile(activities=[kinds.CPU, kinds.CUDA]) as profile:
            for _ in range(10):
                ones += 1
            torch.cuda.synchronize()
        facts["cupti"] = any(
            event.device_type == torch.autograd.DeviceType.CUDA for event in profile.events()
        )
    return facts


def probe_jax() -> dict[str, Any]:
    import os

    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or asking takes most of each GPU's memory
    import jax

    return {"version": jax.__version__, "gpu": jax.default_backend() == "gpu"}


def probe_tensorflow() -> dict[str, Any]:
    import tensorflow as tf

    gpu = bool(tf.config.list_physical_devices("GPU"))
    return {"version": tf.__version__, "cuda": tf.test.is_built_with_cuda(), "gpu": gpu}


PROBES = {"jax": probe_jax, "torch": probe_torch, "tensorflow": probe_tensorflow}
_TO_USE_A_GPU = {
    "jax": "To use a GPU, install JAX's CUDA plugin: https://docs.jax.dev/en/latest/installation.html",
    "torch": "To use a GPU, install a CUDA build: https://pytorch.org/get-started/locally/",
    "tensorflow": "To use a GPU: pip install 'tensorflow[and-cuda]', on Linux or WSL2.",
}


def check_framework(name: str, facts: dict[str, Any]) -> Check:
    title = FRAMEWORKS[name].title
    if not facts:
        return Check(MISSING, title, "not in this Python; if the program uses another, name it with --python")
    if "error" in facts:
        return Check(MISSING, title, f"fails: {facts['error']}", "Mend or reinstall it in that interpreter.")
    version, cuda, is_torch = facts["version"], facts.get("cuda", True), name == "torch"
    if is_torch and is_older(version, (1, 9)):
        return Check(MISSING, title, f"{version} is older than 1.9", "Use --engine nsys, or upgrade torch.")
    if not facts["gpu"] or (is_torch and not cuda):
        lack, remedy = "sees no GPU" if cuda else "has no CUDA", _TO_USE_A_GPU[name]
        if is_torch and cuda:
            remedy = f"Check CUDA_VISIBLE_DEVICES, and that the driver is new enough for CUDA {cuda}."
        return Check(LIMITED, title, f"{version} {lack}: records the host's side only", remedy)
    if is_torch and not facts["cupti"]:
        found = f"{version} recorded no kernel in a trial: CUPTI is absent or fails"
        remedy = "Use --engine nsys, or upgrade torch (Windows builds have CUPTI from about 2.7)."
        return Check(LIMITED, title, found, remedy)
    return Check(OK, title, f"{version} recorded kernels in a trial" if is_torch else f"{version} sees a GPU")
