"""One stretch of recording in one process, and that process's part of the capture."""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
import time
from pathlib import Path
from typing import Any

from . import exits, machine, ranges
from .files import WORK, note, write_json

LONGEST = 120.0  # seconds
LONGEST_UNMEASURED = 20.0  # where we cannot see how much memory is left
GROWTH_ON_SAVING = 10  # measured with torch 2.13 and stacks
_step_numbers = itertools.count()


class Engine:
    """A profiler inside this process. It starts and stops on the thread that it records."""

    name = ""
    has_frames = True

    def start(self, stacks: bool, work: Path) -> None:
        raise NotImplementedError

    def stop(self) -> None:
        raise NotImplementedError

    def export(self, stem: Path, unfinished_step: str | None) -> Path | None:
        """Write the trace beside `stem`. The unfinished step must not pass for a step in it."""
        raise NotImplementedError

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


class Part:
    """What one process tells the launcher, as a file that is rewritten whole."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.id = os.urandom(4).hex()  # process ids repeat across the nodes of a job
        self.fields: dict[str, Any] = {"pid": os.getpid(), "notes": []}

    def update(self, **fields: Any) -> None:
        self.fields.update(fields)
        write_json(self.folder / WORK / f"part-{self.id}.json", self.fields)

    def add_note(self, code: str, message: str) -> None:
        self.update(notes=[*self.fields["notes"], note(code, message)])


class Take:
    def __init__(self, engine: Engine, part: Part, source: str, stacks: bool, draft: bool = False) -> None:
        """A draft stands in for the real take if the program ends early."""
        self.engine, self.part, self.source, self.stacks, self.draft = engine, part, source, stacks, draft
        self.thread = threading.get_ident()
        self.must_end: str | None = None  # why, as another thread has found; empty if its time is up
        self.steps: dict[str, int] = {}
        self._open: tuple[str, int, ranges.End] | None = None
        part.update(source=source, recording=not draft, done=False)
        engine.start(stacks, part.folder / WORK)
        self._memory = machine.memory()
        self._cpu = machine.thread_times()
        self.began, self._began_at = time.monotonic(), time.time()

    def limit_reached(self) -> str | None:
        """Events pile up in the program's memory, and saving them takes many times as much again."""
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
        self.part.update(recording=False)

    def save(self, unprofiled: list[int], notes: list[dict[str, str]]) -> None:
        with exits.undisturbed():
            self._save(unprofiled, notes)

    def _save(self, unprofiled: list[int], notes: list[dict[str, str]]) -> None:
        ended_at = time.time()
        threads = machine.thread_use(self._cpu, time.monotonic() - self.began)
        self.part.update(recording=False, saving=True)
        unfinished = self._stop()
        rank = self.engine.rank()
        name = f"trace-{self.part.id}" if rank is None else f"rank{rank}-{self.part.id}"
        written = self.engine.export(self.part.folder / WORK / name, unfinished)
        trace = {
            "rank": rank,
            "stacks": self.stacks and self.engine.has_frames,
            "step_source": self.source,
            "unprofiled_step_ns": unprofiled,
            "profiled_step_ns": list(self.steps.values()),
            "threads": threads,
            "machine": {**machine.process_facts(), **self.engine.facts()},
        }
        if written is not None:
            trace["file"] = written.name
            os.replace(written, self.part.folder / written.name)
        earlier = self.part.fields.get("trace", {}).get("file")
        self.part.update(
            engine=self.engine.name,
            trace=trace,
            trace_notes=notes + self.engine.notes(),
            step_names=list(self.steps),
            span=[self._began_at, ended_at],
            recording=False,
            saving=False,
        )
        if earlier and earlier != trace.get("file"):
            with contextlib.suppress(OSError):
                (self.part.folder / earlier).unlink()

    def _stop(self) -> str | None:
        unfinished = None
        if self._open is not None:
            unfinished, _, end = self._open
            self._open = None
            end()
        self.engine.stop()
        return unfinished
