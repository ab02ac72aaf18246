"""Named ranges in torch's profiler."""

from __future__ import annotations

import functools
import sys
from typing import Any

from ..interface import End

DYNAMO = "torch._dynamo.external_utils"
go_to_nvtx = False  # while set, torch's profiler only forwards to NVTX, which gets our ranges directly
awkward_names = False  # some range had a name that torch's usual exporter would damage

_modules: dict[str, Any] = sys.modules


def listens() -> bool:
    try:
        # Unlike the call below, this flag knows of a profiler for all threads.
        enabled = getattr(_modules["torch.autograd.profiler"], "_is_profiler_enabled", None)
        if enabled is None:  # an older torch
            enabled = _modules["torch"]._C._autograd._profiler_enabled()
    except (AttributeError, KeyError):  # another thread is still importing it
        return False
    return enabled and not go_to_nvtx


def compiling() -> bool:
    """True while torch.compile traces the caller, which must then do nothing of its own."""
    dynamo = _modules.get(DYNAMO)
    if dynamo is None:
        return False
    ask = getattr(getattr(_modules["torch"], "compiler", None), "is_dynamo_compiling", None)
    ask = ask or getattr(dynamo, "is_compiling", None)  # before torch 2.3
    return ask is not None and ask()


def is_plain(name: str) -> bool:
    return name.isascii() and name.isprintable() and '"' not in name


def begin(name: str) -> End:
    global awkward_names
    if not is_plain(name) or "\\" in name:
        awkward_names = True
        name = name.replace('"', "'")  # a quote would break the file that a program's own profiler writes
    torch = _modules["torch"]
    autograd = torch._C._autograd
    if hasattr(autograd, "_record_function_with_args_enter"):
        # Unlike record_function, this adds no frames of torch's and bypasses __torch_function__ modes.
        handle = autograd._record_function_with_args_enter(name)
        return functools.partial(autograd._record_function_with_args_exit, handle)
    record = torch.autograd.profiler.record_function(name)
    record.__enter__()
    return functools.partial(record.__exit__, None, None, None)
