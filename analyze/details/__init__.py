"""What a page shows beyond the Report: distributions, series over time, a flame tree and a timeline.

Each has a bounded size, however large the trace. All are about the window and the busiest device.
"""

from dataclasses import dataclass

from whyidle.analyze.details import costs, excerpt, flame, memory
from whyidle.analyze.results import Report, Step, Stretch, selection
from whyidle.analyze.storage.database import Database

SLICES = 400
LONGEST_GAPS = 5


@dataclass
class GapBin:
    bin: int  # three to a power of ten: from 10^(bin/3) ns
    gaps: int
    idle_ns: int
    longest_ns: int


@dataclass
class Gap(Stretch):
    cause: str  # of most of it


@dataclass
class LatencyBin:
    bin: int
    behind_work: int  # kernels that spent most of their latency behind earlier work
    others: int


@dataclass
class Details:
    gaps: list[GapBin]
    longest_gaps: list[Gap]
    latencies: list[LatencyBin]
    slice_ns: int
    idle_by_slice: list[dict[str, int]]
    queue_depth: list[tuple[int, int]]  # the least and the most in each slice
    flame: flame.Flame
    typical: Step | None  # the median step
    excerpts: list[excerpt.Excerpt]  # the first is the main one
    tables: dict[str, costs.Table]
    memory: memory.Memory | None


def gather(db: Database, report: Report) -> Details:
    device = -1 if report.verdict.device is None else report.verdict.device
    start, length = report.window.start_ns, report.window.duration_ns
    end, width = start + length, max(-(-length // SLICES), 1)
    idle: list[dict[str, int]] = [{} for _ in range(0, length, width)]
    db.ask("details/details.prepare")
    for number, cause, ns in db.ask(
        "details/details.idle_by_slice", device=device, start=start, width=width
    ).fetchall():
        idle[number][cause] = ns
    typical = selection.typical_step(report.steps)
    db.ask("details/gaps.prepare")
    bounds = {"device": device, "start": start, "end": end if report.devices else start}
    longest = db.rows(Gap, "details/gaps.longest", limit=LONGEST_GAPS, **bounds)
    examples = [finding.example for finding in report.findings if finding.example]
    return Details(
        gaps=db.rows(GapBin, "details/gaps.lengths", **bounds),
        longest_gaps=longest,
        latencies=db.rows(LatencyBin, "details/details.latencies", device=device),
        slice_ns=width,
        idle_by_slice=idle,
        queue_depth=_queue_depth(db, device, start, end, width) if report.latency else [],
        flame=flame.build(db, sum(sum(causes.values()) for causes in idle)),
        typical=typical,
        excerpts=excerpt.choose(db, report, typical, [*longest, *examples]),
        tables=costs.gather(db),
        memory=memory.gather(db, device),
    )


def _queue_depth(db: Database, device: int, start: int, end: int, width: int) -> list[tuple[int, int]]:
    rows = db.ask("details/details.queue_depth", device=device, start=start, end=end, width=width).fetchall()
    changes = {number: depths for number, *depths in rows}
    depth = changes[-1][-1] if -1 in changes else 0
    series = []
    for number in range(len(range(start, end, width))):
        least, most, last = changes.get(number, [depth] * 3)
        series.append((min(least, depth), max(most, depth)))
        depth = last
    return series
