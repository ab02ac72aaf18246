"""What whyidle needs of a profiler, and of a framework."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Callable, ContextManager

from ..messages import Note

End = Callable[[], Any]  # closes a range


class Profiler:
    """What makes the trace of this process."""

    name = ""  # for --engine
    has_frames = True  # whether its trace can hold Python frames
    traces_python = False  # whether it records those itself, on the threads that exist at its start

    @staticmethod
    def begin_range(name: str) -> End:
        raise NotImplementedError

    def prepare(self, stacks: bool, all_threads: bool, work: Path) -> None:
        """Do the slow part of starting. Unless `all_threads`, every later call comes from this thread."""
        raise NotImplementedError

    def start(self) -> None:
        """A profiler that records from `prepare` on has nothing to do here."""

    def stop(self) -> None:
        """This is also called for a profiler that was prepared and never started."""
        raise NotImplementedError

    def export(self, stem: Path, unfinished_step: str | None) -> Path | None:
        """Write the trace beside `stem`, if we write it. The unfinished step must not pass for a step in it.

        The folder of `stem` is the one that `prepare` got, and is deleted afterwards.
        """
        return None

    def sees_all_threads(self) -> bool:
        return False

    def would_start_gpu(self) -> bool:
        """Whether starting the profiler now would set up a GPU, or a back end, that the program has not.

        The program could then no longer configure the GPU, or use it in a forked child. So we never do that.
        """
        return False

    def gpu_is_unused(self) -> bool:
        """Whether the program has a GPU that it has not used yet, and so may still be starting."""
        return self.would_start_gpu()

    def notes(self) -> list[Note]:
        return []


class Framework(Profiler):
    """A framework's own profiler, and what the framework knows of the program. `name` is its package."""

    title = ""
    packages: tuple[str, ...] = ()  # the framework's own
    telling_frames: tuple[str, ...] = ()  # parts of `path:function` that are worth a range even inside those
    compilers: tuple[str, ...] = ()  # packages under whose frames none of our code may run

    @staticmethod
    def listens() -> bool:
        """Whether the framework's profiler is recording, whoever started it."""
        raise NotImplementedError

    @staticmethod
    def is_in_use() -> bool:
        """False if the program may have imported the framework only in passing."""
        return True

    def ops_as_nvtx(self) -> ContextManager[Any] | None:
        """For nsys: while this context is open, the framework sends its ops and our ranges to NVTX."""
        return None

    def is_safe_here(self) -> bool:
        """Whether a profiler can start or stop at this point of the calling thread."""
        return True

    def before_dying(self) -> None:
        """A signal is ending the process, perhaps inside compiled code. Let our code run as plain Python."""

    def after_fork(self) -> None:
        """In a child that inherited a running profiler, keep that profiler from doing harm."""

    def has_gpu(self) -> bool:
        return False

    def wait_for_gpu(self) -> None:
        """Return once the GPU has done what it was given."""

    def gpu_progress(self) -> int | None:
        """A number that changes while the program gives the GPU work; None if there is none to be had."""
        return None

    def gpu_memory(self) -> int | None:
        """The bytes that the program's tensors take on its GPUs."""
        return None

    def may_be_profiled(self) -> bool:
        """Whether the program may have a profiler of its own at work, or about to start."""
        return self.listens()

    def compiles_hooks_in(self) -> bool:
        """Whether changing the hooks that find steps would make the program compile again."""
        return False

    def rank(self) -> int | None:
        rank = os.environ.get("RANK", "")
        return int(rank) if rank.isdigit() else None

    def facts(self) -> dict[str, Any]:
        """The framework's versions and settings. A value is None if it is not known."""
        return {}
