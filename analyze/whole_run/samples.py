"""The sampled stacks. Their functions are labelled by the same rules as those of a trace."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from whyidle.analyze.events import frames, labels
from whyidle.analyze.events.spans import Label
from whyidle.analyze.storage.database import Database


class Call(NamedTuple):
    """A function on a sampled stack, at the line that runs."""

    label: Label
    frame: frames.Frame
    line: int | None
    text: str | None
    class_name: str | None
    cell: str | None  # in a notebook
    uses: str  # the names in its code that may hand work over, such as "put send"


SampledStack = tuple[Call, ...]  # outermost first
Stacks = Counter[SampledStack]  # nanoseconds by stack


class ThreadState(NamedTuple):
    stack: SampledStack
    threads: int  # how many were in this state
    makes_steps: bool
    computes: bool
    cpu_percent: int | None
    process: int  # 0 for the one that makes the steps
    taken_at: int  # when its process took the sample, which may stand for several of the main one's


@dataclass
class Sample:
    time_ns: int
    ns: int
    step_row: int | None
    states: list[ThreadState]


@dataclass
class Samples:
    all: list[Sample]
    stacks: dict[int, SampledStack]

    @property
    def loop(self) -> SampledStack:
        """The stack of the loop, as it is at the end of a step."""
        return self.stacks.get(0, ())


class Moment(NamedTuple):
    """A sample, as the thread that makes the steps sees it."""

    ns: int
    step_row: int | None
    stack: SampledStack
    others: list[ThreadState]


def read(db: Database) -> Samples:
    functions = {number: rest for number, *rest in db.ask("whole_run/samples.functions").fetchall()}
    names = sorted({name for name, *_ in functions.values() if frames.parse(name)})
    if not names:
        return Samples([], {})
    label_of = {
        name: Label(name, "python", role)
        for name, role in zip(names, labels.roles_of(db, names), strict=True)
    }
    calls: dict[int, list[Call]] = defaultdict(list)
    for stack_id, function_id, line, text in db.ask("whole_run/samples.frames").fetchall():
        name, *more = functions[function_id]
        if frame := frames.parse(name):
            calls[stack_id].append(Call(label_of[name], frame, line, text or None, *more))
    stacks = defaultdict(tuple, {stack_id: tuple(stack) for stack_id, stack in calls.items()})
    samples = [
        Sample(time, ns, step_row, [ThreadState(stacks[stack], *rest) for stack, *rest in states])
        for time, ns, step_row, states in db.ask("whole_run/samples.samples").fetchall()
    ]
    return Samples(samples, stacks)


def is_importing(stack: SampledStack) -> bool:
    return any(call.frame.path.startswith("<frozen importlib") for call in stack)


def is_loading(stack: SampledStack) -> bool:
    return any(call.label.role == "input" for call in stack)
