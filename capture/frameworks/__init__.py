"""The frameworks that whyidle records. A new one needs a folder here, and its place in this list."""

from __future__ import annotations

from typing import Container

from .jax.profiler import Jax
from .tensorflow.profiler import TensorFlow
from .torch.profiler import Torch

FRAMEWORKS = {framework.name: framework for framework in (Jax, Torch, TensorFlow)}
# Modules that use a GPU with no profiler of their own, so that only nsys can record them.
OTHER_GPU_LIBRARIES = ("cupy", "numba.cuda", "pycuda", "cudf", "cuml", "warp", "taichi")


def likeliest(imported: Container[str]) -> str | None:
    """The framework that a program runs on, until its steps show it.

    A JAX program may import torch for its data, and a torch program TensorFlow for its logs. The other
    way round is rare, so the order of the list decides.
    """
    names = [name for name in FRAMEWORKS if name in imported]
    return next((name for name in names if FRAMEWORKS[name].is_in_use()), names[0] if names else None)
