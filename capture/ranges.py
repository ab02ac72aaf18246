"""Sends a named range to whichever profilers are listening."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any, Callable

STEP = "whyidle.step"
End = Callable[[], Any]

# Nsight Systems sets the variable in every process that it traces.
UNDER_NSYS = "NVTX_INJECTION64_PATH" in os.environ
ops_go_to_nvtx = False  # while set, torch forwards its own ranges to NVTX
awkward_names = False  # some range had a name that torch's usual exporter would damage

_modules: dict[str, Any] = sys.modules
_TF_TRACE = "tensorflow.python.profiler.trace"


def listening() -> bool:
    """The whole cost of a range that is off: keep it to a few look-ups."""
    torch = _modules.get("torch")
    if torch is not None:
        if compiling(torch):
            return False
        try:
            if torch._C._autograd._profiler_enabled():
                return True
        except AttributeError:  # another thread is still importing it
            return False
    return UNDER_NSYS or (_TF_TRACE in _modules and _tensorflow_listens())


def compiling(torch: Any) -> bool:
    """True while torch.compile traces the caller, which must then do nothing of its own."""
    dynamo = _modules.get("torch._dynamo.external_utils")
    if dynamo is None:
        return False
    ask = getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", None)
    ask = ask or getattr(dynamo, "is_compiling", None)  # before torch 2.3
    return ask is not None and ask()


def begin(name: str, nested: bool = True) -> End:
    """Open a range and return what closes it. A step is not `nested`: it may end inside another range."""
    ends = []
    if UNDER_NSYS:
        ends.append(_begin_nvtx(name, nested))
    torch = _modules.get("torch")
    if torch is not None and not ops_go_to_nvtx and torch._C._autograd._profiler_enabled():
        ends.append(_begin_torch(torch, name))
    if _TF_TRACE in _modules and _tensorflow_listens():
        # A trailing # would be read as the end of TensorFlow's key=value list.
        trace = _modules[_TF_TRACE].Trace(name.rstrip("#"))
        ends.append(functools.partial(trace.__exit__, None, None, None))

    def end() -> None:
        while ends:
            ends.pop()()

    return end


def is_plain(name: str) -> bool:
    return name.isascii() and name.isprintable() and '"' not in name


def _tensorflow_listens() -> bool:
    enabled = _modules[_TF_TRACE].enabled  # a flag in older versions, a function in newer ones
    return bool(enabled() if callable(enabled) else enabled)


def _begin_torch(torch: Any, name: str) -> End:
    global awkward_names
    if not is_plain(name) or "\\" in name:
        awkward_names = True
        name = name.replace('"', "'")  # a quote would break the file that a program's own profiler writes
    autograd = torch._C._autograd
    if hasattr(autograd, "_record_function_with_args_enter"):
        # Unlike record_function, this adds no frames of torch's and bypasses __torch_function__ modes.
        handle = autograd._record_function_with_args_enter(name)
        return functools.partial(autograd._record_function_with_args_exit, handle)
    record = torch.autograd.profiler.record_function(name)
    record.__enter__()
    return functools.partial(record.__exit__, None, None, None)


def _begin_nvtx(name: str, nested: bool) -> End:
    calls = nvtx_calls()
    if calls is None:
        return lambda: None
    push, pop, start, end = calls
    if nested or start is None:
        push(name)
        return pop  # type: ignore[no-any-return]
    return functools.partial(end, start(name))


_nvtx: list[tuple[Any, Any, Any, Any] | None] = []


def nvtx_calls() -> tuple[Any, Any, Any, Any] | None:
    """Push, pop, start and end: the nvtx package's, else torch's, which only CUDA builds have."""
    if not _nvtx:
        try:
            import nvtx

            _nvtx.append((nvtx.push_range, nvtx.pop_range, nvtx.start_range, nvtx.end_range))
        except (ImportError, AttributeError):
            _nvtx.append(None)
    torch = _modules.get("torch")
    if _nvtx[0] is None and torch is not None and torch.version.cuda:
        own = torch.cuda.nvtx
        start, end = getattr(own, "range_start", None), getattr(own, "range_end", None)
        _nvtx[0] = (own.range_push, own.range_pop, start, end)
    return _nvtx[0]
