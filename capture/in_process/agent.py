"""Starts in every Python process of the command. It hooks each framework as that is imported."""

from __future__ import annotations

import functools
import json
import os
from pathlib import Path
from typing import Any, Callable, Hashable

from ..folder.files import ENTERED, leave_mark
from ..frameworks import FRAMEWORKS, OTHER_GPU_LIBRARIES, likeliest
from ..frameworks.interface import Profiler
from ..frameworks.torch.ranges import compiling
from ..marking import marks
from ..messages import Note
from ..options import VARIABLE, Options
from . import exits, forks, guard, other_tools
from .lead import SOURCES
from .nsys_profiler import NsysProfiler
from .observer import Observer
from .patches import ImportHook, Patches

current: Agent | None = None
_inherited: list[Observer] = []


def install() -> None:
    global current
    request = json.loads(os.environ[VARIABLE])
    current = Agent(Path(request["folder"]), Options(**request["options"]))
    leave_mark(current.folder, ENTERED)


class Agent:
    """The `Listener` of the frameworks' hooks."""

    def __init__(self, folder: Path, options: Options) -> None:
        self.folder, self.options = folder, options
        self.blocks = 0  # of `profile()`, so far
        self._imported: list[str] = []
        self._profilers: dict[str | None, Profiler] = {}
        self._patches = Patches()
        self.observer = Observer(folder, options, self._profiler, self._take_hooks_out)
        chosen = [FRAMEWORKS[options.engine]] if options.engine in FRAMEWORKS else FRAMEWORKS.values()
        self._hooks = {module: hook for framework in chosen for module, hook in framework.hooks.items()}
        self._import_hook = ImportHook(
            [*self._hooks, *OTHER_GPU_LIBRARIES, "cProfile"], self._before_import, self._after_import
        )
        marks.on_step = lambda: self.boundary("marks", None, None)
        forks.around_each_fork(after_in_child=self._after_fork)

    def attempt(self, action: Callable[..., None], *args: Any) -> None:
        guard.attempt(lambda: action(*args), self.observer.fail)

    def boundary(self, source: str, key: Hashable, framework: str | None) -> None:
        # Hooks know where they are; a mark may be anywhere.
        if source != "marks" or self.observer.tracer.profiler.is_safe_here():
            self.observer.boundary(source, key, framework)

    def optimizer_made(self) -> None:
        self.observer.recorder.optimizer_made()

    def loader_started(self, workers: int, prefetched: int) -> None:
        self.observer.loader_started(workers, prefetched)

    def compiled(self, ns: int) -> None:
        self.observer.run.add_compilation(ns)

    def only_helps(self) -> None:
        self.observer.only_helps()

    def make_room(self, why: str) -> None:
        self.observer.guarded(self.observer.recorder.make_room, why)

    def give_way(self) -> None:
        self.observer.stand_aside(Note("own_profiler"))

    def patch(self, owner: Any, name: str, replacement: Any, source: str | None = None) -> None:
        if not self.observer.has_ended() and source not in self.observer.lead.overruled():
            self._patches.add(owner, name, replacement, source)

    def before(self, owner: Any, name: str, action: Callable[..., None], source: str | None = None) -> None:
        original = getattr(owner, name)

        @functools.wraps(original, updated=())
        def watched(*args: Any, **kwargs: Any) -> Any:
            if not compiling():
                self.attempt(lambda: action(*args, **kwargs))
            return original(*args, **kwargs)

        self.patch(owner, name, watched, source)

    def withdraw(self) -> None:
        self.observer.withdraw()
        self._take_hooks_out()

    def _profiler(self, framework: str | None) -> Profiler | None:
        """For the framework that makes the steps, or else for the likeliest one."""
        framework = framework or likeliest(self._imported)
        if framework not in self._profilers:
            own = FRAMEWORKS[framework].profiler() if framework else None
            profiler = NsysProfiler(own) if self.options.engine == "nsys" else own
            if profiler is None:
                return None
            self._profilers[framework] = profiler
        return self._profilers[framework]

    def _before_import(self, name: str) -> None:
        if name in FRAMEWORKS or name in OTHER_GPU_LIBRARIES:
            self.attempt(self.observer.watch)

    def _after_import(self, module: Any) -> None:
        name = module.__name__

        def go_on_without(error: BaseException) -> None:
            self.observer.status.add_note(Note("no_hooks", f"{name} ({type(error).__name__}: {error})"))

        guard.attempt(lambda: self._hook(module), go_on_without)
        if name in FRAMEWORKS:
            self._imported.append(name)
            if self.options.seconds is not None:
                self.observer.take_turn()

    def _hook(self, module: Any) -> None:
        if module.__name__ == "cProfile":
            self.before(module.Profile, "enable", lambda *_, **__: self._before_cprofile())
        elif module.__name__ in self._hooks:
            self._hooks[module.__name__](module, self)

    def _before_cprofile(self) -> None:
        """torch's tracer, when it stops, removes whichever Python profiler it finds."""
        if not other_tools.has_python_profiler() and self.observer.tracer.profiler.is_safe_here():
            self.make_room("The program started cProfile")
        other_tools.note_cprofile()

    def _take_hooks_out(self) -> None:
        """Only the hook that times the steps stays until the program ends."""
        observer = self.observer
        self._patches.remove(SOURCES if observer.has_ended() else observer.lead.overruled())
        if observer.recorder.is_final() or observer.has_ended():
            self._patches.remove([None])
            self._import_hook.remove()
            exits.release_os_exit()

    def _after_fork(self) -> None:
        """A child may be a rank, and starts afresh; but it can do nothing with its parent's profiler."""
        parent = self.observer
        parent.abandon()
        _inherited.append(parent)  # its destructors would wait for threads that were not forked
        exits.on_end(None)
        self._profilers = {}
        self.observer = Observer(self.folder, self.options, self._profiler, self._take_hooks_out)
        if parent.tracer.is_running() or parent.recorder.is_final():
            self.observer.abandon()
            self._take_hooks_out()
