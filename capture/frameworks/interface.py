"""What whyidle needs of a framework, and what a framework's hooks can tell whyidle."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Callable, ContextManager, Hashable, Mapping, NamedTuple, Protocol

from ..messages import Note

End = Callable[[], Any]  # closes a range


class Profiler:
    """A framework's profiler inside this process, and what it knows of the GPU."""

    name = ""
    has_frames = True
    packages: tuple[str, ...] = ()  # the framework's own
    telling_frames: tuple[str, ...] = ()  # parts of `path:function` that are worth a range even inside those
    compilers: tuple[str, ...] = ()  # packages under whose frames none of our code may run

    def prepare(self, stacks: bool, all_threads: bool, work: Path) -> None:
        """Do the slow part of starting. Unless `all_threads`, every later call comes from this thread."""
        raise NotImplementedError

    def start(self) -> None:
        raise NotImplementedError

    def stop(self) -> None:
        """It may have been only prepared."""
        raise NotImplementedError

    def export(self, stem: Path, unfinished_step: str | None) -> Path | None:
        """Write the trace beside `stem`. The unfinished step must not pass for a step in it.

        The folder of `stem` is the one that `prepare` got, and is deleted afterwards.
        """
        raise NotImplementedError

    def sees_all_threads(self) -> bool:
        return False

    def ops_as_nvtx(self) -> ContextManager[Any] | None:
        """For nsys: while this is open, the framework sends its ops and our ranges to NVTX."""
        return None

    def is_safe_here(self) -> bool:
        """Whether a profiler can start or stop at this point of the calling thread."""
        return True

    def before_dying(self) -> None:
        """A signal is ending the process, wherever it is. Let our last words run as plain Python."""

    def after_fork(self) -> None:
        """In a child that inherited a running profiler: keep that from doing harm there."""

    def has_gpu(self) -> bool:
        return False

    def would_start_gpu(self) -> bool:
        """Starting the profiler now would set up a GPU, or a back end, that the program has not.

        The program could then no longer configure it, or use it in a forked child. So we never do.
        """
        return False

    def gpu_is_unused(self) -> bool:
        """There is one that the program could use, so it may still be starting."""
        return self.would_start_gpu()

    def wait_for_gpu(self) -> None:
        """Return once the GPU has done what it was given."""

    def gpu_progress(self) -> int | None:
        """A number that changes while the program gives the GPU work; None if there is none to be had."""
        return None

    def rank(self) -> int | None:
        rank = os.environ.get("RANK", "")
        return int(rank) if rank.isdigit() else None

    def facts(self) -> dict[str, Any]:
        return {}

    def notes(self) -> list[Note]:
        return []


class Listener(Protocol):
    """The side of whyidle that hooks talk to. None of these raises an error of ours."""

    def attempt(self, action: Callable[..., None], *args: Any) -> None:
        """Run a part of a hook that could fail. If it does, the recording ends and the program goes on."""

    def boundary(self, source: str, key: Hashable, framework: str) -> None:
        """An optimizer's step or a top-level model call has ended. `key` tells one model from another."""

    def optimizer_made(self) -> None: ...

    def loader_started(self, workers: int, prefetched: int) -> None: ...

    def compiled(self, ns: int) -> None:
        """The framework has compiled a function."""

    def make_room(self, why: str) -> None:
        """The program is about to do what a running profiler could break."""

    def only_helps(self) -> None:
        """This process starts ranks or loads data, and is not to be recorded for that."""

    def give_way(self) -> None:
        """The program is about to start the framework's profiler itself."""

    def patch(self, owner: Any, name: str, replacement: Any, source: str | None = None) -> None:
        """Set an attribute of a framework's own until the recording is over, or while `source` may lead."""

    def before(self, owner: Any, name: str, action: Callable[..., None], source: str | None = None) -> None:
        """Run `action`, with the same arguments, before each call of `owner.name` by the program."""


class Framework(NamedTuple):
    name: str  # of its package, and for --engine
    title: str
    profiler: Callable[[], Profiler]
    hooks: Mapping[str, Callable[[Any, Listener], None]]  # by module: what to run once that is imported
    listens: Callable[[], bool]  # whether its profiler is recording, whoever started it
    begin_range: Callable[[str], End]
    is_in_use: Callable[[], bool] = lambda: True  # False if it may have been imported only in passing
