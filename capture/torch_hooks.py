"""Finds the steps of a torch program: optimizer steps and top-level module calls."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, Callable

from .ranges import compiling
from .torch_engine import captures_graph

if TYPE_CHECKING:
    from .agent import Agent

MOST_PREFETCHED = 64


def install(torch: Any, agent: Agent) -> None:
    def report(source: str, owner: Any) -> None:
        if torch.utils.data.get_worker_info() is not None:
            agent.recorder.off = True
        elif not captures_graph(torch):
            agent.recorder.event(source, id(owner), "torch")

    def outermost(source: str) -> Callable[[Any], Any]:
        inside = False

        def wrap(call: Any) -> Any:
            @functools.wraps(call)
            def watched(self: Any, *args: Any, **kwargs: Any) -> Any:  # torch's tracer reads `self` here
                nonlocal inside
                if compiling(torch) or inside:
                    return call(self, *args, **kwargs)
                inside = True
                try:
                    result = call(self, *args, **kwargs)
                finally:
                    inside = False
                agent.recorder.guarded(report, source, self)
                return result

            # Code of its own: older tracers take every frame of Module.__call__'s code for a module's,
            # and abort the process if `self` is not one.
            function: Any = watched
            function.__code__ = function.__code__.replace(co_name=f"watched_{source}")
            function._whyidle = True
            return function

        return wrap

    _watch_modules(torch.nn.Module, outermost("module"), agent)
    _watch_optimizers(torch.optim.Optimizer, outermost("optimizer"), agent)

    def new_loader(loader: Any, *_: Any) -> None:
        workers = loader.num_workers
        agent.recorder.rhythm.workers = workers
        agent.recorder.prefetched = min(workers * (loader.prefetch_factor or 0), MOST_PREFETCHED)

    agent.before(torch.utils.data.DataLoader, "_get_iterator", new_loader)
    for profiler in (torch.autograd.profiler.profile, torch.autograd.profiler.emit_nvtx):
        agent.before(profiler, "__init__", agent.give_way)
    agent.before(torch.utils.data._utils.worker, "_worker_loop", agent.only_helps)
    agent.before(torch.multiprocessing.ProcessContext, "join", agent.only_helps)


def _install_torchrun(launcher: Any, agent: Agent) -> None:
    agent.before(launcher.elastic_launch, "__call__", agent.only_helps)


AFTER_IMPORT = {"torch": install, "torch.distributed.launcher.api": _install_torchrun}


def _watch_modules(module: Any, wrap: Callable[[Any], Any], agent: Agent) -> None:
    name = "_call_impl" if hasattr(module, "_wrapped_call_impl") else "__call__"
    original = getattr(module, name)
    watched = wrap(original)
    setattr(module, name, watched)

    def remove() -> None:
        if getattr(module, name) is watched:
            setattr(module, name, original)

    agent.when_done.append(remove)


def _watch_optimizers(base: Any, wrap: Callable[[Any], Any], agent: Agent) -> None:
    """Wrap each class's `step` outside torch's own wrapper, so that a step ends after torch's range does."""
    init = base.__init__

    def watch(kind: Any) -> None:
        if not getattr(kind.step, "_whyidle", False):
            kind.step = wrap(kind.step)

    @functools.wraps(init)
    def watched_init(self: Any, *args: Any, **kwargs: Any) -> None:
        agent.recorder.guarded(agent.leave_start_up)
        init(self, *args, **kwargs)
        agent.recorder.guarded(agent.recorder.new_optimizer)
        agent.recorder.guarded(watch, type(self))

    base.__init__ = watched_init
