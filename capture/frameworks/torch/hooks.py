"""Finds the steps of a torch program: optimizer steps and top-level module calls.

A compiled function or a CUDA graph hides both. Its own call then stands for what it holds.
"""

from __future__ import annotations

import functools
import sys
import threading
from typing import Any, Callable, Hashable

from ..interface import Listener
from . import unsafe
from .ranges import compiling

MOST_PREFETCHED = 64


class _Inside(threading.local):
    module = False
    optimizer = False


class _Hidden:
    stepped = False  # an optimizer, inside the compiled call or the graph capture that is under way


_inside, _hidden = _Inside(), _Hidden()


def _report(listener: Listener, source: str, key: Hashable) -> None:
    torch = sys.modules["torch"]
    if not unsafe.is_unsafe(torch) and torch.utils.data.get_worker_info() is None:
        listener.boundary(source, key, "torch")


def _watch_module_call(call: Any, listener: Listener) -> Any:
    torch = sys.modules["torch"]

    @functools.wraps(call)
    def watched_module(self: Any, *args: Any, **kwargs: Any) -> Any:  # torch's tracer reads `self` here
        if compiling() or _inside.module:
            return call(self, *args, **kwargs)
        _inside.module = True
        try:
            result = call(self, *args, **kwargs)
        finally:
            _inside.module = False
        if not unsafe.in_compiled_code(torch) and "_is_replica" not in self.__dict__:  # of DataParallel
            kind: Hashable = self.__class__
            _report(listener, "module", (kind, id(self)))
        return result

    return watched_module


def _watch_optimizer_step(step: Any, listener: Listener) -> Any:
    torch = sys.modules["torch"]

    @functools.wraps(step)
    def watched_optimizer(self: Any, *args: Any, **kwargs: Any) -> Any:
        _hidden.stepped = True  # compiled code repeats this assignment each time that it runs
        if compiling() or _inside.optimizer:
            return step(self, *args, **kwargs)
        _inside.optimizer = True
        try:
            result = step(self, *args, **kwargs)
        finally:
            _inside.optimizer = False
        if not unsafe.in_compiled_code(torch):
            _report(listener, "optimizer", id(self))
        return result

    function: Any = watched_optimizer
    function._whyidle = True
    return function


def install(torch: Any, listener: Listener) -> None:
    def new_loader(loader: Any) -> None:
        workers = loader.num_workers
        listener.loader_started(workers, min(workers * (loader.prefetch_factor or 0), MOST_PREFETCHED))

    def new_profiler(*_: Any, enabled: bool = True, **__: Any) -> None:
        if enabled:  # one that is switched off is in nobody's way
            listener.give_way()

    _watch_modules(torch.nn.Module, listener)
    _watch_optimizers(torch.optim.Optimizer, listener)
    if hasattr(torch.cuda, "CUDAGraph") and "replay" in vars(torch.cuda.CUDAGraph):
        _watch_graphs(torch, listener)
    listener.before(torch.utils.data.DataLoader, "_get_iterator", new_loader)
    for profiler in (torch.autograd.profiler.profile, torch.autograd.profiler.emit_nvtx):
        listener.before(profiler, "__init__", new_profiler)
    listener.before(torch.utils.data._utils.worker, "_worker_loop", lambda *_, **__: listener.only_helps())
    listener.before(torch.multiprocessing.ProcessContext, "join", lambda *_, **__: listener.only_helps())


def _watch_modules(base: Any, listener: Listener) -> None:
    name = "_call_impl" if hasattr(base, "_wrapped_call_impl") else "__call__"

    def watch(kind: Any) -> None:
        listener.patch(kind, name, _watch_module_call(getattr(kind, name), listener), "module")

    def watch_only_the_model(key: Hashable) -> None:
        """Its layers then run at full speed."""
        if isinstance(key, tuple):
            watch(key[0])

    watch(base)
    listener.when_recorded("torch", watch_only_the_model)


def _watch_optimizers(base: Any, listener: Listener) -> None:
    """Wrap each class's `step` outside torch's own wrapper, so that a step ends after torch's range does."""
    init = base.__init__

    @functools.wraps(init)
    def watched_init(self: Any, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        listener.optimizer_made()
        kind = type(self)
        if not getattr(kind.step, "_whyidle", False):
            listener.patch(kind, "step", _watch_optimizer_step(kind.step, listener), "optimizer")

    listener.patch(base, "__init__", watched_init, "optimizer")


def _watch_graphs(torch: Any, listener: Listener) -> None:
    kind = torch.cuda.CUDAGraph

    def make_room(*_: Any, **__: Any) -> None:
        if not unsafe.is_unsafe(torch):
            listener.make_room("The program began to capture a CUDA graph")

    # This one stays while a recording may run, also once step marks have made the others needless.
    listener.before(kind, "capture_begin", make_room)
    begin, end, replay = kind.capture_begin, kind.capture_end, kind.replay
    training: set[int] = set()

    @functools.wraps(begin)
    def watched_begin(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not unsafe.is_unsafe(torch):
            _hidden.stepped = False
        result = begin(self, *args, **kwargs)
        unsafe.graphs.capturing += 1
        return result

    @functools.wraps(end)
    def watched_end(self: Any, *args: Any, **kwargs: Any) -> Any:
        unsafe.graphs.capturing = max(0, unsafe.graphs.capturing - 1)
        (training.add if _hidden.stepped else training.discard)(id(self))
        return end(self, *args, **kwargs)

    @functools.wraps(replay)
    def watched_replay(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = replay(self, *args, **kwargs)
        if not (compiling() or _inside.module or _inside.optimizer or unsafe.in_compiled_code(torch)):
            _report(listener, "optimizer" if id(self) in training else "module", id(self))
        return result

    listener.patch(kind, "capture_begin", watched_begin, "optimizer")
    listener.patch(kind, "capture_end", watched_end, "optimizer")
    listener.patch(kind, "replay", watched_replay, "optimizer")


def _install_dynamo(eval_frame: Any, listener: Listener) -> None:
    # These run between two graphs, where torch.compile would otherwise compile them and all that they call.
    for function in (_watch_module_call, _watch_optimizer_step):
        for constant in function.__code__.co_consts:
            if isinstance(constant, type(function.__code__)):
                eval_frame.skip_code(constant)
    for check in (compiling, unsafe.in_compiled_code, unsafe.is_unsafe):
        eval_frame.skip_code(check.__code__)
    context = eval_frame._TorchDynamoContext
    init = context.__init__

    @functools.wraps(init)
    def watched_init(self: Any, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        if hasattr(self, "enter_exit_hooks"):  # from about torch 2.3
            self.enter_exit_hooks.append(functools.partial(_enter_compiled, listener, id(self)))

    listener.patch(context, "__init__", watched_init, "optimizer")


def _enter_compiled(listener: Listener, key: int) -> Callable[[], None]:
    """torch calls this before a compiled function, and what it returns after; both outside the compiler."""
    if unsafe.compiled.depth == 0 and not unsafe.graphs.capturing:
        _hidden.stepped = False
    unsafe.compiled.depth += 1

    def leave() -> None:
        unsafe.compiled.depth -= 1
        if _hidden.stepped and not _inside.optimizer:
            _report(listener, "optimizer", key)
        elif not _inside.module:
            _report(listener, "module", key)

    return leave


def _install_torchrun(launcher: Any, listener: Listener) -> None:
    listener.before(launcher.elastic_launch, "__call__", lambda *_, **__: listener.only_helps())


AFTER_IMPORT = {
    "torch": install,
    "torch._dynamo.eval_frame": _install_dynamo,
    "torch.distributed.launcher.api": _install_torchrun,
}
