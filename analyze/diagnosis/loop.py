"""The loop is a list of phases: the steps, and what comes between them. Every share is a share of it."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from whyidle.analyze.diagnosis.balance import Balance, weigh
from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.places import TimeByStack
from whyidle.analyze.jobs.late import Job
from whyidle.analyze.results import Caveat
from whyidle.analyze.results.parts import OTHER_PAUSES, SLOW_BATCHES, PhaseKind, kind_of_pause
from whyidle.analyze.whole_run.run import Part


@dataclass(frozen=True, eq=False)
class Phase:
    kind: PhaseKind
    ns: int  # its true time, for as many steps as the window has
    sampled: Part  # its time by the run's clock, and its samples
    evidence: Evidence | None = None  # from its trace
    fault: str = ""  # why its trace could not be read

    @cached_property
    def time(self) -> TimeByStack:
        return TimeByStack.of_samples(self.sampled.stacks)

    @cached_property
    def balance(self) -> Balance:
        return weigh(self.evidence) if self.evidence else Balance()

    @property
    def may_use_gpu(self) -> bool:
        """Whether the GPU may be busy in what no trace covers of it."""
        return self.kind.where == "unknown" or (self.sampled.runs_model and self.kind is not SLOW_BATCHES)


@dataclass(frozen=True)
class Loop:
    steps: Evidence
    phases: list[Phase]  # the steps are the first; a bare trace has no other
    # These two come from the other files beside the trace.
    job: Job | None = None
    warnings: list[Caveat] = field(default_factory=list)

    @property
    def ns(self) -> int:
        return self.steps.loop_ns

    @property
    def pauses(self) -> list[Phase]:
        return self.phases[1:]

    @property
    def balance(self) -> Balance:
        """The balance of the steps, without the other phases."""
        return self.phases[0].balance

    @property
    def true_step_ns(self) -> int | None:
        steps = self.steps.window.steps
        by_kind: Counter[str] = Counter()
        for phase in self.phases:
            by_kind[phase.kind.id] += phase.ns
        return sum(ns // steps for ns in by_kind.values()) if self.steps.unprofiled and steps else None

    @property
    def has_late_ranks(self) -> bool:
        return bool(self.job and self.job.causes)


def kind_of(pause: Part) -> PhaseKind:
    kind = kind_of_pause(pause.kind)
    loads = TimeByStack.of_samples(pause.stacks).mostly(lambda label: label.role == "input")
    return SLOW_BATCHES if kind is OTHER_PAUSES and loads else kind
