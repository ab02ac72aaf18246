"""Lays the host's timeline over the time in which the device waited for it."""

import numpy as np

from whyidle.analyze import intervals
from whyidle.analyze.database import Array, Columns, Database
from whyidle.analyze.host import Host, Timeline
from whyidle.analyze.stacks import CAUSES, Stacks


def attribute(db: Database, host: Host, stacks: Stacks) -> None:
    """Fill idle_causes, idle_by_step and idle_by_stack."""
    db.connection.execute(f"CREATE TYPE cause AS ENUM {CAUSES}")
    db.ask("attribution.prepare")
    for pid, thread in db.ask("attribution.blamed_threads").fetchall():
        late = db.columns("attribution.late", pid=pid, thread=thread)
        if thread < 0 or host.is_main(thread):
            _overlay(db, late, host.foreground(pid))
        else:
            for waiting in _overlay(db, late, host.thread(thread), stacks.is_vacant):
                _overlay(db, waiting, host.foreground(pid))
    db.ask("attribution.finish")


def _overlay(db: Database, late: Columns, timeline: Timeline, skip: Array | None = None) -> list[Columns]:
    """Store the late intervals by cause and stack. Returns the pieces spent in stacks to `skip`."""
    skipped = []
    for interval, segment, start, end in intervals.cut(timeline.times, late["start_ns"], late["end_ns"]):
        pieces = {
            "device": late["device"][interval],
            "step": late["step"][interval],
            "start_ns": start,
            "end_ns": end,
            "stack_id": timeline.stack[segment],
            "cause": timeline.cause[segment],
        }
        if skip is not None:
            waiting = skip[pieces["stack_id"]]
            skipped.append({key: column[waiting] for key, column in pieces.items()})
            pieces = {key: column[~waiting] for key, column in pieces.items()}
        if len(pieces["cause"]):
            db.connection.register("pieces", pieces | {"ns": pieces["end_ns"] - pieces["start_ns"]})
            db.connection.register("runs", _runs(pieces))
            db.ask("attribution.add_pieces")
    return skipped


def _runs(pieces: Columns) -> Columns:
    """Join pieces that touch and share a cause."""
    begins = (
        intervals.changes(pieces["cause"])
        | intervals.changes(pieces["step"])
        | intervals.changes(pieces["device"])
    )
    begins[1:] |= pieces["start_ns"][1:] != pieces["end_ns"][:-1]
    runs = {key: pieces[key][begins] for key in ("device", "step", "start_ns", "cause")}
    return runs | {"end_ns": pieces["end_ns"][np.append(begins[1:], True)]}
