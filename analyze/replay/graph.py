"""Turns the recording into a dependency graph that keeps costs and order, and no waiting time."""

from dataclasses import dataclass

import numpy as np

from whyidle.analyze.events import intervals
from whyidle.analyze.host.timeline import HostWork, Timeline
from whyidle.analyze.replay import profiler_cost
from whyidle.analyze.storage.arrays import Array, Columns, pick
from whyidle.analyze.storage.session import Session

# These usual delays of the driver are assumed when a trace never shows them.
USUAL_LATENCY_NS = 2_000
USUAL_TURNAROUND_NS = 1_000
# Work that starts this long after it could have is taken to have waited for another stream.
LATE_START_NS = 10_000


@dataclass
class Activities:
    """Work in stream order. An activity waits for its launch, the activity before it, and its `awaited`."""

    columns: Columns
    order_key: Array  # the host time by which it was issued
    anchor: Array  # the host time from which its latency counts
    latency: Array
    turnaround: Array  # the device's pause between two activities that are both ready
    awaited: Array  # an activity on another stream, or -1
    unexplained_ns: int  # how long they waited, in all, for something outside the trace


@dataclass
class Graph:
    """All that a replay needs, as plain arrays."""

    start_ns: int  # when the device enters the first step
    host_start_ns: int  # and when the host does
    step_ends: Array  # when the host leaves each step
    host: Timeline
    work: Activities
    # The host's waits have start_ns, end_ns, awaited (a row of `work`), awaits_all, and a flag for each kind.
    waits: Columns
    launch_ns: int  # what one launch costs the host
    # What a usual profiler adds to each of the host's segments, in profiler_cost.UNIT_NS.
    recording_cost: Array

    def segment_lengths(self, part: slice) -> Array:
        """Return the lengths of a slice of the host's segments, counting only time within the steps."""
        return np.diff(
            self.host.times[part.start : part.stop + 1].clip(self.host_start_ns, self.step_ends[-1])
        )


def build(db: Session, host: HostWork) -> Graph:
    periods = db.columns("steps/window.periods")
    work = _activities(db)
    return Graph(
        start_ns=int(periods["start_ns"][0]),
        host_start_ns=int(periods["host_start_ns"][0]),
        step_ends=periods["host_end_ns"],
        host=host.foreground,
        work=work,
        waits=_host_waits(db, work),
        launch_ns=db.one("replay/graph.usual_launch"),
        recording_cost=profiler_cost.by_segment(host.stacks, host.foreground),
    )


def _activities(db: Session) -> Activities:
    work = db.columns("replay/graph.activities")
    start, end, stream = work["start_ns"], work["end_ns"], work["stream"]
    first = intervals.changes(stream)
    streams = np.split(np.arange(len(start)), np.flatnonzero(first)[1:])
    issued = work["issued_ns"].copy()
    for rows in streams:
        issued[rows] = np.minimum.accumulate(issued[rows][::-1])[::-1]
    previous_end = np.where(first, -intervals.NEVER, np.roll(end, 1))
    unlinked = work["launch_id"] < 0
    anchor = np.where(unlinked, issued, np.minimum(work["returned_ns"], start))
    ready = np.maximum(anchor, previous_end)
    awaited = _event_waits(db, work, issued, streams, start - ready > LATE_START_NS)
    device_ready = np.maximum(previous_end, np.append(end, -intervals.NEVER)[awaited])
    # An activity shows its launch latency if the launch came last, and its turnaround if the device became
    # free last. The other delay is taken to be the usual one. A delay longer than any driver's is a wait for
    # something outside the trace, and is not copied.
    queued = device_ready >= anchor
    delay = start - np.maximum(anchor, device_ready)
    plausible = delay <= db.one("replay/graph.driver_delay")
    latency = _observed_or_usual(start - anchor, ~queued & plausible, USUAL_LATENCY_NS)
    turnaround = _observed_or_usual(start - device_ready, queued & plausible, USUAL_TURNAROUND_NS)
    # Nothing says when work with no launch was submitted, except its start.
    latency = np.where(unlinked & ~queued, start - anchor, latency)
    latency, turnaround, awaited = map(intervals.narrowed, (latency, turnaround, awaited))
    return Activities(work, issued, anchor, latency, turnaround, awaited, int(delay[~plausible].sum()))


def _observed_or_usual(delays: Array, observed: Array, default: int) -> Array:
    usual = max(int(np.median(delays[observed])), 0) if observed.any() else default
    return np.where(observed, delays, np.minimum(delays, usual))


def _event_waits(db: Session, work: Columns, issued: Array, streams: list[Array], is_late: Array) -> Array:
    """Return the activity on another stream that each activity waits for, or -1.

    Where the trace does not name the event, an activity that follows a wait call, or starts late, is taken to
    wait for the last activity on another stream that was issued before it and ended before it started.
    """
    start, end, stream = work["start_ns"], work["end_ns"], work["stream"]
    awaited = np.full(len(start), -1)
    if len(streams) < 2:
        return awaited
    by_issue = np.lexsort((start, issued))
    position = np.argsort(by_issue)
    following = np.searchsorted(issued[by_issue], db.columns("replay/graph.event_waits")["start_ns"])
    waits = is_late.copy()
    waits[by_issue[following[following < len(start)]]] = True
    waiting = np.flatnonzero(waits)
    latest = np.full(len(waiting), -intervals.NEVER)
    for rows in streams:
        ended = np.searchsorted(np.maximum.accumulate(end[rows]), start[waiting], "right")
        count = np.minimum(ended, np.searchsorted(position[rows], position[waiting]))
        other = rows[count - 1]
        better = (count > 0) & (stream[other] != stream[waiting]) & (end[other] > latest)
        latest[better] = end[other[better]]
        awaited[waiting[better]] = other[better]
    if db.one("events/sync_records.any"):
        recorded = db.columns("replay/graph.recorded_event_waits")
        waiter, event = (
            intervals.rows_of(work["activity_id"], recorded[key]) for key in ("activity_id", "awaited")
        )
        # An activity that started late for some other reason keeps that reason.
        is_unexplained = is_late[waiter] & (awaited[waiter] >= 0) & (end[awaited[waiter]] > end[event])
        holds = (event >= 0) & (position[event] < position[waiter]) & ~is_unexplained
        awaited[waiter[holds]] = event[holds]
    return awaited


def _host_waits(db: Session, work: Activities) -> Columns:
    """Blocking calls that hold up all launching, with `awaited` as a row of `work`."""
    waits = db.columns("replay/graph.waits")
    waits["awaited"] = intervals.rows_of(work.columns["activity_id"], waits["awaited"])
    launches = np.sort(work.columns["issued_ns"][work.columns["launch_id"] >= 0])
    meanwhile = np.searchsorted(launches, waits["end_ns"], "left") - np.searchsorted(
        launches, waits["start_ns"], "right"
    )
    keep = (waits["awaited"] >= 0) & (meanwhile <= 0)
    waits = pick(waits, keep)
    # Two threads may be blocked at once; the time counts once.
    waits["end_ns"] = np.maximum.accumulate(waits["end_ns"])
    waits["start_ns"][1:] = np.maximum(waits["start_ns"][1:], waits["end_ns"][:-1])
    return waits
