"""What a comparison returns. `whyidle compare --json` is a Comparison, field for field.

Figures are per step when the unit is "step", and per window when it is "trace".
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from whyidle.analyze.results import Caveat, Finding, Verdict, Window
from whyidle.analyze.results.parts import BUSY

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass
class Side:
    trace: str
    format: str
    simulated: bool
    device: str | None  # the busiest; None with no GPU activity
    busy_ns: int  # its share of a_ns or b_ns
    window: Window
    verdict: Verdict
    steps_ns: list[int]
    name: str = ""  # the part of its path that the other side's lacks
    first_finding: Finding | None = None


@dataclass
class Part:
    """A cause of idle time, or compute, copy or collective time."""

    part: str
    a_ns: int
    b_ns: int
    where: str  # host, gpu, ranks, profiler, pauses or unknown
    within_noise: bool | None  # None with too few steps to tell


@dataclass
class Change:
    """One name on both sides, as a mean over steps. The last two times add up to b_ns - a_ns."""

    name: str
    only: str | None  # "a" or "b", if the other side lacks it
    a_calls: float
    b_calls: float
    a_ns: int
    b_ns: int
    more_calls_ns: int
    slower_calls_ns: int


@dataclass
class KernelChange(Change):
    """Device work, named by the op that launched it where both sides have that op."""

    a_kernels: list[str]
    b_kernels: list[str]


@dataclass
class Setting:
    """A fact that differs. None where a side does not record it."""

    key: str
    a: str | None
    b: str | None


@dataclass
class TrueTimes:
    """The mean time of a step with no profiler, pauses included."""

    a_ns: int
    b_ns: int
    within_noise: bool
    rough: bool  # a side's steps were timed after a profiler had run, and so are perhaps too long


@dataclass
class PerSample:
    """The judged times, divided by the samples in a step."""

    a_ns: int
    b_ns: int
    a_samples: int
    b_samples: int
    within_noise: bool


@dataclass
class Judged:
    """The two times that the headline, the gate, the summary and the page all use."""

    basis: str = "window"  # or unprofiled, mean or median: which step stands for each side
    a_ns: int = 0
    b_ns: int = 0
    noise_ns: int | None = None
    within_noise: bool | None = None
    parts: list[Part] = field(default_factory=list)  # by the ids of COMPARED_PARTS, largest change first

    @property
    def fits_names(self) -> bool:
        """Whether the tables of ops, functions and kernels measure this same step."""
        return self.basis in ("mean", "window")

    @property
    def gpu_work_changed(self) -> bool:
        """Whether the time that the GPU is busy changed mostly in parts that are not within noise."""
        busy = [part for part in self.parts if part.part in BUSY]
        clear = sum(abs(part.b_ns - part.a_ns) for part in busy if not part.within_noise)
        return 2 * clear > sum(abs(part.b_ns - part.a_ns) for part in busy)


@dataclass(repr=False)
class Comparison:
    schema: int
    unit: str
    a_ns: int
    b_ns: int
    headline: str
    comparable: bool  # False if the two units may be different amounts of work
    noise_ns: int | None  # a difference up to this may be chance; None with too few steps to tell
    within_noise: bool | None
    host_factor: float | None  # B's time per host op over A's, if nearly all ops share one factor
    notes: list[Caveat]  # these two, and `doubt`, are filled from `caveats`
    warnings: list[Caveat]
    parts: list[Part]  # of the median steps, largest change first
    environment: list[Setting]  # most relevant first
    a: Side
    b: Side
    ops: list[Change]  # self host time, largest change first; empty unless both sides record them
    modules: list[Change]
    functions: list[Change]
    ranges: list[Change]
    api_calls: list[Change]
    kernels: list[KernelChange]  # device time
    unprofiled: TrueTimes | None = None  # if both are known; the headline is then about these
    judged: Judged = field(default_factory=Judged)
    doubt: str | None = None  # why the two are not comparable, as the end of a sentence
    caveats: list[Caveat] = field(default_factory=list)
    per_sample: PerSample | None = None  # if the batch sizes differ; the headline and the gate then use it

    # As for a Report, `reports` is imported late.

    def to_html(self) -> str:
        """The page that `whyidle compare` writes."""
        from whyidle.reports import compare_html

        return compare_html.render(self)

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draws the parts of each side's step."""
        from whyidle.reports import figures

        return figures.of_comparison(self, ax)

    def __repr__(self) -> str:
        from whyidle.reports import compare_summary

        return compare_summary.text(self)

    def _repr_html_(self) -> str:
        from whyidle.reports import notebook

        return notebook.framed(self.to_html())
