"""One run of a trial, and how many steps it should time."""

import math
from dataclasses import dataclass, field
from typing import Any

from whyidle.analyze.results import WholeRun

FEWEST_STEPS, FEWEST_WARM_UP = 10, 4
WARM_UP_SHARE = 0.25  # of the timed steps
# Pauses count as part of the loop if they take this share of it. The timing then has whole rounds of them.
PAUSE_SHARE, FEWEST_ROUNDS = 0.05, 2


@dataclass
class Effect:
    sites: list[list[list[Any]]]  # the user's stacks at which a fix took effect
    why_no_effect: str
    objection: str
    code: str  # the edit, which may depend on the program


@dataclass
class Run:
    seconds: float  # from its start to its end
    error: str | None = None
    steps: int = 0
    ns: int = 0
    warm_up_steps: int = 0
    warm_up_ns: int = 0
    values: list[tuple[int, float]] = field(default_factory=list)
    are_losses: bool = False
    effects: list[Effect] = field(default_factory=list)  # one for each fix
    folder: str = ""
    sources: dict[str, str] = field(default_factory=dict)
    refusals: list[str] = field(default_factory=list)  # what its sandbox refused, with the way out

    @property
    def step_ns(self) -> float:
        return self.ns / self.steps

    @property
    def one_time_ns(self) -> float:
        return self.warm_up_ns - self.warm_up_steps * self.step_ns


def steps_to_time(recorded: WholeRun, step_ns: float, seconds: float) -> tuple[int, int]:
    """The steps to warm up with, and those to time. All runs get the same, and so do the same work."""
    steps = max(math.ceil(seconds * 1e9 / step_ns), FEWEST_STEPS)
    warm_up = max(math.ceil(WARM_UP_SHARE * steps), FEWEST_WARM_UP)
    loop_ns = recorded.steps * (recorded.mean_step_ns or 0)
    pauses = [part for part in recorded.parts if part.part == "pause" and part.ns >= PAUSE_SHARE * loop_ns]
    if pauses:
        period = recorded.steps / min(part.count or 1 for part in pauses)
        steps = math.ceil(period * max(math.ceil(steps / period), FEWEST_ROUNDS))
    if recorded.complete:
        warm_up = max(min(warm_up, recorded.steps // 4), 1)
        steps = max(min(steps, recorded.steps - warm_up), 1)
    return warm_up, steps
