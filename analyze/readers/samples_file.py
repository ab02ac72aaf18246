"""The file in which a capture keeps its steps' lengths and its sampled stacks."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec

from whyidle.analyze.readers.source import Source
from whyidle.analyze.storage import limits
from whyidle.analyze.storage.database import Database
from whyidle.analyze.storage.errors import TraceError
from whyidle.analyze.whole_run import pauses

# Several times what the recorder ever writes.
MAX_BYTES = 64 * limits.MB
MAX_PROCESSES, IDS_PER_PROCESS = 1000, 1_000_000
# Where samples stand in for a trace: the first steps that are left out, and those that no pause cuts short.
WARM_UP_STEPS, FEWEST_STEPS = 2, 3

Ns = Annotated[int, msgspec.Meta(ge=0, le=10**17)]
Count = Annotated[int, msgspec.Meta(ge=1, le=10**15)]
Small = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
Id = Annotated[int, msgspec.Meta(ge=0, lt=IDS_PER_PROCESS)]  # of a stack or a function
Rows = list[tuple[object, ...]]
Thread = int
# Its stack, itself, how many are alike, whether it computes, and its use of a core.
ThreadState = tuple[Id, Thread, Small, bool, Small | None]
Clock = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class Function(msgspec.Struct):
    name: str
    class_name: str | None = msgspec.field(default=None, name="class")
    cell: str | int | None = None
    text: dict[Small, str | None] = {}
    uses: str = ""


class Part(msgspec.Struct):
    part: str
    ns: Ns
    kind: str | None = None
    count: Ns | None = None


class SamplesFile(msgspec.Struct):
    functions: list[Function]
    stacks: list[list[tuple[Id, Small | None]]]  # the first is the loop's
    samples: list[tuple[Ns, Ns, Small | None, list[ThreadState], Clock]]
    duration_ns: Ns = 0
    complete: bool = True
    steps: Ns = 0
    step_source: str | None = None
    profiler_ns: Ns = 0
    first_step_ns: Ns | None = None
    steps_per_group: Count = 1
    step_rows: list[tuple[Count, Count, Ns, bool]] = []
    gpu_step_ns: Ns = 0
    loader_workers: Small = 0
    step_thread: Thread | None = None
    collections: tuple[Ns, Ns] = (0, 0)
    readings: list[tuple[Ns, Ns, Clock | None, Clock | None, Clock | None, Clock | None]] = []
    phases: list[tuple[str, Small, Ns]] = []
    pid: int | None = None
    ancestors: list[int] = []  # these two only of a helper
    cores: list[Small] = []
    parts: list[Part] = []  # only from a capture of format 2


def load(db: Database, path: Path, is_whole_run: bool) -> int | None:
    """Returns the id of the process."""
    with _warning_of_faults(db, path, "neither the pauses between steps nor the lines that ran"):
        [found] = _read(path)
        insert(db, found, is_whole_run)
        for name, stack, true_step_ns in found.phases:
            with _warning_of_faults(db, file := path.with_name(Path(name).name), "less of one phase"):
                limits.TRACE_SIZE.check(file.stat().st_size, "its size")
                row = [stack, true_step_ns, file.read_bytes()]
                db.connection.execute("INSERT INTO raw_phases VALUES (?, ?, ?)", row)
        return found.pid
    return None


def load_helpers(db: Database, path: Path, of_pid: int | None) -> None:
    """Load the samples of one process's helpers. With several ranks, each rank has its own helpers."""
    with _warning_of_faults(db, path, "nothing of the program's other processes"):
        helpers = [each for each in _read(path) if of_pid is None or of_pid in each.ancestors]
        numbered = dict(enumerate(helpers, 1))
        db.insert("raw_helper_cores", [(at, core) for at, each in numbered.items() for core in each.cores])
        _insert_samples(db, numbered)


@contextlib.contextmanager
def _warning_of_faults(db: Database, path: Path, lacks: str) -> Iterator[None]:
    """The trace is still worth reading without these files."""
    try:
        yield
    except (OSError, TraceError, ValueError, RecursionError) as error:
        cause = "missing" if isinstance(error, FileNotFoundError) else f"damaged ({error})"
        message = f"The capture's file {path.name} is {cause}, so this report knows {lacks}."
        db.warn("samples_missing", f"{message} Copy the whole folder again.")


def insert(db: Database, found: SamplesFile, is_whole_run: bool) -> None:
    if is_whole_run:
        run = (found.duration_ns, found.complete, found.steps, found.step_source, found.profiler_ns)
        pace = (found.first_step_ns, found.steps_per_group, found.gpu_step_ns, found.loader_workers)
        db.insert("raw_run", [run + pace + found.collections])
        db.insert("raw_step_rows", [(number, *row) for number, row in enumerate(found.step_rows)])
        db.insert("raw_run_parts", [(at, *msgspec.structs.astuple(p)) for at, p in enumerate(found.parts)])
    db.insert("raw_readings", found.readings)
    _insert_samples(db, {0: found})


def _insert_samples(db: Database, by_process: dict[int, SamplesFile]) -> None:
    samples: Rows = []
    functions: Rows = []
    lines: Rows = []
    frames: Rows = []
    for process, found in by_process.items():
        first = process * IDS_PER_PROCESS
        for time, ns, row, states, clock in found.samples:
            for stack, thread, count, *doing in states:
                makes_steps = process == 0 and thread == found.step_thread
                samples.append(
                    (time, ns, row, first + stack, thread, count, makes_steps, *doing, process, clock)
                )
        for number, each in enumerate(found.functions, first):
            functions.append((number, each.name, each.class_name, each.cell, each.uses))
            lines += [(number, *line) for line in each.text.items()]
        for number, calls in enumerate(found.stacks, first):
            frames += [(number, depth, first + called, line) for depth, (called, line) in enumerate(calls)]
    db.insert("raw_stack_samples", samples)
    db.insert("raw_functions", functions)
    db.insert("raw_source_lines", lines)
    db.insert("raw_stack_frames", frames)


def stand_in_for_trace(db: Database) -> None:
    """Use the steps before the first pause. A very long run has none to use, since its steps are grouped."""
    rows = [
        row for row in db.rows(pauses.StepRow, "whole_run/samples.step_rows") if row.group == row.first_step
    ]
    pauses.find(rows, 0, 0, {})
    end = next((row.step_row for row in rows[FEWEST_STEPS:] if row.pause_ns), len(rows))
    db.ask("readers/sampled.spans", first=WARM_UP_STEPS * (end >= 3 * WARM_UP_STEPS), last=end - 1)
    db.facts({"format": "samples"})


def _read(path: Path) -> list[SamplesFile]:
    """Each line is one process."""
    lines = next(Source(path).blocks(MAX_BYTES), b"").splitlines()[:MAX_PROCESSES] or [b""]
    files = [msgspec.convert(json.loads(line), SamplesFile, str_keys=True) for line in lines]
    for found in files:
        timed = (found.first_step_ns or 0) + sum(ns for _, _, ns, _ in found.step_rows)
        if timed + found.profiler_ns + found.collections[1] > found.duration_ns:
            raise ValueError("its steps take longer than its run")
    return files
