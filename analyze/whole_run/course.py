"""The run from its start to its end, in slices of equal length, for a chart."""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from whyidle.analyze.whole_run.run import RunAccount
from whyidle.analyze.whole_run.trend import Reading

SLICES = 300


@dataclass
class Slice:
    steps: float = 0  # those with no pause and no profiler
    steps_ns: float = 0
    is_profiled: bool = False
    pauses: Counter[str] = field(default_factory=Counter)  # by kind; start_up and shut_down too
    memory_bytes: int = 0
    gpu_memory_bytes: int = 0


@dataclass
class Course:
    """A run over time, without the stretches in which the program stood still for the profiler."""

    slice_ns: int
    slices: list[Slice]


def follow(run: RunAccount, readings: list[Reading]) -> Course | None:
    """None for a capture that kept no step times."""
    if not run.rows:
        return None
    now = run.facts.first_step_ns or 0
    program_ns = run.facts.duration_ns - run.facts.profiler_ns - run.facts.collections_ns
    length = max(program_ns, now + sum(row.ns for row in run.rows), 1)
    width = -(-length // SLICES)
    slices = [Slice() for _ in range(0, length, width)]

    def spread(start: int, ns: int) -> Iterator[tuple[Slice, int]]:
        """Each slice that a stretch touches, with the stretch's time in it."""
        first, last = max(start // width, 0), min((start + ns - 1) // width, len(slices) - 1)
        for number in range(first, last + 1) if ns > 0 else ():
            yield slices[number], min(start + ns, (number + 1) * width) - max(start, number * width)

    def add_pause(kind: str, start: int, ns: int) -> None:
        for each, inside in spread(start, ns):
            each.pauses[kind] += inside

    add_pause("start_up", 0, now)
    # Within a group of steps their order is not known. Its pauses go first, as each ends with a step.
    for _, grouped in itertools.groupby(run.rows, lambda row: row.group):
        rows = list(grouped)
        for kind, ns in sum((row.pauses for row in rows), Counter[str]()).items():
            add_pause(kind, now, ns)
            now += ns
        plain = [row for row in rows if not (row.profiled or row.pause_ns)]
        working_ns = sum(row.ns - row.pause_ns for row in rows)
        for each, inside in spread(now, working_ns):
            each.is_profiled |= any(row.profiled for row in rows)
            each.steps += sum(row.steps for row in plain) * inside / working_ns
            each.steps_ns += sum(row.ns for row in plain) * inside / working_ns
        now += working_ns
    for kind, ns in run.last_pauses.items():
        add_pause(kind, now, ns)
        now += ns
    if run.facts.complete:
        add_pause("shut_down", now, length - now)

    # A reading holds until the next.
    for reading, end in zip(readings, [*(each.time_ns for each in readings[1:]), length], strict=False):
        for each, _ in spread(reading.time_ns, max(end - reading.time_ns, 1)):
            each.memory_bytes = max(each.memory_bytes, reading.memory_bytes or 0)
            each.gpu_memory_bytes = max(each.gpu_memory_bytes, reading.gpu_memory_bytes or 0)
    return Course(width, slices)
