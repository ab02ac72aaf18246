"""What the frameworks' hooks need, whether the steps that they find are recorded or only timed."""

from __future__ import annotations

import functools
from typing import Any, Callable, Hashable, Mapping

from ..frameworks.torch.ranges import compiling
from . import guard
from .lead import Lead
from .origins import Origins
from .patches import Patches

Hooks = Mapping[str, Callable[[Any, "BaseAgent"], None]]  # by module: what to run once that is imported
LOOKS = "looks"  # in place of a kind of step, for a hook that only looks at the first few batches


class Listener:
    """Is told what the hooks see."""

    lead: Lead
    has_ended = False

    def boundary(self, source: str, key: Hashable, framework: str | None) -> None:
        """A mark, an optimizer's step or a model call has ended. `key` tells one model from another."""
        raise NotImplementedError

    def fail(self, error: BaseException) -> None:
        raise NotImplementedError

    def loader_started(self, workers: int, prefetched: int, batch_size: int | None) -> None:
        """A pass over a DataLoader begins."""

    def optimizer_made(self) -> None:
        """The program has made an optimizer, so training steps are likely to follow."""

    def make_room(self, why: str) -> None:
        """The program is about to do what a running profiler could break."""

    def stand_aside(self, why: str) -> None:
        """The program starts a profiler of its own."""

    def only_helps(self) -> None:
        """This process starts ranks or loads data."""


class BaseAgent:
    """The side of whyidle that hooks talk to. A forked child gets a new `observer`, so no hook keeps one."""

    observer: Listener

    def __init__(self) -> None:
        self._patches = Patches()
        self.origins = Origins()
        # In a trial, these are told each boundary's source, and what its call returned if that is known.
        self.on_boundary: list[Callable[[str, Any], None]] = []

    def boundary(self, source: str, key: Hashable, framework: str | None, result: Any = None) -> None:
        for action in self.on_boundary:
            action(source, result)
        self.observer.boundary(source, key, framework)

    def attempt(self, action: Callable[..., None], *args: Any) -> None:
        """Run a part of a hook that could fail. If it does, the recording ends and the program goes on."""
        guard.attempt(lambda: action(*args), self.observer.fail)

    def patch(self, owner: Any, name: str, replacement: Any, source: str | None = None) -> None:
        """Set an attribute of a framework's own until the recording is over, or while `source` may lead."""
        if not self.observer.has_ended and source not in self.observer.lead.overruled():
            self._patches.add(owner, name, replacement, source)

    def unpatch(self, source: str) -> None:
        self._patches.remove([source])

    def before(self, owner: Any, name: str, action: Callable[..., None], source: str | None = None) -> None:
        """Run `action`, with the same arguments, before each call of `owner.name` by the program."""
        original = getattr(owner, name)

        @functools.wraps(original, updated=())
        def watched(*args: Any, **kwargs: Any) -> Any:
            if not compiling():
                self.attempt(lambda: action(*args, **kwargs))
            return original(*args, **kwargs)

        self.patch(owner, name, watched, source)
