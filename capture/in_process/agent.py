"""Starts in every Python process of the recorded command, and sleeps until a framework is imported."""

from __future__ import annotations

import functools
import json
import os
import sys
from pathlib import Path
from threading import get_ident
from typing import Any, Callable, Hashable, Sequence

from ..frameworks import FRAMEWORKS
from ..frameworks.interface import Profiler
from ..marking import marks
from ..options import VARIABLE, Options
from . import exits
from .nsys_profiler import NsysProfiler
from .recorder import Recorder

current: Agent | None = None


def install() -> None:
    global current
    request = json.loads(os.environ[VARIABLE])
    current = Agent(Path(request["folder"]), Options(**request["options"]))


def make_profiler(framework: str, nsys: bool) -> Profiler:
    profiler = FRAMEWORKS[framework].profiler() if framework else None
    if nsys:
        return NsysProfiler(profiler)
    if profiler is None:
        raise RuntimeError(
            "neither torch nor TensorFlow has been imported, and one of them does the recording"
        )
    return profiler


class Agent:
    def __init__(self, folder: Path, options: Options) -> None:
        self.folder, self.options = folder, options
        self.when_done: list[Callable[[], None]] = []
        self._frameworks: list[str] = []
        self._watcher: Any = None
        self.recorder = self._new_recorder()
        chosen = [FRAMEWORKS[options.engine]] if options.engine in FRAMEWORKS else FRAMEWORKS.values()
        hooks = {module: hook for framework in chosen for module, hook in framework.hooks.items()}
        sys.meta_path.insert(0, _AfterImport(list(hooks), lambda module: self._hook(module, hooks)))
        marks.on_step = self._mark
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)

    def boundary(self, source: str, key: Hashable, framework: str) -> None:
        self.recorder.guarded(self.recorder.event, source, key, framework)

    def optimizer_made(self) -> None:
        self.recorder.guarded(self.leave_start_up)
        self.recorder.new_optimizer()

    def loader_started(self, workers: int, prefetched: int) -> None:
        self.recorder.rhythm.workers, self.recorder.prefetched = workers, prefetched

    def patch(self, owner: Any, name: str, replacement: Any, source: str | None = None) -> None:
        original = getattr(owner, name)
        setattr(owner, name, replacement)

        def remove() -> None:
            if getattr(owner, name) is replacement:
                setattr(owner, name, original)

        self.when_done.append(remove)

    def before(self, owner: Any, name: str, action: Callable[..., None]) -> None:
        """Run `action` with the same arguments, before each call of `owner.name` by the program."""
        original = getattr(owner, name)

        @functools.wraps(original, updated=())
        def watched(*args: Any, **kwargs: Any) -> Any:
            self.recorder.guarded(lambda: action(*args, **kwargs))
            return original(*args, **kwargs)

        setattr(owner, name, watched)

    def give_way(self, *_: Any) -> None:
        """A thread can have one profiler, and the program's own would fail beside ours."""
        recorder = self.recorder
        if not recorder.status.fields.get("done"):
            recorder.end_early("The program started its own profiler")
            recorder.status.add_note(
                "own_profiler",
                "The program started a profiler of its own, so whyidle stopped recording. "
                "`whyidle report` reads that profiler's trace too.",
            )
            recorder.finish()
        recorder.off = True

    def leave_start_up(self) -> None:
        """An optimizer is being made, so steps will come: a window over the start-up is of no use."""
        recording = self.recorder.recording
        if (
            recording is not None
            and recording.source == "time"
            and recording.draft
            and recording.thread == get_ident()
        ):
            self.recorder.discard()

    def only_helps(self, *_: Any) -> None:
        """This process starts ranks or loads data, so a time window of it would show only waiting."""
        recorder = self.recorder
        if recorder.source == "time":
            recorder.discard()
            recorder.source = None
            recorder.status.update(source=None, done=False)

    def _new_recorder(self) -> Recorder:
        nsys = self.options.engine == "nsys"
        recorder = Recorder(self.folder, self.options, lambda framework: make_profiler(framework, nsys))
        recorder.on_done = self._done
        return recorder

    def _framework(self) -> str:
        return next((name for name in FRAMEWORKS if name in self._frameworks), "")

    def _hook(self, module: Any, hooks: dict[str, Any]) -> None:
        def hook() -> None:
            hooks[module.__name__](module, self)
            if module.__name__ in FRAMEWORKS:
                self._frameworks.append(module.__name__)
            if self._watcher is None:
                from .watcher import Watcher

                self._watcher = Watcher(self.recorder, self._framework)
                self._watcher.watch()
            if self.options.seconds is not None and self.recorder.recording is None:
                self._watcher.begin()

        self.recorder.guarded(hook)

    def _mark(self) -> None:
        self.recorder.guarded(self.recorder.event, "marks", None, self._framework())

    def _done(self) -> None:
        recorder = self.recorder
        may_train_later = recorder.source == "module" and recorder.optimizer_made is not None
        if recorder.source != "time" and not may_train_later:
            while self.when_done:
                self.when_done.pop()()

    def _after_fork(self) -> None:
        """A child may be a rank, and starts afresh; but it can do nothing with its parent's profiler."""
        parent = self.recorder
        exits.release()
        self.recorder = self._new_recorder()
        self.recorder.off = parent.off or parent.recording is not None
        if parent.recording is not None:
            _inherited.append(parent)  # its destructors would wait for threads that were not forked
            sys.setprofile(None)
            parent.recording.profiler.after_fork()


_inherited: list[Recorder] = []


class _AfterImport:
    """An import hook that finds nothing itself, and calls back once a named module has been run."""

    def __init__(self, names: list[str], callback: Callable[[Any], None]) -> None:
        self._names, self._callback = names, callback

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        if name not in self._names:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        loader: Any = spec and spec.loader
        if not hasattr(loader, "exec_module") or not hasattr(loader, "__dict__"):
            return spec
        run = loader.exec_module

        def exec_module(module: Any) -> None:
            run(module)
            if module.__name__ == name and name in self._names:
                self._names.remove(name)
                self._callback(sys.modules[name])

        loader.exec_module = exec_module
        return spec
