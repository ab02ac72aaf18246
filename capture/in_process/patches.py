"""The changes that we make to the program's modules, kept so that they can be undone."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from types import ModuleType
from typing import Any, Callable, Iterable, NamedTuple, Sequence

_INHERITED = object()


class StandIn:
    """Takes the place of a module's function.

    A program may keep it under a name of its own, and send it to another process. So it is pickled as the
    name of that place, and loads as whatever is there: no code of ours has to travel.
    """

    def __init__(self, module: ModuleType, name: str, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, getattr(module, name), updated=())
        self._place, self._function = (_ModuleName(module.__name__), name), function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, self._place


class _ModuleName(str):
    """A module's name, which is unpickled as the module itself."""

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (str(self),)


class _Patch(NamedTuple):
    owner: Any
    name: str
    original: Any
    replacement: Any
    source: str | None  # the kind of step that this hook finds, if any


class Patches:
    def __init__(self) -> None:
        self._patches: list[_Patch] = []

    def add(self, owner: Any, name: str, replacement: Any, source: str | None) -> None:
        if isinstance(owner, ModuleType):
            replacement = StandIn(owner, name, replacement)
        self._patches.append(_Patch(owner, name, vars(owner).get(name, _INHERITED), replacement, source))
        setattr(owner, name, replacement)

    def remove(self, sources: Sequence[str | None]) -> None:
        for patch in reversed(self._patches):
            # If the program has put its own on top, ours stays beneath and passes calls on.
            if patch.source in sources and vars(patch.owner).get(patch.name) is patch.replacement:
                if patch.original is _INHERITED:
                    delattr(patch.owner, patch.name)
                else:
                    setattr(patch.owner, patch.name, patch.original)

    def put_back(self, sources: Sequence[str | None]) -> None:
        """Undo `remove`, wherever the program has changed nothing since."""
        for patch in self._patches:
            if patch.source in sources and vars(patch.owner).get(patch.name, _INHERITED) is patch.original:
                setattr(patch.owner, patch.name, patch.replacement)


class ImportHook:
    """Finds nothing itself, and calls back before and after a named module is run."""

    def __init__(
        self, names: Iterable[str], before: Callable[[str], None], after: Callable[[Any], None]
    ) -> None:
        self._names, self._before, self._after = set(names), before, after
        sys.meta_path.insert(0, self)

    def catch_up(self) -> None:
        """Call back for those that are imported already."""
        for name in self._names & sys.modules.keys():
            self._names.remove(name)
            self._after(sys.modules[name])

    def remove(self) -> None:
        self._names.clear()
        with contextlib.suppress(ValueError):
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        if name not in self._names:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]  # a trial has two such hooks
        others = (finder for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        loader: Any = spec and spec.loader
        if not hasattr(loader, "exec_module") or not hasattr(loader, "__dict__"):
            return spec
        run = loader.exec_module

        def exec_module(module: Any) -> None:
            wanted = module.__name__ == name and name in self._names
            if wanted:
                vars(loader).pop("exec_module", None)  # the module keeps its loader
                self._before(name)
            run(module)
            if wanted and name in self._names:
                self._names.remove(name)
                self._after(sys.modules[name])

        loader.exec_module = exec_module
        return spec
