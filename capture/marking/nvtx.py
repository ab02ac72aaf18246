"""Named ranges for Nsight Systems."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

from ..frameworks.interface import End

# Nsight Systems sets the variable in every process that it traces.
UNDER_NSYS = "NVTX_INJECTION64_PATH" in os.environ


def begin(name: str, nested: bool = False) -> End:
    found = calls()
    if found is None:
        return lambda: None
    push, pop, start, end = found
    if nested or start is None:
        push(name)
        return pop  # type: ignore[no-any-return]
    return functools.partial(end, start(name))


_nvtx: list[tuple[Any, Any, Any, Any] | None] = []


def calls() -> tuple[Any, Any, Any, Any] | None:
    """Return NVTX's push, pop, start and end, from the nvtx package or else from a CUDA build of torch."""
    if not _nvtx:
        try:
            import nvtx

            _nvtx.append((nvtx.push_range, nvtx.pop_range, nvtx.start_range, nvtx.end_range))
        except (ImportError, AttributeError):
            _nvtx.append(None)
    torch = sys.modules.get("torch")
    if _nvtx[0] is None and torch is not None and torch.version.cuda:
        own = torch.cuda.nvtx
        start, end = getattr(own, "range_start", None), getattr(own, "range_end", None)
        _nvtx[0] = (own.range_push, own.range_pop, start, end)
    return _nvtx[0]
