"""Reads a capture of format 2 into the tables of format 3.

Format 2 kept no samples, only sums of them: the run's parts, each with one stack, and the lines that ran.
Each such sum becomes one sample.
"""

import json
from typing import Annotated

import msgspec

from whyidle.analyze import frames
from whyidle.analyze.errors import TraceError
from whyidle.analyze.readers import samples_file
from whyidle.analyze.readers.samples_file import Ns, Small
from whyidle.analyze.storage.database import Database


class Place(msgspec.Struct):
    file: str
    function: str
    line: Small | None = None
    text: str | None = None
    class_name: str | None = msgspec.field(default=None, name="class")
    cell: str | int | None = None
    share: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None


class Part(msgspec.Struct):
    part: str
    ns: Ns
    kind: str | None = None
    count: Ns | None = None
    place: Place | None = None
    stack: list[str] | None = None


class Run(msgspec.Struct):
    """Format 3 has this too, without the parts."""

    duration_ns: Ns
    parts: list[Part] = []
    steps: Ns = 0
    complete: bool = True
    steps_after_profiler: Ns | None = None
    step_source: str | None = None


class Line(msgspec.Struct):
    line: Small | None = None
    text: str | None = None
    samples: Annotated[float, msgspec.Meta(ge=0, le=1e12)] = 0
    calls: str | None = None  # the Python function that the line was inside


class Function(msgspec.Struct):
    file: str
    function: str
    lines: list[Line]
    frame: str = ""
    class_name: str | None = msgspec.field(default=None, name="class")
    cell: str | int | None = None


class Modules(msgspec.Struct):
    own: list[str] = []
    installed: list[str] = []


class Entry(msgspec.Struct, kw_only=True):
    """What a trace's entry in capture.json says of the program."""

    run: Run | None = None
    lines: list[Function] | None = None
    modules: Modules | None = None


def load(db: Database, entry: Entry) -> None:
    """Of a later capture this reads the modules, which have not changed."""
    modules = entry.modules or Modules()
    db.insert("raw_modules", [(root, root in modules.own) for root in modules.own + modules.installed])
    stacks = _Stacks()
    samples: list[tuple[int, int | None, int]] = [
        (round(line.samples), None, stacks.of_line(function, line))
        for function in entry.lines or []
        for line in function.lines
    ]
    if (run := entry.run) and run.parts:
        db.insert("raw_run", [(run.duration_ns, run.complete, run.steps, run.step_source, 0, None, 1, 0, 0)])
        parts = list(enumerate(run.parts))
        db.insert(
            "raw_run_parts", [(number, each.part, each.kind, each.ns, each.count) for number, each in parts]
        )
        samples += [
            (round(part.ns * ((part.place and part.place.share) or 1)), number, stacks.of_part(part))
            for number, part in parts
        ]
    samples_file.insert_stacks(db, stacks.functions, stacks.stacks)
    db.insert(
        "raw_stack_samples",
        [(time, ns, None, part, stack, 0, 1, True, False) for time, (ns, part, stack) in enumerate(samples)],
    )


def load_from_facts(db: Database) -> None:
    """Before format 4, a --db file kept these as JSON among its facts."""
    facts = db.connection.execute(
        "DELETE FROM raw_facts WHERE key IN ('run', 'lines', 'modules') RETURNING key, value"
    ).fetchall()
    try:
        load(db, msgspec.convert({key: json.loads(value) for key, value in facts}, Entry))
    except (ValueError, TypeError) as error:
        raise TraceError(f"this database is damaged ({error})") from None


class _Stacks:
    def __init__(self) -> None:
        self.functions: list[samples_file.Function] = []
        self.stacks: list[list[tuple[int, int | None]]] = []

    def of_line(self, function: Function, line: Line) -> int:
        name = function.frame or frames.name_of(function.file, 0, function.function)
        stack = [self._frame(name, line.line, line.text, function)]
        if line.calls:
            stack.append(self._frame(frames.name_of("", 0, line.calls), None))
        self.stacks.append(stack)
        return len(self.stacks) - 1

    def of_part(self, part: Part) -> int:
        """Its usual stack, in whose names the line is the one that runs, with its place in it."""
        stack, place = [], part.place
        for frame in filter(None, map(frames.parse, part.stack or [])):
            if place and (frame.file, frame.function) == (place.file, place.function):
                stack.append(self._frame_of(place))
                place = None
            else:
                stack.append(self._frame(frames.name_of(frame.file, frame.line, frame.function), None))
        self.stacks.append([*stack, self._frame_of(place)] if place else stack)
        return len(self.stacks) - 1

    def _frame_of(self, place: Place) -> tuple[int, int | None]:
        name = frames.name_of(place.file, place.line or 0, place.function)
        return self._frame(name, place.line, place.text, place)

    def _frame(
        self, name: str, line: int | None, text: str | None = None, source: Function | Place | None = None
    ) -> tuple[int, int | None]:
        function = samples_file.Function(name, text={} if line is None else {line: text})
        if source:
            function.class_name, function.cell = source.class_name, source.cell
        self.functions.append(function)
        return len(self.functions) - 1, line
