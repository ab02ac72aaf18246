"""Lays the host's timeline over the time in which a device waited for it."""

from collections.abc import Iterator

import numpy as np

from whyidle.analyze.events import intervals
from whyidle.analyze.host.timeline import HostWork, Timeline
from whyidle.analyze.results.parts import BUSY, CAUSE_CODE, CAUSES
from whyidle.analyze.storage.arrays import Array, Columns, join, pick
from whyidle.analyze.storage.database import Database

NO_DEVICE = -1
BY_TIMELINE = -1


def find_causes(db: Database, host: HostWork, busiest: int | None) -> tuple[Array, int]:
    """Fill idle_causes and step_parts. Return the `idle` and `unseen_ns` of `Attribution`."""
    db.connection.execute(f"CREATE TYPE cause AS ENUM {tuple(CAUSES)}")
    db.ask("attribution/idle.prepare")
    periods = db.columns("steps/window.periods")
    edges = np.append(periods["start_ns"][:1], periods["end_ns"])
    devices = db.columns("attribution/idle.devices")["device"].tolist()
    for device in devices:
        _add_busy_time(db, device, edges)
        if device != busiest:
            _explain(db, host, device, edges)
    idle = _explain(db, host, NO_DEVICE if busiest is None else busiest, edges)
    db.ask("attribution/idle.finish")
    return idle


def _add_busy_time(db: Database, device: int, edges: Array) -> None:
    """Where kinds of work overlap, computing counts first, then copies, then collectives, which spin."""
    work = db.columns("attribution/idle.added", device=device)
    steps, counted = np.arange(1, len(edges)), np.zeros(len(edges) - 1, np.int64)
    for part in BUSY:
        ns = np.diff(intervals.time_until(edges, work[part], work["end_ns"])) - counted
        rows = {"device": np.full(len(ns), device), "step": steps, "part": np.full(len(ns), part, object)}
        db.append("step_parts", pick(rows | {"ns": ns}, ns > 0))
        counted += ns


def _explain(db: Database, host: HostWork, device: int, edges: Array) -> tuple[Array, int]:
    parts = db.columns("attribution/idle.parts", device=device)
    parts = _cut(parts | {"pid": intervals.narrowed(parts["pid"])}, edges)
    parts["step"] = np.searchsorted(edges, parts["start_ns"], "right").astype(np.int32)
    parts, unseen_ns = _mark_unseen(parts, db.columns("events/unseen.intervals", device=device))
    stacks = len(host.stacks.all)
    by_stack = np.zeros(len(CAUSES) * stacks, np.int64)  # np.add.at is far quicker on a flat array
    for pieces in _with_causes(parts, host):
        if len(pieces["cause"]):
            cell = pieces["cause"].astype(int) * stacks + pieces["stack_id"].astype(int) % stacks
            np.add.at(by_stack, cell, pieces["end_ns"] - pieces["start_ns"])
            with db.showing("runs", _runs(pieces)):
                db.ask("attribution/idle.add_runs", device=device)
    return by_stack.reshape(len(CAUSES), stacks), unseen_ns


def _mark_unseen(parts: Columns, unseen: Columns) -> tuple[Columns, int]:
    """Mark idle time as `unknown` where unrecorded work may have run. Return the parts, and that time."""
    if not len(unseen["start_ns"]):
        return parts, 0
    parts = _cut(parts, np.sort(np.append(unseen["start_ns"], unseen["end_ns"])))
    reach = np.append(-intervals.NEVER, np.maximum.accumulate(unseen["end_ns"]))
    is_unseen = parts["start_ns"] < reach[np.searchsorted(unseen["start_ns"], parts["start_ns"], "right")]
    parts["cause"][is_unseen], parts["stack_id"][is_unseen] = CAUSE_CODE["unknown"], -1
    return parts, int((parts["end_ns"] - parts["start_ns"])[is_unseen].sum())


def _cut(parts: Columns, times: Array) -> Columns:
    """The parts, cut in two at each of the sorted times."""
    cuts = intervals.cut(intervals.boundaries(times), parts["start_ns"], parts["end_ns"])
    pieces = [pick(parts, rows) | {"start_ns": start, "end_ns": end} for rows, _, start, end in cuts]
    return join(pieces) if pieces else parts


def _with_causes(parts: Columns, host: HostWork) -> Iterator[Columns]:
    """Cut the parts of idle time into pieces that each have one cause and one stack."""
    is_late = parts["cause"] == BY_TIMELINE
    yield pick(parts, ~is_late)
    for pid in np.unique(parts["pid"][is_late]).tolist():
        of_process = is_late & (parts["pid"] == pid)
        foreground = host.of_process(pid)
        for thread in np.unique(parts["thread"][of_process]).tolist():
            late = pick(parts, of_process & (parts["thread"] == thread))
            if thread < 0 or host.is_main(thread):
                yield from _overlay(late, foreground)
                continue
            for pieces in _overlay(late, host.thread(thread)):
                waiting = host.stacks.may_be_waiting[pieces["stack_id"]]
                yield pick(pieces, ~waiting)
                yield from _overlay(pick(pieces, waiting), foreground)


def _overlay(late: Columns, timeline: Timeline) -> Iterator[Columns]:
    for interval, segment, start, end in intervals.cut(timeline.times, late["start_ns"], late["end_ns"]):
        yield {
            "step": late["step"][interval],
            "start_ns": start,
            "end_ns": end,
            "stack_id": timeline.stack[segment],
            "cause": timeline.cause[segment],
        }


def _runs(pieces: Columns) -> Columns:
    """Join pieces that touch and share a cause."""
    begins = intervals.changes(pieces["cause"]) | intervals.changes(pieces["step"])
    begins[1:] |= pieces["start_ns"][1:] != pieces["end_ns"][:-1]
    runs = {key: pieces[key][begins] for key in ("step", "start_ns", "cause")}
    return runs | {"end_ns": pieces["end_ns"][np.append(begins[1:], True)]}
