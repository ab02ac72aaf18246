"""From the readers' tables to a Report, stage by stage."""

import statistics
import sys

from whyidle.analyze import attribution, caveats, findings, overhead, thresholds, verdict, what_if
from whyidle.analyze.database import Database
from whyidle.analyze.errors import TraceError
from whyidle.analyze.evidence import Evidence
from whyidle.analyze.host import Host
from whyidle.analyze.readers.source import Progress
from whyidle.analyze.replay import Replay
from whyidle.analyze.results import Device, Extent, Kernel, Latency, Op, Report, Step, UnusedDevice, Window
from whyidle.analyze.results import Host as HostCauses
from whyidle.analyze.spans import Spans
from whyidle.analyze.stacks import BUSY_PARTS, CAUSE, Stacks
from whyidle.analyze.window import Chooser

SCHEMA = 1
# The report's tables are cut here; SQL has every row.
MAX_ROWS = 1000
OVERHEAD_TABLES = ("ops", "ranges", "modules", "functions", "api_calls")
# Sums of times must fit 64 bits.
MAX_LENGTH_NS = 400 * 24 * 3600 * 10**9


def run(
    db: Database, name: str, step: str | None, start: int | None, end: int | None, progress: Progress
) -> Report:
    progress("Linking launches", 0, 0)
    db.set(standard_library=sorted(sys.stdlib_module_names), **thresholds.as_variables())
    db.run("vocabulary")
    db.ask("events.prepare")
    length = _length(db)
    spans = Spans(db)
    with db.meanwhile(spans.prepare_leaves):
        for topic in ("launches", "waits", "warmup"):
            db.run(topic)
    db.ask("gaps.prepare")
    [(device, pid)] = db.ask("steps.focus").fetchall()

    progress("Finding causes", 0, 0)
    stacks = Stacks(spans, has_device=device is not None)
    host = Host(db, spans, stacks, length)
    foreground = host.foreground(pid)
    window = Chooser(db, spans, stacks, foreground, length).choose(step, start, end)
    idle = attribution.attribute(db, host, stacks)
    del host
    overhead.measure(db, stacks, idle.sum(axis=0))
    db.ask("kernels.prepare")
    db.run("tables")

    progress("Replaying", 0, 0)
    facts = dict(db.ask("events.facts").fetchall())
    parts = _parts(db, "attribution.device_parts")
    replay = Replay(db, foreground)
    with db.meanwhile(
        lambda: what_if.predict(replay, bool(window.steps), stacks.has_device, spans.has("input"))
    ) as predicted:
        devices, unused = _devices(db, parts, facts)
        steps = _steps(db, window)
        latency = next((Latency(**row.pop("depth"), **row) for row in db.dicts("kernels.latency")), None)
        kernels = db.rows(Kernel, "kernels.top", limit=MAX_ROWS)
        tables = {
            table: db.rows(Op, "overhead.top", table=table, limit=MAX_ROWS) for table in OVERHEAD_TABLES
        }
    evidence = Evidence(
        db=db,
        spans=spans,
        stacks=stacks,
        foreground=foreground,
        replay=replay,
        window=window,
        steps=steps,
        parts=parts.get(-1 if device is None else device, {}),
        idle=idle,
        what_if=predicted.result(),
        unused_devices=unused,
        facts=facts,
    )
    label, reason = verdict.limit(evidence)
    found = findings.find(evidence, alarm=label not in ("gpu_bound", "inconclusive"))
    names = [each.name for each in devices if each.device == device and each.name != "GPU"]
    gpu = {"gpu": names[0]} if names else {}
    return Report(
        schema=SCHEMA,
        trace=name,
        format=facts.get("format", ""),
        simulated=facts.get("simulated") == "true",
        rank=_whole_number(facts, "rank"),
        world_size=_whole_number(facts, "world_size"),
        window=window,
        verdict=verdict.judge(evidence, label, reason, found, device, devices),
        findings=found,
        what_if=list(evidence.what_if.values()),
        devices=devices,
        unused_devices=unused,
        host=HostCauses(_causes(evidence.parts) if device is None else {}),
        steps=evidence.steps,
        latency=latency,
        **tables,
        kernels=kernels,
        machine=gpu | _under("machine.", facts),
        profiler=_under("profiler.", facts) | _under("capture.", facts),
        cannot_tell=caveats.cannot_tell(evidence, length),
        warnings=caveats.warnings(evidence, devices),
    )


def _length(db: Database) -> int:
    [(length,)] = db.ask("events.length").fetchall()
    if length is None:
        said = " ".join(message for _, message in db.ask("events.notices").fetchall())
        raise TraceError(
            f"this trace has no events with a time. Was the profiler on while the program ran? {said}".strip()
        )
    if length > MAX_LENGTH_NS:
        raise TraceError("this trace's events lie more than a year apart, so its times are damaged.")
    return int(length)


def _devices(
    db: Database, parts: dict[int, dict[str, int]], facts: dict[str, str]
) -> tuple[list[Device], list[UnusedDevice]]:
    listed = db.dicts("gaps.devices")
    names = {row["device"]: row["name"] for row in listed}
    devices = []
    for extent in db.dicts("gaps.extent"):
        number = extent.pop("device")
        own = parts.get(number, {})
        causes = _causes(own)
        compute, copy, collective = (own.get(part, 0) for part in BUSY_PARTS)
        busy, idle = compute + copy + collective, sum(causes.values())
        devices.append(
            Device(number, names[number], busy, idle, compute, copy, collective, causes, Extent(**extent))
        )
    # In a job of several ranks the other GPUs are theirs, and lost events say nothing of any GPU.
    [(has_peers, lost_all)] = db.ask("gaps.others_may_be_used").fetchall()
    if (_whole_number(facts, "world_size") or 1) > 1 or has_peers or lost_all:
        return devices, []
    return devices, [
        UnusedDevice(row["device"], row["name"])
        for row in listed
        if not row["active"] and row["list_is_sound"]
    ]


def _parts(db: Database, query: str) -> dict[int, dict[str, int]]:
    """The time of each part, by device or by step."""
    parts: dict[int, dict[str, int]] = {}
    for number, part, ns in db.ask(query).fetchall():
        parts.setdefault(number, {})[part] = ns
    return parts


def _causes(parts: dict[str, int]) -> dict[str, int]:
    """Every cause, largest first."""
    return {cause: parts.get(cause, 0) for cause in sorted(CAUSE, key=lambda cause: -parts.get(cause, 0))}


def _steps(db: Database, window: Window) -> list[Step]:
    if window.steps is None:
        return []
    parts = _parts(db, "attribution.step_parts")
    periods = db.ask("steps.periods").fetchall()
    usual = statistics.median(end - start for _, start, end, *_ in periods)
    steps = []
    for number, start, end, *_ in periods:
        own = parts.get(number, {})
        idle = sum(ns for part, ns in own.items() if part in CAUSE)
        outlier = len(periods) >= thresholds.MIN_REPEATS and end - start > thresholds.OUTLIER_FACTOR * usual
        steps.append(Step(number, start, end - start, end - start - idle, idle, own, outlier))
    return steps


def _whole_number(facts: dict[str, str], key: str) -> int | None:
    return int(facts[key]) if facts.get(key, "").isdecimal() and len(facts[key]) < 10 else None


def _under(prefix: str, facts: dict[str, str]) -> dict[str, str]:
    return {key.removeprefix(prefix): value for key, value in sorted(facts.items()) if key.startswith(prefix)}
