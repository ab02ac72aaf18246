"""What an analysis returns. `whyidle report --json` is a Report, field for field.

Times are integer nanoseconds; points in time count from the trace's first event.
"""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from whyidle.analyze.results.origins import Origins
from whyidle.analyze.results.parts import PAUSE_KINDS, SLOW_STEPS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from whyidle.analyze.details.pictures import Pictures

# A result's tables are cut here; SQL has every row.
MAX_ROWS = 1000
# The tables of calls, each with the kind of call that it lists.
CALL_TABLES = {
    "ops": "op",
    "ranges": "range",
    "modules": "module",
    "functions": "function",
    "api_calls": "api",
}


@dataclass
class Window:
    """The stretch of the trace that the diagnosis is about."""

    start_ns: int
    duration_ns: int
    steps: int | None
    step_ns: int | None  # the median step
    host_step_ns: int | None  # the same by the host's clock, which does not wait for the device
    source: str  # marks, range, repetition, whole or chosen
    description: str
    set_aside_ns: int  # start-up before the window


@dataclass
class Step:
    """One step on the busiest device. Its parts add up to its duration."""

    step: int
    start_ns: int
    duration_ns: int
    busy_ns: int
    idle_ns: int
    parts: dict[str, int]  # compute, copy, collective, and the causes
    outlier: bool


@dataclass
class Extent:
    """Raw figures from a device's first activity to its last."""

    kernels: int
    memcpys: int
    memsets: int
    kernel_ns: int
    span_ns: int
    busy_ns: int
    idle_ns: int
    gaps: int
    longest_gap_ns: int
    host_late_ns: int
    launch_ns: int
    queued_ns: int
    unlinked_ns: int
    linked_kernels: int
    early_kernels: int
    latency_p50_ns: int | None
    latency_max_ns: int | None


@dataclass
class Device:
    device: int
    name: str
    busy_ns: int
    idle_ns: int
    compute_ns: int
    copy_ns: int  # copying with no kernel running
    collective_ns: int  # in a collective with nothing else running
    causes: dict[str, int]
    extent: Extent


@dataclass
class UnusedDevice:
    device: int
    name: str


@dataclass
class Host:
    """The main thread's time by cause. Empty unless the trace has no device activity."""

    causes: dict[str, int]


@dataclass
class Op:
    """An op, range, module, Python function or API call in the window. Host times leave out blocked time."""

    name: str
    calls: int
    host_ns: int
    self_host_ns: int
    blocked_ns: int
    device_ns: int
    idle_ns: int
    cpu_ns: int = 0  # these two are the host times without sleeping, or waiting for another thread
    self_cpu_ns: int = 0
    caller: str | None = None  # where most of its time is called from
    callers: int = 0  # how many such places there are


@dataclass
class Kernel:
    """Kernels, copies, memsets or graph executions of one name in the window."""

    name: str
    short_name: str
    kind: str
    calls: int
    device_ns: int
    bytes: int | None
    latency_p50_ns: int | None
    latency_max_ns: int | None
    op: str | None  # the op that launched most of them
    category: str | None = None  # a key of GpuWork.classes
    source: str | None = None  # the module's type, or your function, that launched most of their time


@dataclass
class Latency:
    """The time from kernels' launches to their starts, over the window. The parts add up to total_ns."""

    kernels: int
    p50_ns: int
    p90_ns: int
    p99_ns: int
    max_ns: int
    total_ns: int
    in_call_ns: int
    behind_work_ns: int
    on_idle_device_ns: int
    queue_p50_ns: int | None  # NVIDIA's queue time: from the call's end, where that is not negative
    queue_depth_p50: int
    queue_depth_max: int


@dataclass
class Place:
    """Where in the program. Each part is None if the trace does not record it."""

    code: str | None = None  # the user's own `file(line): function`
    module: str | None = None
    range: str | None = None
    op: str | None = None
    innermost: str | None = None
    stack: list[str] = field(default_factory=list)  # outermost first
    file: str | None = None  # these three are `code` in parts
    line: int | None = None  # the line that runs if the trace has it, else where the function begins
    function: str | None = None
    class_name: str | None = None  # these three come from a capture's samples
    text: str | None = None  # of the line
    cell: str | None = None  # in a notebook


@dataclass
class Stretch:
    start_ns: int
    duration_ns: int


@dataclass
class Example(Stretch):
    """A stretch of the trace in which a finding can be seen."""

    caption: str = ""


@dataclass(frozen=True)
class Fix:
    """One change to the program."""

    id: str
    action: str  # a sentence with no full stop, which the code completes
    code: str | None = None  # to paste
    requires: str = ""  # what must hold for it to be safe, and how the results change if they do
    changes_results: bool = False
    can_be_tried: bool = False  # by `whyidle try`
    # `whyidle report` fills these in from a capture, the last two if the program's files are at hand.
    place: Place | None = None  # the line to edit
    diff: str | None = None
    command: str | None = None  # what to add to the command


@dataclass
class Program:
    """What an edit must know of the program, beyond the report."""

    audiences: list[str] = field(default_factory=list)  # as fixes.toml names them
    words: dict[str, str] = field(default_factory=dict)  # that the findings have filled in
    origins: Origins = field(default_factory=Origins)


@dataclass(frozen=True)
class Caveat:
    """Something to bear in mind about an answer."""

    # warning: the input is flawed. note: it helps to read the answer. cannot_tell: the trace does not show
    # it. gain: it qualifies a finding's gain. doubt: two runs cannot be compared.
    kind: str
    code: str
    message: str


Pairs = Iterator[tuple[str, str]]  # each a code and a message
# With a warning of these codes, a trace's time is not what its program took.
DAMAGE = {
    "truncated": "has lost events (its trace is cut short)",
    "device_events_missing": "has lost events (kernels are missing from its trace)",
}


def caveats_of(kind: str, *groups: Iterable[tuple[str, str]]) -> list[Caveat]:
    return [Caveat(kind, code, message) for group in groups for code, message in group]


def messages(caveats: Iterable[Caveat], kind: str) -> list[str]:
    return [caveat.message for caveat in caveats if caveat.kind == kind]


def of_kind(caveats: Iterable[Caveat], kind: str) -> list[Caveat]:
    return [caveat for caveat in caveats if caveat.kind == kind]


@dataclass
class Finding:
    id: str
    title: str
    summary: str
    where: str
    fix: str  # `fixes` in words
    saving_ns: int  # over the window; 0 for what is only worth knowing
    saving_per_step_ns: int | None
    basis: str  # what the saving assumes, and then its caveats
    place: Place
    share: float = 0.0  # of the time, which the fix would save
    example: Example | None = None
    fixes: list[Fix] = field(default_factory=list)  # any one of them will do; the best is first
    caveats: list[Caveat] = field(default_factory=list)


@dataclass
class TimeRow:
    """A row of the breakdown. The rows add up to the window, with its share of the run's pauses."""

    title: str
    meaning: str
    part: str  # the cause, or the kind of GPU work, that it counts as
    # busy or idle; unseen if the GPU's records are missing; unprofiled for a pause that may use the GPU;
    # cpu if the trace has no GPU activity.
    state: str
    ns: int
    share: float = 0.0
    finding: int | None = None  # the position of the finding whose own time this is
    phase: str = "steps"  # or slow_steps, or a kind of pause: the part of the loop that it lies in

    @property
    def shown_as(self) -> str:
        """The part whose colour it has. A whole pause has that of its kind, as in the chart of the run."""
        is_whole_phase = any(self.meaning == kind.meaning for kind in (*PAUSE_KINDS, SLOW_STEPS))
        return self.phase if is_whole_phase else self.part


@dataclass(frozen=True)
class Verdict:
    label: str
    headline: str
    device: int | None  # the busiest, of which the verdict speaks
    will_not_help: list[str]
    notes: list[str]


@dataclass
class WhatIf:
    scenario: str
    duration_ns: int
    step_ns: int | None
    saving_ns: int  # against the unprofiled program if that is known, else against as_recorded
    title: str
    assumes: str
    share: float = 0.0


@dataclass
class Unprofiled:
    """A mean step of the program with no profiler. With no GPU, the causes are the main thread's."""

    step_ns: int
    busy_ns: int
    idle_ns: int
    compute_ns: int
    copy_ns: int
    collective_ns: int
    causes: dict[str, int]
    source: str  # of the true step time: given or capture
    rough: bool  # timed after a profiler had run, and so perhaps too long


@dataclass
class Arithmetic:
    """The matrix products or convolutions of one shape in the window."""

    op: str
    shapes: str
    precision: str  # float64, float32, tf32, float16 or bfloat16
    calls: int
    device_ns: int
    tflops: float  # achieved, in TFLOP/s
    peak_tflops: float | None  # the datasheet's, for that precision


@dataclass
class GpuWork:
    """What the busiest device was busy with in the window."""

    classes: dict[str, int]  # they add up to its busy time
    phases: dict[str, int]  # they add up to its compute time; empty if the trace does not tell them apart
    arithmetic: list[Arithmetic]  # empty unless shapes were recorded
    tflops: float | None  # over the whole step; None unless nearly all products are counted
    peak_tflops: float | None  # for the precision that takes most of the time
    why_no_speed: str | None = None


@dataclass
class Collective:
    """The collectives of one kind on the busiest device, in the window."""

    kind: str
    calls: int
    device_ns: int
    hidden_ns: int  # while the device also computed
    bytes: int | None
    bytes_per_second: int | None  # a collective's time includes its wait for the last rank
    group_size: int | None


@dataclass
class RankTimes:
    """Times are of one step; with no steps, of the window."""

    rank: int
    trace: str
    verdict: str
    step_ns: int
    collective_ns: int
    waited_for: bool
    function: str | None  # where a late rank spends its extra time


@dataclass
class Job:
    headline: str
    world_size: int | None
    late_ranks: list[int]
    delay_ns: int  # how long the others wait for those, in each step
    ranks: list[RankTimes]


@dataclass
class RunPart:
    part: str  # start_up, steps, pause, profiler or shut_down
    ns: int
    place: Place | None
    kind: str | None  # of a pause: validation, checkpoint, waiting, collection or other
    count: int | None  # of steps or pauses


@dataclass
class Period:
    """A fifth of a run's steps. What the capture could not measure is None."""

    first_step: int
    last_step: int
    step_ns: int | None  # the mean, without pauses
    memory_bytes: int | None  # of the process that makes the steps
    gpu_memory_bytes: int | None  # that its tensors take
    free_cores: float | None  # of those that it may use


@dataclass
class Throughput:
    samples_per_step: int
    samples_per_second: float  # with no profiler if the true step is known, and with the run's pauses
    source: str  # of the number of samples: given, loader or shapes


@dataclass
class WholeRun:
    """The program from its start to its end, as its capture timed it. The parts add up to the duration."""

    duration_ns: int
    steps: int
    mean_step_ns: int | None  # with the pauses, and without what a profiler added
    complete: bool  # False if the program was still running, or was killed
    parts: list[RunPart]
    over_time: list[Period] = field(default_factory=list)


@dataclass
class Made:
    """When a capture was made, and of what."""

    time: str  # in ISO 8601
    command: str | None = None  # with its secrets masked
    git_commit: str | None = None  # of the working folder
    git_changed: bool | None = None  # whether a tracked file differed from that
    in_notebook: bool = False


@dataclass(repr=False)
class Report:
    schema: int
    trace: str
    format: str
    simulated: bool
    rank: int | None
    world_size: int | None
    window: Window
    verdict: Verdict
    findings: list[Finding]
    what_if: list[WhatIf]
    devices: list[Device]
    unused_devices: list[UnusedDevice]
    host: Host
    steps: list[Step]
    latency: Latency | None
    ops: list[Op]
    ranges: list[Op]
    modules: list[Op]
    functions: list[Op]
    api_calls: list[Op]
    kernels: list[Kernel]
    machine: dict[str, str]
    profiler: dict[str, str]
    cannot_tell: list[str]  # these two, and the verdict's notes, are filled from `caveats`
    warnings: list[Caveat]
    framework: str | None = None  # torch, tensorflow or jax
    unprofiled: Unprofiled | None = None
    gpu_work: GpuWork | None = None
    collectives: list[Collective] = field(default_factory=list)
    job: Job | None = None  # for a folder of ranks; all else is then about the first of them
    run: WholeRun | None = None  # only a capture knows it
    replay_matches: bool = True  # if not, the trace has waits that `what_if` leaves out
    breakdown: list[TimeRow] = field(default_factory=list)  # where the time goes, as the verdict sees it
    caveats: list[Caveat] = field(default_factory=list)
    throughput: Throughput | None = None
    true_step_ns: int | None = None  # the loop's mean step with no profiler, pauses included
    made: Made | None = None

    def __post_init__(self) -> None:
        self._origin: dict[str, Any] = {}  # the arguments with which `Trace` made it
        self._pictures: Pictures | None = None
        self._program = Program()

    def to_dict(self) -> dict[str, Any]:
        """What `whyidle report --json` prints."""
        return asdict(self)

    # These are the only ways from the analysis to `reports`, which imports this module and so is imported
    # late.

    def to_html(self) -> str:
        """The page that `whyidle report` writes. A Report has no timeline, so the trace is read again."""
        from whyidle.reports import notebook

        return notebook.page(self)

    def plot(self, what: str = "step", ax: "Axes | None" = None) -> "Figure":
        """`what` is step, run, gaps, latency or ops. With no `ax`, it makes a new figure."""
        from whyidle.reports import figures

        return figures.of_report(self, what, ax)

    def __repr__(self) -> str:
        from whyidle.reports import report_summary

        return report_summary.text(self)

    def _repr_html_(self) -> str:
        from whyidle.reports import notebook

        return notebook.cell(self)
