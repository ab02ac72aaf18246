"""What `whyidle doctor` asks of JAX, and what the answers mean."""

from __future__ import annotations

from typing import Any

from .probe import LIMITED, OK, Check


def probe() -> dict[str, Any]:
    import os

    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or asking takes most of each GPU's memory
    import jax

    return {"version": jax.__version__, "gpu": jax.default_backend() == "gpu"}


def check(facts: dict[str, Any]) -> Check:
    if facts["gpu"]:
        return Check(OK, "JAX", f"{facts['version']} sees a GPU")
    remedy = "To use a GPU, install JAX's CUDA plugin: https://docs.jax.dev/en/latest/installation.html"
    return Check(LIMITED, "JAX", f"{facts['version']} sees no GPU: records the host's side only", remedy)
