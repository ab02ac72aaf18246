"""The ways in which a trial reaches into the program."""

from __future__ import annotations

import collections
import functools
import sys
import threading
from typing import Any, Callable

from ..frameworks.torch.ranges import compiling
from ..in_process.patches import ImportHook, Patches

_MODELS = "models"  # names the patch that sees the calls of torch's modules


class _Inside(threading.local):
    model = False


class Injector:
    def __init__(self, source: str) -> None:
        self.has_stepped = False
        self._source = source
        self._patches = Patches()
        self._after_import: dict[str, list[Callable[[Any], Any]]] = collections.defaultdict(list)
        self._at_first_step: list[Callable[[], Any]] = []
        self._boundaries_to_come = 2 if source == "marks" else 1  # a mark may stand at the top of the loop
        self._watches_models = False
        self._models: dict[int, Any] = {}
        self.on_output: Callable[[Any], None] | None = None  # gets what each call of a model returns

    def after_import(self, name: str, action: Callable[[Any], Any]) -> None:
        if name in sys.modules:
            action(sys.modules[name])
        else:
            self._after_import[name].append(action)

    def watch_imports(self) -> None:
        def run_actions(module: Any) -> None:
            for action in self._after_import[module.__name__]:
                action(module)

        ImportHook(self._after_import, lambda _: None, run_actions)

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """Call `wrapper` in place of `owner.name`, with the original as its first argument."""
        original = getattr(owner, name)

        @functools.wraps(original, updated=())
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        self._patches.add(owner, name, wrapped, None)

    def at_first_step(self, action: Callable[[], Any]) -> None:
        """By the end of that step, the program has built its model and made its own settings."""
        self._at_first_step.append(action)

    def on_boundary(self, source: str, _: Any) -> None:
        self._boundaries_to_come -= source == self._source
        if not self._boundaries_to_come and not self.has_stepped:
            self.has_stepped = True
            if self.on_output is None:
                self._patches.remove([_MODELS])
            for action in self._at_first_step:
                action()
            self._models.clear()

    def watch_models(self) -> None:
        """A model is an outermost module that has parameters."""
        if not self._watches_models:
            self._watches_models = True
            self.after_import("torch", self._watch_models)

    def with_models(self, change: Callable[[list[Any]], None]) -> None:
        """At the first step, change the models that have been called by then."""

        def change_outermost() -> None:
            parts = {id(part) for model in self._models.values() for part in list(model.modules())[1:]}
            change([model for key, model in self._models.items() if key not in parts])

        self.watch_models()
        self.at_first_step(change_outermost)

    def _watch_models(self, torch: Any) -> None:
        call, inside = torch.nn.Module.__call__, _Inside()

        def watched(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if compiling() or inside.model:
                return call(module, *args, **kwargs)
            is_model = next(module.parameters(), None) is not None
            if is_model and not self.has_stepped:
                self._models[id(module)] = module
            inside.model = True
            try:
                result = call(module, *args, **kwargs)
            finally:
                inside.model = False
            if is_model and self.on_output:
                self.on_output(result)
            return result

        self._patches.add(torch.nn.Module, "__call__", watched, _MODELS)
