"""Stretches of the window that are short enough to show event by event, laid out in rows."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

from whyidle.analyze.events import frames
from whyidle.analyze.results import Report, Step, Stretch
from whyidle.analyze.storage.database import Database

Rows = list[tuple[Any, ...]]

ALLOWANCE = {"activities": 5000, "causes": 10000, "spans": 20000}
# Events that began earlier and still run come on top of the allowance.
SPARE = 1000
# An excerpt around one gap or one example has this many events of each kind.
CLOSE_UP_LIMITS = {"activities": 400, "causes": 800, "spans": 1200}
# What is shown on each side of a gap or an example: this share of its length, or of a step if that is more.
MARGIN, LEAST_MARGIN = 0.25, 0.01
MAX_DEVICES = 8
MAX_STREAMS = 4
MAX_THREADS = 4
MAX_STEPS = 2000
# A thread's lanes, from the GPU outwards, and how many rows of nested calls each shows.
LANES = {"calls": 2, "ops": 4, "code": 16}
LANE_OF = {"call": "calls", "op": "ops"}


class Block(NamedTuple):
    start_ns: int
    end_ns: int
    name: str
    kind: str  # on a device, a part of the time; otherwise user, library, module, range, op, call or group
    span_id: int | None = None  # an API call's own; for device work, its launch's
    latency_ns: int | None = None


@dataclass
class Lane:
    kind: str  # device, stream, calls, ops or code
    title: str
    rows: list[list[Block]]  # each in time order


@dataclass
class Excerpt:
    start_ns: int
    end_ns: int
    is_whole: bool
    steps: list[Step]
    lanes: list[Lane]
    left_out: dict[str, int]  # how many devices, streams, threads, nested calls and step labels it lacks
    overflowed: bool  # it has more events than it can hold, and lacks the shortest


def choose(db: Database, report: Report, typical: Step | None, sights: list[Stretch]) -> list[Excerpt]:
    """The main excerpt, then a close-up of each of the sights that no earlier excerpt holds."""
    excerpts = [_main(db, report, typical)]
    for sight in sights:
        start, end = view_of(sight, report)
        if not any(each.start_ns <= start and end <= each.end_ns for each in excerpts):
            excerpts.append(_between(db, report, start, end, CLOSE_UP_LIMITS))
    return excerpts


def view_of(sight: Stretch, report: Report) -> tuple[int, int]:
    """The start and end of a view that shows it with what comes before and after."""
    window = report.window
    margin = round(max(MARGIN * sight.duration_ns, LEAST_MARGIN * (window.step_ns or 0)))
    start, end = sight.start_ns - margin, sight.start_ns + sight.duration_ns + margin
    first = min(sight.start_ns, window.start_ns)  # start-up lies before the window
    return max(start, first), min(end, window.start_ns + window.duration_ns)


def _main(db: Database, report: Report, typical: Step | None) -> Excerpt:
    """The whole window if it fits; else as much as fits from the start of the typical step."""
    start = report.window.start_ns
    last = start + report.window.duration_ns

    def reach(start: int) -> int:
        [(end,)] = db.ask("details/details.reach", start=start, end=last, **ALLOWANCE).fetchall()
        return last if end is None else int(max(end, start + 1))

    end = reach(start)
    if end < last and typical:
        start = typical.start_ns
        end = reach(start)
        ends = (step.start_ns + step.duration_ns for step in report.steps)
        end = max((time for time in ends if start < time <= end), default=end)
    return _between(db, report, start, end, {kind: limit + SPARE for kind, limit in ALLOWANCE.items()})


def _between(db: Database, report: Report, start: int, end: int, limits: dict[str, int]) -> Excerpt:
    events = {
        kind: db.ask(f"details/details.{kind}", start=start, end=end, limit=limit).fetchall()
        for kind, limit in limits.items()
    }
    left_out: Counter[str] = Counter()
    lanes = _device_lanes(report, events["activities"], events["causes"], left_out)
    lanes += _thread_lanes(db, report, events["spans"], lanes, (start, end), left_out)
    steps = [step for step in report.steps if start - step.duration_ns < step.start_ns < end]
    left_out["step label"] = len(steps) - MAX_STEPS
    return Excerpt(
        start_ns=start,
        end_ns=end,
        is_whole=end - start == report.window.duration_ns,
        steps=steps[:MAX_STEPS],
        lanes=lanes,
        left_out=dict(+left_out),
        overflowed=any(len(events[kind]) == limit for kind, limit in limits.items()),
    )


def _device_lanes(report: Report, work: Rows, causes: Rows, left_out: Counter[str]) -> list[Lane]:
    """A row of work and idle time for each device. The busiest comes last, with its streams."""
    focus = report.verdict.device
    devices: defaultdict[int, list[Block]] = defaultdict(list)
    streams: defaultdict[int, list[Block]] = defaultdict(list)
    for device, stream, *block in work:
        devices[device].append(Block(*block))
        if device == focus:
            streams[stream].append(devices[device][-1])
    for device, start, end, cause in causes:
        devices[device].append(Block(start, end, "", cause))
    if focus is None:
        return [Lane("device", "Cause", [devices[-1]])]
    others = [device.device for device in report.devices if device.device != focus]
    left_out["GPU"] = len(others[MAX_DEVICES - 1 :])
    left_out["stream"] = len(streams) - MAX_STREAMS
    lanes = [
        Lane("device", f"GPU {device}", [sorted(devices[device], key=lambda block: block.start_ns)])
        for device in [*others[: MAX_DEVICES - 1], focus]
    ]
    if len(streams) > 1:
        used_most = sorted(streams, key=lambda stream: -sum(b.end_ns - b.start_ns for b in streams[stream]))
        lanes += [Lane("stream", f"stream {stream}", [streams[stream]]) for stream in used_most[:MAX_STREAMS]]
    return lanes


def _thread_lanes(
    db: Database,
    report: Report,
    spans: Rows,
    device_lanes: list[Lane],
    bounds: tuple[int, int],
    left_out: Counter[str],
) -> list[Lane]:
    launches = [{b.span_id for b in lane.rows[0]} - {None} for lane in device_lanes if lane.kind == "device"]
    all_launches = set().union(*launches)
    threads: defaultdict[tuple[int, int], list[Block]] = defaultdict(list)
    for pid, tid, span_id, start, end, name, kind in spans:
        threads[pid, tid].append(Block(start, end, name, kind, span_id))
    known = {
        (pid, tid): (name, is_main)
        for _, pid, tid, name, is_main in db.ask("events/valid.threads").fetchall()
    }

    # Threads that only wait are left out. Those that feed the busiest device, the last lane's, come first.
    working = {
        thread
        for thread, blocks in threads.items()
        if any(block.span_id in all_launches or block.kind in ("op", "range") for block in blocks)
    }
    processes = {pid for pid, _ in working}
    working |= {
        thread for thread in threads if known[thread][1] and (thread[0] in processes or not processes)
    }
    feeding = {thread[0] for thread in working if any(b.span_id in launches[-1] for b in threads[thread])}
    blamed = {thread for thread, blocks in threads.items() if _is_blamed(report, blocks)}
    shown = sorted(
        working | blamed,
        key=lambda t: (t[0] not in feeding, not known[t][1], t not in blamed, -len(threads[t]), t),
    )
    left_out["thread"] = len(threads) - len(shown[:MAX_THREADS])
    lanes = []
    for thread in shown[:MAX_THREADS]:
        name, is_main = known[thread]
        title = name if name and str(thread[1]) in name else f"thread {thread[1]} {name or ''}".strip()
        for lane, depth in LANES.items():
            rows = _nest([block for block in threads[thread] if LANE_OF.get(block.kind, "code") == lane])
            # Of the frames that last throughout, the innermost says enough.
            constant = sum(row[0].start_ns <= bounds[0] and row[0].end_ns >= bounds[1] for row in rows)
            rows = rows[max(constant - 1, 0) :]
            left_out["deeply nested call"] += sum(map(len, rows[depth:]))
            if rows:
                lanes.append(Lane(lane, f"main {title}" if is_main else title, rows[:depth]))
    return lanes


def _is_blamed(report: Report, blocks: list[Block]) -> bool:
    """Whether a thread runs the function that a finding names."""
    places = [finding.place for finding in report.findings if finding.saving_ns]
    names = {block.name for block in blocks}
    functions = {(frame.file, frame.function) for name in names if (frame := frames.parse(name))}
    return any((at.file, at.function) in functions if at.function else at.innermost in names for at in places)


def _nest(blocks: list[Block]) -> list[list[Block]]:
    rows: list[list[Block]] = []
    open_until: list[int] = []
    for block in blocks:
        # By its middle, since a range begins inside the call that opens it.
        while open_until and open_until[-1] <= (block.start_ns + block.end_ns) // 2:
            open_until.pop()
        if len(open_until) == len(rows):
            rows.append([])
        rows[len(open_until)].append(block)
        open_until.append(block.end_ns)
    return rows
