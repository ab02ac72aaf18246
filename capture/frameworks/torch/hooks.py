"""Finds the steps of a torch program: optimizer steps and top-level module calls."""

from __future__ import annotations

import functools
from typing import Any, Callable

from ..interface import Listener
from .profiler import captures_graph
from .ranges import compiling

MOST_PREFETCHED = 64


def install(torch: Any, listener: Listener) -> None:
    def report(source: str, owner: Any) -> None:
        if torch.utils.data.get_worker_info() is None and not captures_graph(torch):
            listener.boundary(source, id(owner), "torch")

    def outermost(source: str) -> Callable[[Any], Any]:
        inside = False

        def wrap(call: Any) -> Any:
            @functools.wraps(call)
            def watched(self: Any, *args: Any, **kwargs: Any) -> Any:  # torch's tracer reads `self` here
                nonlocal inside
                if compiling() or inside:
                    return call(self, *args, **kwargs)
                inside = True
                try:
                    result = call(self, *args, **kwargs)
                finally:
                    inside = False
                report(source, self)
                return result

            # Code of its own: older tracers take every frame of Module.__call__'s code for a module's,
            # and abort the process if `self` is not one.
            function: Any = watched
            function.__code__ = function.__code__.replace(co_name=f"watched_{source}")
            function._whyidle = True
            return function

        return wrap

    _watch_modules(torch.nn.Module, outermost("module"), listener)
    _watch_optimizers(torch.optim.Optimizer, outermost("optimizer"), listener)

    def new_loader(loader: Any, *_: Any) -> None:
        workers = loader.num_workers
        listener.loader_started(workers, min(workers * (loader.prefetch_factor or 0), MOST_PREFETCHED))

    def new_profiler(*_: Any, enabled: bool = True, **__: Any) -> None:
        if enabled:  # one that is switched off is in nobody's way
            listener.give_way()

    listener.before(torch.utils.data.DataLoader, "_get_iterator", new_loader)
    for profiler in (torch.autograd.profiler.profile, torch.autograd.profiler.emit_nvtx):
        listener.before(profiler, "__init__", new_profiler)
    listener.before(torch.utils.data._utils.worker, "_worker_loop", lambda *_, **__: listener.only_helps())
    listener.before(torch.multiprocessing.ProcessContext, "join", lambda *_, **__: listener.only_helps())


def _install_torchrun(launcher: Any, listener: Listener) -> None:
    listener.before(launcher.elastic_launch, "__call__", lambda *_, **__: listener.only_helps())


AFTER_IMPORT = {"torch": install, "torch.distributed.launcher.api": _install_torchrun}


def _watch_modules(module: Any, wrap: Callable[[Any], Any], listener: Listener) -> None:
    name = "_call_impl" if hasattr(module, "_wrapped_call_impl") else "__call__"
    listener.patch(module, name, wrap(getattr(module, name)), "module")


def _watch_optimizers(base: Any, wrap: Callable[[Any], Any], listener: Listener) -> None:
    """Wrap each class's `step` outside torch's own wrapper, so that a step ends after torch's range does."""
    init = base.__init__

    def watch(kind: Any) -> None:
        if not getattr(kind.step, "_whyidle", False):
            kind.step = wrap(kind.step)

    @functools.wraps(init)
    def watched_init(self: Any, *args: Any, **kwargs: Any) -> None:
        listener.optimizer_made()
        init(self, *args, **kwargs)
        watch(type(self))

    base.__init__ = watched_init
