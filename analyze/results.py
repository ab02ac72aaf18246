"""What an analysis returns. `whyidle report --json` is a Report, field for field.

Times are integer nanoseconds; points in time count from the trace's first event.
"""

from dataclasses import dataclass, field

# A result's tables are cut here; SQL has every row.
MAX_ROWS = 1000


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


@dataclass
class Latency:
    """From a kernel's launch to its start, over the window. The three parts add up to total_ns."""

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


@dataclass
class Finding:
    id: str
    title: str
    summary: str
    where: str
    fix: str
    saving_ns: int  # over the window; 0 for what is only worth knowing
    saving_per_step_ns: int | None
    basis: str  # what the saving assumes
    place: Place


@dataclass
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
    saving_ns: int  # against as_recorded
    title: str
    assumes: str


@dataclass
class Notice:
    code: str
    message: str


@dataclass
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
    cannot_tell: list[str]
    warnings: list[Notice]
