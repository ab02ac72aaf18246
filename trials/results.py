"""What `whyidle try` returns. Its JSON is a Trials, field for field."""

from dataclasses import dataclass, field

from whyidle.analyze.results import Caveat, Finding

GAIN_WORTH_KNOWING = 0.1


@dataclass
class Trial:
    """One fix. Its gains are shares of the plain step, so those of the kept fixes add up."""

    fix: str
    value: str | None
    title: str
    code: str  # to paste; it is empty if the edit only takes something out, or is the user's own
    predicted: float | None
    kept: bool = False
    outcome: str = "failed"  # faster, no_difference, slower or failed
    results: str = "unknown"  # identical, close, different or unknown
    reason: str = ""
    gain: float | None = None
    gain_low: float | None = None
    gain_high: float | None = None
    runs: int = 0  # that the gain is from, with and without the fix
    where: list[str] = field(default_factory=list)  # each `file:line`
    changes_precision: bool = False
    caution: str = ""  # what a short trial cannot show
    one_time_ns: int | None = None  # such as compiling, if that is noticeable
    payback_steps: int | None = None
    in_patch: bool = False
    diff: str = ""  # with its secrets masked
    command: str | None = None  # the new one, if the edit changes it
    per_sample: bool = (
        False  # whether its steps take another number of samples, so that the gain is per sample
    )

    @property
    def status(self) -> str:
        if self.kept:
            return "kept"
        if self.results == "different" or self.outcome == "faster":
            return "rejected"
        if self.outcome in ("failed", "slower"):
            return self.outcome
        return "unclear" if (self.gain_high or 0) > GAIN_WORTH_KNOWING else "no gain"


@dataclass
class Trials:
    schema: int
    command: str
    headline: str
    step_ns: int  # the plain program's mean step
    fixed_step_ns: int
    gain: float
    gain_low: float
    gain_high: float
    trials: list[Trial]
    findings: list[Finding]  # of the last diagnosis, with those of their fixes that are still worth making
    warnings: list[Caveat]
    on_gpu: bool
    complete: bool  # False after Ctrl-C
    fixed_command: str | None = None  # if the kept edits change the command
