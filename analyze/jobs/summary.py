"""One trace in a line, as `whyidle batch` lists it."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from whyidle.analyze.jobs.side_by_side import DrawnStep, last_steps
from whyidle.analyze.results import Report, selection
from whyidle.analyze.results.tables import Rows
from whyidle.analyze.results.wording import text_of
from whyidle.analyze.storage.database import Database


@dataclass
class Row:
    """The columns of summary.csv and summary.parquet. Figures are of the busiest device, over the window."""

    path: str
    status: str  # ok or failed
    verdict: str | None = None
    headline: str | None = None
    error: str | None = None
    report: str | None = None  # relative to the output folder
    format: str | None = None
    simulated: bool | None = None
    device: str | None = None
    steps: int | None = None
    step_ns: int | None = None
    window_ns: int | None = None
    busy_ns: int | None = None
    idle_ns: int | None = None
    busy_percent: float | None = None
    finding: str | None = None  # the first
    saving_ns: int | None = None
    warnings: str | None = None
    job: int | None = None
    rank: int | None = None
    world_size: int | None = None
    waited_for: bool | None = None  # None unless its job clearly has a late rank
    share: float | None = None  # of the step, which the first finding would save
    wasted_percent: float | None = None  # of the time in which the GPU does not compute for this program
    true_step_ns: int | None = None  # the loop's mean step with no profiler, pauses included
    made_at: datetime | None = None  # in UTC
    command: str | None = None
    git_commit: str | None = None
    git_changed: bool | None = None
    machine: str | None = None  # its GPU, its CPU and its cores
    samples_per_second: float | None = None

    @property
    def best_step_ns(self) -> int | None:
        """The true step where that is known, and else the recorded one."""
        return self.true_step_ns or self.step_ns

    @property
    def is_truncated(self) -> bool:
        return "truncated" in (self.warnings or "").split()


@dataclass
class Advice:
    title: str
    where: str
    fix: str
    id: str = ""


@dataclass
class Peer:
    """What is kept of a rank, to set it beside the others."""

    start_ns: int
    end_ns: int
    captured: bool
    collectives: int
    collective_ns: list[int]  # by step
    costs: dict[str, int] = field(default_factory=dict)  # of the user's functions and ranges, over the window
    last_steps: list[DrawnStep] = field(default_factory=list)
    findings: list[Advice] = field(default_factory=list)  # the first two


@dataclass
class Summary:
    row: Row
    parts: dict[str, int] = field(default_factory=dict)
    peer: Peer | None = None
    program_parts: dict[str, int] = field(default_factory=dict)  # the report's breakdown
    tables: dict[str, Rows] = field(default_factory=dict)  # only in a batch

    @property
    def true_parts(self) -> dict[str, float]:
        """The parts of one step of the loop."""
        whole = max(sum(self.program_parts.values()), 1)
        return {part: ns * (self.row.best_step_ns or 0) / whole for part, ns in self.program_parts.items()}


def failure(path: str, cause: str) -> Summary:
    return Summary(Row(path, "failed", error=text_of(cause)))


def summarise(db: Database, report: Report) -> Summary:
    window = report.window
    row = Row(
        report.trace,
        "ok",
        verdict=report.verdict.label,
        headline=report.verdict.headline,
        format=report.format,
        simulated=report.simulated,
        steps=window.steps,
        step_ns=window.step_ns,
        true_step_ns=report.true_step_ns,
        window_ns=window.duration_ns,
        warnings=" ".join(sorted({warning.code for warning in report.warnings})) or None,
        rank=report.rank,
        world_size=report.world_size,
    )
    if made := report.made:
        row.made_at = datetime.fromisoformat(made.time).astimezone(UTC).replace(tzinfo=None)
        row.command, row.git_commit, row.git_changed = made.command, made.git_commit, made.git_changed
    cores = report.machine.get("usable_cores")
    row.machine = (
        ", ".join(filter(None, [*map(report.machine.get, ("gpu", "cpu")), cores and f"{cores} cores"]))
        or None
    )
    row.samples_per_second = report.throughput.samples_per_second if report.throughput else None
    if device := selection.busiest(report):
        row.device, row.busy_ns, row.idle_ns = device.name, device.busy_ns, device.idle_ns
        row.busy_percent = round(100 * device.busy_ns / max(window.duration_ns, 1), 1)
    program_parts = selection.program_parts(report)
    # While another process has the GPU, this one's kernels only seem to run.
    for each in (each for each in report.findings if each.id == "shared_gpu" and "compute" in program_parts):
        program_parts["other_process"] = min(each.saving_ns, program_parts["compute"])
        program_parts["compute"] -= program_parts["other_process"]
    if report.findings:
        row.finding = report.findings[0].id
    if not selection.is_truncated(report):
        if report.findings:
            row.saving_ns, row.share = report.findings[0].saving_ns, report.findings[0].share
        if device and report.verdict.label != "inconclusive":
            # A pause that runs the model is not known to be a waste.
            computing = program_parts.get("compute", 0) / max(sum(program_parts.values()), 1)
            computing += selection.share_in(report, "unprofiled")
            row.wasted_percent = round(100 * (1 - computing), 1)
        elif any(each.id == "model_on_cpu" for each in report.findings):
            row.wasted_percent = 100.0
    is_rank = report.rank is not None and (report.world_size or 1) > 1
    peer = _peer(db, report) if is_rank else None
    return Summary(row, dict(selection.parts(report, device)), peer, dict(program_parts))


def _peer(db: Database, report: Report) -> Peer:
    [(start, end)] = db.ask("jobs/ranks.recorded").fetchall()
    db.ask("jobs/ranks.prepare")
    steps = db.ask("jobs/ranks.collectives").fetchall()
    costs = dict(db.ask("jobs/ranks.costs").fetchall())
    captured = "engine" in report.profiler
    findings = [
        Advice(each.title, each.where, each.fix, each.id) for each in report.findings[:2] if each.saving_ns
    ]
    calls, times = sum(calls for calls, _ in steps), [ns for _, ns in steps]
    return Peer(start, end, captured, calls, times, costs, last_steps(db), findings)
