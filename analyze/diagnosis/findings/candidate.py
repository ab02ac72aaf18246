"""What a rule returns, and how every rule words its figures."""

from dataclasses import dataclass, field
from enum import IntEnum

from whyidle.analyze.diagnosis.evidence import WORTHWHILE_SHARE, Evidence
from whyidle.analyze.diagnosis.loop import Phase
from whyidle.analyze.diagnosis.places import TimeByStack
from whyidle.analyze.diagnosis.where import Where
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.results import Example, Fix
from whyidle.analyze.results.parts import CAUSES, STEPS
from whyidle.analyze.results.wording import count, duration
from whyidle.analyze.storage.arrays import Array

# A finding says nothing new when closer ones remove this much of its time, and gain this much of its gain.
EXPLAINED_SHARE = 0.7


class Aim(IntEnum):
    """How closely a finding points at what to change. A closer one explains the time that both claim."""

    GENERAL = 0  # many small ops
    CAUSE = 1  # a kind of cost, with its place
    FUNCTION = 2  # one function of the user's
    KNOWN_FAULT = 3  # one setting or call, with its own fix


@dataclass(eq=False)
class Candidate:
    id: str
    title: str
    summary: str
    fixes: list[str]  # keys of fixes.toml
    where: TimeByStack | Where | str
    change: Edit | str | None = None  # what the fix does to the replay, or the cause that it removes
    basis: str = ""  # what the saving assumes
    part: str | None = None  # what limits the run if this comes first; by default the cause that `id` names
    because: str = ""  # ends "The GPU is idle mainly because ...", in place of that part's words
    aim: Aim = Aim.CAUSE
    # If the fix is about only a part of some causes: that part. It gets a row of its own in the breakdown.
    own_time: dict[str, int] = field(default_factory=dict)
    stacks: Array | None = None  # those of the function that the replay took away
    # Its gain is from the run's clock, and takes the workers' limit into account.
    is_of_whole_run: bool = False
    saving_ns: int = 0  # in the time of `evidence`; if the rule does not say, the replay of its change does
    taken_in_ns: int = 0  # another finding's time, which its fix wins too
    least_share: float = WORTHWHILE_SHARE  # with a smaller replayed saving, it is not worth telling
    words: dict[str, str] = field(default_factory=dict)  # for the `$name`s in its fixes
    known: list[str] = field(default_factory=list)  # the conditions of its fixes that are seen to hold
    guess: str = ""  # the end of its summary, which goes if an idiom says better
    example: Example | None = None  # if examples.py would not find one that shows it
    # The workers or the thread that it blames, and their time.
    elsewhere: tuple[str, TimeByStack] | None = None
    # `find` adds these two. A phase with no trace of its own is measured against that of the steps.
    phase: Phase = field(init=False)
    evidence: Evidence = field(init=False)
    # The ranking works these out from `where` and from `fixes`.
    located: Where = field(init=False)
    advice: list[Fix] = field(init=False)

    def __post_init__(self) -> None:
        self.part = self.part or (self.id if self.id in CAUSES else None)

    @property
    def share(self) -> float:
        """The share of the loop that its fix would save."""
        return self.evidence.of_loop(self.saving_ns)

    @property
    def pause(self) -> Phase | None:
        return None if self.phase.kind is STEPS else self.phase

    @property
    def is_traced(self) -> bool:
        """Whether it comes from a trace of its own phase."""
        return self.evidence is self.phase.evidence

    @property
    def edit(self) -> Edit | None:
        return Edit.without(self.change) if isinstance(self.change, str) else self.change


@dataclass(eq=False)
class KnownFault(Candidate):
    """A finding about one setting or call, with its own fix."""

    aim: Aim = Aim.KNOWN_FAULT


def amount(evidence: Evidence, ns: float) -> str:
    """Like "12 ms a step (40% of the time)"."""
    steps = evidence.window.steps
    each = f"{duration(ns / steps)} a {evidence.unit}" if steps else duration(ns)
    return f"{each} ({evidence.percent(ns)} of the time)"


def rate(evidence: Evidence, number: float, one: str, many: str = "") -> str:
    """Like "3 calls a step"."""
    steps = evidence.window.steps
    text = (
        f"{count(number / steps, one, many)} a {evidence.unit}"
        if steps and number >= steps
        else count(number, one, many)
    )
    return "once" + text.removeprefix("1 time") if text.split(" a ")[0] == "1 time" else text


def and_more(evidence: Evidence, ns: float, what: str) -> str:
    """A second row of the breakdown that a finding is about, if it is large enough to show."""
    return f" Another {amount(evidence, ns)} goes to {what}." if evidence.of_loop(ns) >= 0.005 else ""


def waits(evidence: Evidence, ns: float) -> str:
    subject = "The GPU waits" if evidence.has_device else "The main thread spends"
    return f"{subject} {amount(evidence, ns)}"
