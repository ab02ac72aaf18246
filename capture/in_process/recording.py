"""One stretch of recording in one process."""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
import time

from ..folder import machine
from ..folder.files import WORK
from ..folder.status import Status
from ..frameworks.interface import End, Profiler
from ..marking import ranges
from . import exits

LONGEST = 120.0  # seconds
LONGEST_UNMEASURED = 20.0  # where we cannot see how much memory is left
GROWTH_ON_SAVING = 10  # measured with torch 2.13 and stacks
_step_numbers = itertools.count()


class Recording:
    def __init__(
        self, profiler: Profiler, status: Status, source: str, stacks: bool, draft: bool = False
    ) -> None:
        """A draft stands in for the real recording if the program ends early."""
        self.profiler, self.status, self.source, self.stacks, self.draft = (
            profiler,
            status,
            source,
            stacks,
            draft,
        )
        self.thread = threading.get_ident()
        self.must_end: str | None = None  # why, as another thread has found; empty if its time is up
        self.steps: dict[str, int] = {}
        self._open: tuple[str, int, End] | None = None
        status.update(source=source, recording=not draft, done=False)
        profiler.start(stacks, status.folder / WORK)
        self._memory = machine.memory()
        self._cpu = machine.thread_times()
        self.began, self._began_at = time.monotonic(), time.time()

    def limit_reached(self) -> str | None:
        """Events pile up in the program's memory, and saving them take many times as much again."""
        longest = LONGEST if self._memory or not self.stacks else LONGEST_UNMEASURED
        if self.source != "time" and time.monotonic() - self.began > longest:
            return f"The limit of {longest:g} s was reached"
        if self._memory is not None:
            held, available = self._memory
            if (machine.memory_held() - held) * GROWTH_ON_SAVING > available / 2:
                return "Memory was running short (--no-stacks needs less)"
        return None

    def end_step(self) -> None:
        if self._open is not None:
            name, began, end = self._open
            self.steps[name] = time.perf_counter_ns() - began
            self._open = None
            end()

    def begin_step(self) -> None:
        name = f"{ranges.STEP}#{next(_step_numbers)}"
        end = ranges.begin(name, nested=False)
        self._open = (name, time.perf_counter_ns(), end)

    def discard(self) -> None:
        self._stop()
        self.status.update(recording=False)

    def save(self, unprofiled: list[int], notes: list[dict[str, str]]) -> None:
        with exits.undisturbed():
            self._save(unprofiled, notes)

    def _save(self, unprofiled: list[int], notes: list[dict[str, str]]) -> None:
        ended_at = time.time()
        threads = machine.thread_use(self._cpu, time.monotonic() - self.began)
        self.status.update(recording=False, saving=True)
        unfinished = self._stop()
        rank = self.profiler.rank()
        name = f"trace-{self.status.id}" if rank is None else f"rank{rank}-{self.status.id}"
        written = self.profiler.export(self.status.folder / WORK / name, unfinished)
        trace = {
            "rank": rank,
            "stacks": self.stacks and self.profiler.has_frames,
            "step_source": self.source,
            "unprofiled_step_ns": unprofiled,
            "profiled_step_ns": list(self.steps.values()),
            "threads": threads,
            "machine": {**machine.process_facts(), **self.profiler.facts()},
        }
        if written is not None:
            trace["file"] = written.name
            os.replace(written, self.status.folder / written.name)
        earlier = self.status.fields.get("trace", {}).get("file")
        self.status.update(
            engine=self.profiler.name,
            trace=trace,
            trace_notes=notes + self.profiler.notes(),
            step_names=list(self.steps),
            span=[self._began_at, ended_at],
            recording=False,
            saving=False,
        )
        if earlier and earlier != trace.get("file"):
            with contextlib.suppress(OSError):
                (self.status.folder / earlier).unlink()

    def _stop(self) -> str | None:
        unfinished = None
        if self._open is not None:
            unfinished, _, end = self._open
            self._open = None
            end()
        self.profiler.stop()
        return unfinished
