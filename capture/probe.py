"""Asks an interpreter what its frameworks can record. It runs there alone, as a script."""

from __future__ import annotations

import importlib.util
import json
import platform
import subprocess
import sys
from pathlib import Path
from typing import Any

MARK = "whyidle-probe "


def ask(python: str, subject: str) -> dict[str, Any]:
    """Empty if the framework is not installed. Each in a process of its own, in case it crashes."""
    try:
        done = subprocess.run(
            [python, "-", subject], input=Path(__file__).read_bytes(), capture_output=True, timeout=180
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return {"error": str(error)}
    for line in done.stdout.decode(errors="replace").splitlines():
        if line.startswith(MARK):
            return dict(json.loads(line[len(MARK) :]))
    said = done.stderr.decode(errors="replace").strip().splitlines()
    return {"error": said[-1] if said else f"it ended with code {done.returncode} and no answer"}


def _python() -> dict[str, Any]:
    return {"version": platform.python_version(), "nvtx": importlib.util.find_spec("nvtx") is not None}


def _torch() -> dict[str, Any]:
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


def _tensorflow() -> dict[str, Any]:
    import tensorflow as tf

    gpu = bool(tf.config.list_physical_devices("GPU"))
    return {"version": tf.__version__, "cuda": tf.test.is_built_with_cuda(), "gpu": gpu}


if __name__ == "__main__":
    name = sys.argv[1]
    installed = name == "python" or importlib.util.find_spec(name) is not None
    print("\n" + MARK + json.dumps(globals()["_" + name]() if installed else {}))
