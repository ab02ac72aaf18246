"""Finds the steps of a torch program: optimizer steps and top-level module calls.

A compiled function or a CUDA graph hides both. Its own call then stands for what it holds.
"""

from __future__ import annotations

import functools
import sys
import threading
from typing import Any, Callable, Hashable

from ...in_process.hooking import BaseAgent
from . import batches, optimizers, unsafe
from .models import Models
from .optimizers import hidden
from .ranges import compiling

MOST_PREFETCHED = 64


class _Inside(threading.local):
    module = False


_inside = _Inside()


def _report(agent: BaseAgent, source: str, key: Hashable) -> None:
    torch = sys.modules["torch"]
    if not unsafe.is_unsafe(torch) and torch.utils.data.get_worker_info() is None:
        agent.boundary(source, key, "torch")


def _watch_module_call(call: Any, agent: BaseAgent, models: Models) -> Any:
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
            if not agent.origins.knows(self, torch.is_grad_enabled()):
                agent.attempt(agent.origins.model_called, self, torch.is_grad_enabled())
            if models.is_model(self):
                _report(agent, "module", models.roles.of(self))
        return result

    return watched_module


def _outside_compiled_code(action: Callable[..., Any]) -> Callable[..., None]:
    """torch.compile would try to compile the action, and warn the program of what it cannot."""

    def run(*args: Any, **kwargs: Any) -> None:
        if not compiling() and not unsafe.in_compiled_code(sys.modules["torch"]):
            action(*args, **kwargs)

    return run


def install(torch: Any, agent: BaseAgent) -> None:
    def new_loader(loader: Any) -> None:
        prefetched = min(loader.num_workers * (loader.prefetch_factor or 0), MOST_PREFETCHED)
        size = getattr(loader.batch_sampler, "batch_size", None)
        agent.observer.loader_started(loader.num_workers, prefetched, size if type(size) is int else None)

    def new_profiler(*_: Any, enabled: bool = True, **__: Any) -> None:
        if enabled:  # a profiler that is switched off is not in our way
            agent.observer.stand_aside("own_profiler")

    def made(new: Any, *_: Any, **__: Any) -> None:
        agent.origins.made(new)
        models.made(new)

    # We do not use torch's global hooks for modules. They send every module down a slower path, and
    # torch.compile warns of them.
    module, models = torch.nn.Module, Models(torch.nn.Parameter)
    call = "_call_impl" if hasattr(module, "_wrapped_call_impl") else "__call__"
    agent.patch(module, call, _watch_module_call(getattr(module, call), agent, models), "module")
    batches.watch(torch, agent)
    optimizers.watch(torch, agent, functools.partial(_report, agent, "optimizer"))
    if hasattr(torch.cuda, "CUDAGraph") and "replay" in vars(torch.cuda.CUDAGraph):
        _watch_graphs(torch, agent)
    for owner, name, note, source in (
        (module, "__init__", made, "module"),
        (module, "register_parameter", models.given_weights, "module"),
        (module, "__setstate__", models.unpickled, "module"),
        (torch.optim.Optimizer, "__init__", agent.origins.made, "optimizer"),
        (torch.autograd.set_detect_anomaly, "__init__", agent.origins.anomaly_detection_set, None),
        (torch.autograd.detect_anomaly, "__enter__", agent.origins.anomaly_detection_set, None),
        (torch.utils.data.DataLoader, "__init__", agent.origins.loader_made, None),
        (torch.utils.data.DataLoader, "_get_iterator", agent.origins.pass_begun, None),
    ):
        agent.before(owner, name, _outside_compiled_code(note), source)
    agent.before(torch.utils.data.DataLoader, "_get_iterator", new_loader)
    for profiler in (torch.autograd.profiler.profile, torch.autograd.profiler.emit_nvtx):
        agent.before(profiler, "__init__", new_profiler)
    agent.before(torch.utils.data._utils.worker, "_worker_loop", lambda *_, **__: agent.observer.only_helps())
    agent.before(torch.multiprocessing.ProcessContext, "join", lambda *_, **__: agent.observer.only_helps())


def _watch_graphs(torch: Any, agent: BaseAgent) -> None:
    kind = torch.cuda.CUDAGraph

    def make_room(*_: Any, **__: Any) -> None:
        if not unsafe.is_unsafe(torch):
            agent.observer.make_room("The program began to capture a CUDA graph")

    # This hook stays while a recording may run, also once step marks have made the others needless.
    agent.before(kind, "capture_begin", make_room)
    begin, end, replay = kind.capture_begin, kind.capture_end, kind.replay
    # By graph. Its replays go on with the steps that its optimizer made before.
    optimizer_in: dict[int, int | None] = {}

    @functools.wraps(begin)
    def watched_begin(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not unsafe.is_unsafe(torch):
            hidden.stepped, hidden.captured = False, None
        result = begin(self, *args, **kwargs)
        unsafe.graphs.capturing += 1
        return result

    @functools.wraps(end)
    def watched_end(self: Any, *args: Any, **kwargs: Any) -> Any:
        unsafe.graphs.capturing = max(0, unsafe.graphs.capturing - 1)
        optimizer_in[id(self)] = hidden.captured or (id(self) if hidden.stepped else None)
        return end(self, *args, **kwargs)

    @functools.wraps(replay)
    def watched_replay(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = replay(self, *args, **kwargs)
        if not (compiling() or _inside.module or unsafe.in_compiled_code(torch)):
            optimizer = optimizer_in.get(id(self))
            _report(agent, "optimizer" if optimizer else "module", optimizer or id(self))
        return result

    agent.patch(kind, "capture_begin", watched_begin, "optimizer")
    agent.patch(kind, "capture_end", watched_end, "optimizer")
    agent.patch(kind, "replay", watched_replay, "optimizer")


def _install_dynamo(eval_frame: Any, agent: BaseAgent) -> None:
    # These run between two graphs, where torch.compile would otherwise compile them and all that they call.
    for function in (_watch_module_call, _outside_compiled_code, optimizers.watch):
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
        unsafe.graphs.has_compiled |= bool(getattr(self, "callback", None))  # it is None for `disable`
        if hasattr(self, "enter_exit_hooks"):  # from about torch 2.3
            self.enter_exit_hooks.append(_BeforeCompiledCall(agent, id(self)))

    agent.patch(context, "__init__", watched_init, "optimizer")


class _BeforeCompiledCall:
    """torch calls this before a compiled function, and what it returns after; both outside the compiler."""

    def __init__(self, agent: BaseAgent, key: int) -> None:
        self._agent, self._key = agent, key

    def __call__(self) -> Callable[[], None]:
        if unsafe.compiled.depth == 0 and not unsafe.graphs.capturing:
            hidden.stepped = False
        unsafe.compiled.depth += 1
        return self._after

    def _after(self) -> None:
        unsafe.compiled.depth -= 1
        if hidden.stepped:
            _report(self._agent, "optimizer", self._key)
        elif not _inside.module:
            _report(self._agent, "module", self._key)

    def __reduce__(self) -> tuple[Any, ...]:
        """A compiled function that is sent away takes along a hook that does nothing: it returns `bool`."""
        return functools.partial, (type, False)


def _install_torchrun(launcher: Any, agent: BaseAgent) -> None:
    agent.before(launcher.elastic_launch, "__call__", lambda *_, **__: agent.observer.only_helps())


AFTER_IMPORT = {
    "torch": install,
    "torch._dynamo.eval_frame": _install_dynamo,
    "torch.distributed.launcher.api": _install_torchrun,
}
