"""What whyidle needs of a framework, and what a framework's hooks can tell whyidle."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Callable, ContextManager, Hashable, Mapping, NamedTuple, Protocol

from .probe import Check

End = Callable[[], Any]  # closes a range


class Profiler:
    """A framework's profiler inside this process. It starts and stops on the thread that it records."""

    name = ""
    has_frames = True

    def start(self, stacks: bool, work: Path) -> None:
        raise NotImplementedError

    def stop(self) -> None:
        raise NotImplementedError

    def export(self, stem: Path, unfinished_step: str | None) -> Path | None:
        """Write the trace beside `stem`. The unfinished step must not pass for a step in it."""
        raise NotImplementedError

    def ops_as_nvtx(self) -> ContextManager[Any] | None:
        """For nsys: while this is open, the framework sends its ops and our ranges to NVTX."""
        return None

    def is_safe_here(self) -> bool:
        """Whether a profiler can start or stop at this point of the calling thread."""
        return True

    def after_fork(self) -> None:
        """In a child that inherited a running profiler: keep its events from piling up."""

    def has_gpu(self) -> bool:
        return False

    def too_early(self) -> bool:
        """Starting now would set a GPU up before the program has chosen one, or forked."""
        return False

    def wait_for_gpu(self) -> None:
        """Return once the GPU has done what it was given."""

    def gpu_progress(self) -> int | None:
        """A number that changes while the program gives the GPU work; None if it cannot use one."""
        return None

    def rank(self) -> int | None:
        rank = os.environ.get("RANK", "")
        return int(rank) if rank.isdigit() else None

    def facts(self) -> dict[str, Any]:
        return {}

    def notes(self) -> list[dict[str, str]]:
        return []


class Listener(Protocol):
    """The side of whyidle that hooks talk to. None of these raises."""

    def boundary(self, source: str, key: Hashable, framework: str) -> None:
        """An optimizer's step or a top-level model call has ended. `key` tells one model from another."""

    def optimizer_made(self) -> None: ...

    def loader_started(self, workers: int, prefetched: int) -> None: ...

    def only_helps(self) -> None:
        """This process starts ranks or loads data, and is not to be recorded for that."""

    def give_way(self) -> None:
        """The program is about to start the framework's profiler itself."""

    def patch(self, owner: Any, name: str, replacement: Any, source: str | None = None) -> None:
        """Set an attribute for as long as it is needed. `source` names the steps that it finds."""

    def before(self, owner: Any, name: str, action: Callable[..., None]) -> None:
        """Run `action`, with the same arguments, before each call of `owner.name` by the program."""


class Framework(NamedTuple):
    name: str  # of its package, and for --engine
    title: str
    profiler: Callable[[], Profiler]
    hooks: Mapping[str, Callable[[Any, Listener], None]]  # by module: what to run once that is imported
    listens: Callable[[], bool]  # whether its profiler is recording, whoever started it
    begin_range: Callable[[str], End]
    probe: Callable[[], dict[str, Any]]  # runs alone in the program's Python, so it does its own imports
    check: Callable[[dict[str, Any]], Check]  # what the probe's answer means
