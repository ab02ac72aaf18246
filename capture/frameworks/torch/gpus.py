"""What torch says of the GPUs. Nothing here starts CUDA, or makes a context on a GPU that has none."""

from __future__ import annotations

import contextlib
from typing import Any, ContextManager

from ...folder import cuda


def may_be_used(torch: Any) -> bool:
    """Asking torch itself would fix CUDA_VISIBLE_DEVICES, and break CUDA in a later fork."""
    # People have torch's CUDA build even with no GPU. They install the ROCm build only if they have one.
    has_gpu = (torch.version.cuda and cuda.machine_has_driver()) or getattr(torch.version, "hip", None)
    return bool(has_gpu) and not cuda.gpus_are_hidden()


def in_use(torch: Any) -> list[int]:
    """Return the GPUs on which the program has a context."""
    if not torch.cuda.is_initialized():
        return []
    has_context = getattr(torch._C, "_cuda_hasPrimaryContext", None)
    return [
        device
        for device in range(torch.cuda.device_count())
        if (has_context(device) if has_context else allocations(torch, device))
    ]


def busiest(torch: Any) -> int | None:
    return max(in_use(torch), key=lambda device: allocations(torch, device), default=None)


def allocations(torch: Any, device: int) -> int:
    """Return how many allocations the program has made on this GPU so far."""
    return statistic(torch, device, "allocation.all.allocated")


def statistic(torch: Any, device: int, name: str) -> int:
    try:
        return int(torch.cuda.memory_stats(device).get(name, 0))
    except RuntimeError:  # an allocator of the program's own keeps no statistics
        return 0


def on_one_in_use(torch: Any) -> ContextManager[Any]:
    """torch's profilers wait for the calling thread's current GPU, which is GPU 0 until one is chosen."""
    device = busiest(torch)
    return contextlib.nullcontext() if device is None else torch.cuda.device(device)


def allows_tf32(backend: Any, kind: str = "") -> bool:
    """`kind` is the part of that back end which has the newer setting, if not itself."""
    try:
        return bool(backend.allow_tf32)
    except RuntimeError:  # the program has used the newer setting
        return bool((getattr(backend, kind) if kind else backend).fp32_precision == "tf32")
