"""Starts in every Python process of the recorded command, and sleeps until a framework is imported."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import sys
from pathlib import Path
from threading import get_ident
from typing import Any, Callable, Sequence

from . import api, exits, ranges, tensorflow_hooks, torch_hooks
from .nvtx_engine import NvtxEngine
from .options import VARIABLE, Options
from .recorder import Recorder
from .take import Engine
from .tensorflow_engine import TensorFlowEngine
from .torch_engine import TorchEngine

current: Agent | None = None


def install() -> None:
    global current
    request = json.loads(os.environ[VARIABLE])
    current = Agent(Path(request["folder"]), Options(**request["options"]))


def imported_framework() -> str:
    return next((name for name in ("torch", "tensorflow") if name in sys.modules), "")


def make_engine(framework: str, nsys: bool) -> Engine:
    engine = {"torch": TorchEngine, "tensorflow": TensorFlowEngine}[framework]() if framework else None
    if nsys:
        return NvtxEngine(engine)
    if engine is None:
        raise RuntimeError(
            "neither torch nor TensorFlow has been imported, and one of them does the recording"
        )
    return engine


class Agent:
    def __init__(self, folder: Path, options: Options) -> None:
        self.folder, self.options = folder, options
        self.when_done: list[Callable[[], None]] = []
        self._frameworks: list[str] = []
        self._window: Any = None
        self.recorder = self._new_recorder()
        hooks: dict[str, Any] = dict(torch_hooks.AFTER_IMPORT) if options.engine != "tensorflow" else {}
        if options.engine != "torch":
            keras = tensorflow_hooks.install_keras
            hooks.update(tensorflow=tensorflow_hooks.install, keras=keras, tf_keras=keras)
        sys.meta_path.insert(0, _AfterImport(list(hooks), lambda module: self._hook(module, hooks)))
        api.on_step = self._mark
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)

    def before(self, owner: Any, name: str, action: Callable[..., None]) -> None:
        """Run `action` with the call's first argument, before each call of `owner.name` by the program."""
        original = getattr(owner, name)

        @functools.wraps(original, updated=())
        def watched(*args: Any, **kwargs: Any) -> Any:
            if kwargs.get("enabled", True):  # a profiler that is switched off is in nobody's way
                self.recorder.guarded(action, *args[:1])
            return original(*args, **kwargs)

        setattr(owner, name, watched)

    def give_way(self, *_: Any) -> None:
        """A thread can have one profiler, and the program's own would fail beside ours."""
        recorder = self.recorder
        if not recorder.part.fields.get("done"):
            recorder.end_early("The program started its own profiler")
            recorder.part.add_note(
                "own_profiler",
                "The program started a profiler of its own, so whyidle stopped recording. "
                "`whyidle report` reads that profiler's trace too.",
            )
            recorder.finish()
        recorder.off = True

    def leave_start_up(self) -> None:
        """An optimizer is being made, so steps will come: a window over the start-up is of no use."""
        take = self.recorder.take
        if take is not None and take.source == "time" and take.draft and take.thread == get_ident():
            self.recorder.discard()

    def only_helps(self, *_: Any) -> None:
        """This process starts ranks or loads data, so a time window of it would show only waiting."""
        recorder = self.recorder
        if recorder.source == "time":
            recorder.discard()
            recorder.source = None
            recorder.part.update(source=None, done=False)

    def _new_recorder(self) -> Recorder:
        nsys = self.options.engine == "nsys"
        recorder = Recorder(self.folder, self.options, lambda framework: make_engine(framework, nsys))
        recorder.on_done = self._done
        return recorder

    def _framework(self) -> str:
        return self._frameworks[0] if self._frameworks else ""

    def _hook(self, module: Any, hooks: dict[str, Any]) -> None:
        def hook() -> None:
            hooks[module.__name__](module, self)
            if module.__name__ in ("torch", "tensorflow"):
                # A torch program may import TensorFlow for its logs; the other way round is rare.
                self._frameworks = sorted([*self._frameworks, module.__name__], reverse=True)
            if self._window is None:
                from .window import Window

                self._window = Window(self.recorder, self._framework)
                self._window.watch()
            if self.options.seconds is not None and self.recorder.take is None:
                self._window.begin()

        self.recorder.guarded(hook)

    def _mark(self) -> None:
        if "torch" in self._frameworks and ranges.compiling(sys.modules["torch"]):
            return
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
        self.recorder.off = parent.off or parent.take is not None
        if parent.take is not None:
            _inherited.append(parent)  # its destructors would wait for threads that were not forked
            sys.setprofile(None)
            with contextlib.suppress(KeyError, AttributeError):  # or its events pile up for ever
                sys.modules["torch"]._C._autograd._enable_record_function(False)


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
