"""The account of a whole run: its parts, and the steps that show the program's true pace."""

import math
from collections import Counter
from dataclasses import dataclass, field

from whyidle.analyze.whole_run.activities import OTHER, VALIDATION, WAITING, runs_model
from whyidle.analyze.whole_run.pauses import StepRow
from whyidle.analyze.whole_run.samples import Moment, Stacks

# A pause that runs the model for this share of its time launches work, and may keep the GPU busy.
MODEL_SHARE = 0.2
# A program serves if it waits for work for this share of its steps' time.
SERVING_SHARE = 0.1


@dataclass
class Facts:
    """The row of raw_run."""

    duration_ns: int
    complete: bool
    steps: int
    step_source: str | None
    profiler_ns: int
    first_step_ns: int | None
    steps_per_group: int
    gpu_step_ns: int
    loader_workers: int
    collections: int
    collections_ns: int


@dataclass(eq=False)
class Part:
    part: str  # start_up, steps, pause, profiler or shut_down
    kind: str | None = None  # of a pause
    ns: int = 0
    count: int | None = 0
    stacks: Stacks = field(default_factory=Counter)
    moments: list[Moment] = field(default_factory=list)  # of a pause
    steps: list[int] = field(default_factory=list)  # of a pause: the steps that it lies in
    profile: tuple[int, bytes] | None = None  # of a pause: the true time of a model's call in it, and a trace
    slowdown: float = 1  # how many times as long it took after the profile

    @property
    def runs_model(self) -> bool:
        in_model = sum(ns for stack, ns in self.stacks.items() if runs_model(stack))
        return self.kind == VALIDATION or (
            self.kind == OTHER and in_model > MODEL_SHARE * self.stacks.total()
        )

    def shorten(self, later_ns: int) -> int:
        """Take the slowdown out of that much of its time. Returns what was taken out."""
        lost = round(later_ns * (1 - 1 / self.slowdown))
        self.ns -= lost
        return lost

    def add(self, ns: int, stacks: Stacks, count: int = 0) -> None:
        """The stacks are scaled to that time."""
        self.ns, self.count = self.ns + ns, (self.count or 0) + count
        sampled = max(stacks.total(), 1)
        self.stacks.update({stack: each * ns // sampled for stack, each in stacks.items()})


@dataclass
class FirstPass:
    """Steps at a run's start that are far slower than all later ones. Its stacks are of a mean step."""

    steps: int
    step_ns: int
    stacks: Stacks
    steady_stacks: Stacks
    was_profiled: bool


@dataclass
class RunAccount:
    facts: Facts
    parts: list[Part] = field(default_factory=list)  # they add up to its duration
    unfinished_ns: int = 0  # GPU work of its steps that was still queued at its end
    plain_rows: list[StepRow] = field(default_factory=list)  # steady, with no pause and no profiler
    moments: list[Moment] = field(default_factory=list)  # of those steps
    rows: list[StepRow] = field(default_factory=list)  # all steps
    last_pauses: Counter[str] = field(default_factory=Counter)  # the time after those, by kind of pause
    slowdown: float = 1  # how many times as long its steps took once they had been profiled
    first_pass: FirstPass | None = None

    def time_in(self, *parts: str) -> int:
        return sum(part.ns for part in self.parts if part.part in parts)

    @property
    def serves(self) -> bool:
        """Whether a good part of each step is spent waiting for work from outside."""
        waiting = sum(part.ns for part in self.parts if part.kind == WAITING)
        return waiting > SERVING_SHARE * self.time_in("steps")

    @property
    def paused_step_ns(self) -> float:
        """Each profiled step that is this long holds a pause."""
        paused = (row for row in self.rows if row.profiled and row.pause_ns and "start_up" not in row.pauses)
        return min(((row.ns - row.pause_ns / 2) / row.steps for row in paused), default=math.inf)

    def per_step(self, ns: int) -> int:
        """The first step counts as start-up."""
        return ns // max(self.facts.steps - 1, 1)

    @property
    def mean_step_ns(self) -> int | None:
        """The loop's true time for each step, with the pauses."""
        loop_ns = self.time_in("steps", "pause") + self.unfinished_ns
        return self.per_step(loop_ns) if self.facts.steps > 1 else None

    @property
    def step_ns(self) -> int:
        """The mean step without the pauses."""
        return (self.mean_step_ns or 0) - sum(self.per_step(part.ns) for part in self.parts if part.kind)
