"""The file in which a capture keeps its steps' lengths and its sampled stacks."""

import json
from pathlib import Path
from typing import Annotated

import msgspec

from whyidle.analyze.errors import TraceError
from whyidle.analyze.readers.source import Source
from whyidle.analyze.storage import limits
from whyidle.analyze.storage.database import Database
from whyidle.analyze.whole_run import pace

# Several times what the recorder ever writes.
MAX_BYTES = 64 * limits.MB
# Where samples stand in for a trace: the first steps that are left out, and those that no pause cuts short.
WARM_UP_STEPS, FEWEST_STEPS = 2, 3

Ns = Annotated[int, msgspec.Meta(ge=0, le=10**17)]
Count = Annotated[int, msgspec.Meta(ge=1, le=10**15)]
Small = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
Thread = int
ThreadState = tuple[Small, Thread, Small, bool]  # its stack, itself, how many are alike, whether it computes


class Function(msgspec.Struct):
    name: str
    class_name: str | None = msgspec.field(default=None, name="class")
    cell: str | int | None = None
    text: dict[Small, str | None] = {}


class Part(msgspec.Struct):
    part: str
    ns: Ns
    kind: str | None = None
    count: Ns | None = None


class SamplesFile(msgspec.Struct):
    functions: list[Function]
    stacks: list[list[tuple[Small, Small | None]]]  # the first is the loop's
    samples: list[tuple[Ns, Ns, Small | None, list[ThreadState]]]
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
    parts: list[Part] = []  # only from a capture of format 2


def load(db: Database, path: Path, is_whole_run: bool) -> None:
    """The trace is still worth reading without this file, so a fault in it is only a warning."""
    try:
        found = _read(path)
    except (OSError, TraceError, ValueError, RecursionError) as error:
        cause = "missing" if isinstance(error, FileNotFoundError) else f"damaged ({error})"
        message = (
            f"The capture's file {path.name} is {cause}, so this report knows neither the pauses between "
            "steps nor the lines that ran. Copy the whole folder again."
        )
        db.warn("samples_missing", message)
        return
    insert(db, found, is_whole_run)


def insert(db: Database, found: SamplesFile, is_whole_run: bool) -> None:
    if is_whole_run:
        run = (found.duration_ns, found.complete, found.steps, found.step_source, found.profiler_ns)
        pace = (found.first_step_ns, found.steps_per_group, found.gpu_step_ns, found.loader_workers)
        db.insert("raw_run", [run + pace])
        db.insert("raw_step_rows", [(number, *row) for number, row in enumerate(found.step_rows)])
        db.insert("raw_run_parts", [(at, *msgspec.structs.astuple(p)) for at, p in enumerate(found.parts)])
    db.insert(
        "raw_stack_samples",
        [
            (time, ns, step_row, stack, thread, threads, thread == found.step_thread, computes)
            for time, ns, step_row, states in found.samples
            for stack, thread, threads, computes in states
        ],
    )
    numbered, stacks = list(enumerate(found.functions)), found.stacks
    db.insert("raw_functions", [(number, each.name, each.class_name, each.cell) for number, each in numbered])
    db.insert(
        "raw_source_lines", [(number, *line) for number, each in numbered for line in each.text.items()]
    )
    db.insert(
        "raw_stack_frames",
        [(number, depth, *frame) for number, stack in enumerate(stacks) for depth, frame in enumerate(stack)],
    )


def stand_in_for_trace(db: Database) -> None:
    """Use the steps before the first pause. A very long run has none to use, since its steps are grouped."""
    rows = [
        row for row in db.rows(pace.StepRow, "whole_run/samples.step_rows") if row.group == row.first_step
    ]
    pace.find_pauses(rows, 0, 0)
    end = next((row.step_row for row in rows[FEWEST_STEPS:] if row.pause_ns), len(rows))
    db.ask("readers/sampled.spans", first=WARM_UP_STEPS * (end >= 3 * WARM_UP_STEPS), last=end - 1)
    db.fact("format", "samples")


def _read(path: Path) -> SamplesFile:
    content = next(Source(path).blocks(MAX_BYTES), b"")
    found = msgspec.convert(json.loads(content), SamplesFile, str_keys=True)
    timed = (found.first_step_ns or 0) + sum(ns for _, _, ns, _ in found.step_rows)
    if timed + found.profiler_ns > found.duration_ns:
        raise ValueError("its steps take longer than its run")
    return found
