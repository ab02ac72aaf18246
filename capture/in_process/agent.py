"""Lives in every Python process of the command, and hooks each framework as that is imported."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from ..folder.files import WATCHING, WORK
from ..frameworks import FRAMEWORKS, OTHER_GPU_LIBRARIES
from ..functions import callers
from ..marking import marks
from ..messages import Note
from ..options import Options
from . import exits, forks, guard, helper, other_tools
from .hooking import LOOKS, BaseAgent, Hooks
from .lead import SOURCES
from .observer import Observer
from .patches import ImportHook

current: Agent | None = None
_POOLS = ("multiprocessing", "multiprocess", "billiard")  # packages that fork workers
_inherited: list[Observer] = []


class Agent(BaseAgent):
    observer: Observer

    def __init__(self, folder: Path, options: Options, hooks: Hooks) -> None:
        super().__init__()
        self.folder, self.options = folder, options
        self.blocks = 0  # how many `profile()` blocks have begun
        self._imported: list[str] = []
        self.observer = Observer(folder, options, self._imported, self._set_hooks, self.origins)
        self._hooks: Hooks = {
            **hooks,
            "cProfile": lambda it, _: self.before(it.Profile, "enable", self._on_cprofile),
        }
        self._import_hook = ImportHook(
            [*self._hooks, *OTHER_GPU_LIBRARIES], self._before_import, self._after_import
        )
        marks.on_step = self._on_mark
        forks.around_each_fork(after_in_child=self._after_fork)
        if (folder / WORK / WATCHING).exists():
            self.attempt(self.observer.sample_as_helper)

    def _on_mark(self) -> None:
        # A hook reports only from safe places, but the program may put a mark anywhere.
        if self.observer.tracer.framework.is_safe_here():
            self.boundary("marks", None, None)

    def _before_import(self, name: str) -> None:
        if name in FRAMEWORKS or name in OTHER_GPU_LIBRARIES:
            self.attempt(self.observer.watch)

    def _after_import(self, module: Any) -> None:
        name = module.__name__

        def go_on_without(error: BaseException) -> None:
            self.observer.status.add_note(Note("no_hooks", f"{name} ({type(error).__name__}: {error})"))

        if name in self._hooks:
            guard.attempt(lambda: self._hooks[name](module, self), go_on_without)
        if name in FRAMEWORKS:
            self._imported.append(name)
            if self.options.seconds is not None:
                self.observer.take_turn()

    def _on_cprofile(self, *_: Any, **__: Any) -> None:
        """torch's tracer, when it stops, removes whichever Python profiler it finds."""
        if not other_tools.has_python_profiler() and self.observer.tracer.framework.is_safe_here():
            self.observer.make_room("The program started cProfile")
        other_tools.note_cprofile()

    def _set_hooks(self) -> None:
        """Only the hook that times the steps stays until the program ends. A phase gets the others back."""
        observer = self.observer
        if observer.phases.is_wanted and not observer.has_ended:
            self._patches.put_back(
                [None] if observer.tracer.framework.compiles_hooks_in() else [None, *SOURCES]
            )
            return
        self._patches.remove(SOURCES if observer.has_ended else observer.lead.overruled())
        if observer.recorder.is_final() or observer.has_ended:
            self._patches.remove([None, LOOKS])
            self._import_hook.remove()
            exits.release_os_exit()

    def _after_fork(self) -> None:
        """A child starts afresh, since it may be a rank. It cannot record beside its parent's profiler."""
        parent = self.observer
        parent.abandon()
        _inherited.append(parent)  # freeing its profiler would wait for threads that were not forked
        exits.on_end(None)
        self.observer = Observer(self.folder, self.options, self._imported, self._set_hooks, self.origins)
        if parent.tracer.is_running() or parent.recorder.is_final():
            self.observer.abandon()
            self._set_hooks()
        helper.ancestors.append(os.getppid())
        # A child of a bare fork may need to have one thread, as it does to enter a namespace.
        if parent.is_sampled() and any(function.is_in(_POOLS) for function, _ in callers()):
            self.attempt(self.observer.sample_as_helper)
