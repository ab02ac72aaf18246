"""What `whyidle try` returns. Its JSON is a Trials, field for field."""

from dataclasses import dataclass, field

from whyidle.analyze.results import Caveat, Finding


@dataclass
class Trial:
    """One fix. Its gains are shares of the plain step, so those of the kept fixes add up."""

    fix: str
    value: str | None
    title: str
    code: str  # the edit that it stands for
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
    findings: list[Finding]  # of the last diagnosis, which need a change that cannot be put in from outside
    warnings: list[Caveat]
    on_gpu: bool
    complete: bool  # False after Ctrl-C
