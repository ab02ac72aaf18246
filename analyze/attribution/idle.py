"""Lays the host's timeline over the time in which the device waited for it."""

from collections.abc import Iterator

import numpy as np

from whyidle.analyze.events import intervals
from whyidle.analyze.host.stacks import Stacks
from whyidle.analyze.host.timeline import Timeline, Timelines
from whyidle.analyze.parts import CAUSES
from whyidle.analyze.storage.database import Array, Columns, Database


def find_causes(db: Database, host: Timelines, stacks: Stacks, busiest: int | None) -> Array:
    """Fill idle_causes and step_parts. Returns the busiest device's idle time by cause and stack."""
    db.connection.execute(f"CREATE TYPE cause AS ENUM {tuple(CAUSES)}")
    db.ask("attribution/idle.prepare")
    by_stack = np.zeros((len(CAUSES), len(stacks.all)), np.int64)
    settled = db.columns("attribution/idle.settled_by_stack")
    np.add.at(by_stack, (settled["cause"], settled["stack_id"]), settled["ns"])
    runs = []
    for pieces in _pieces(db, host, stacks):
        if len(pieces["cause"]):
            ns = (pieces["end_ns"] - pieces["start_ns"]) * (
                pieces["device"] == (-1 if busiest is None else busiest)
            )
            cell = pieces["cause"].astype(int) * len(stacks.all) + pieces["stack_id"] % len(stacks.all)
            np.add.at(by_stack.reshape(-1), cell, ns)
            runs.append(_runs(pieces))
    if runs:
        db.connection.register("runs", {key: np.concatenate([each[key] for each in runs]) for key in runs[0]})
        db.ask("attribution/idle.add_runs")
        db.connection.unregister("runs")
    db.ask("attribution/idle.finish")
    return by_stack


def _overlay(late: Columns, timeline: Timeline) -> Iterator[Columns]:
    """The late intervals in pieces that each have one cause and one stack."""
    for interval, segment, start, end in intervals.cut(timeline.times, late["start_ns"], late["end_ns"]):
        yield {
            "device": late["device"][interval],
            "step": late["step"][interval],
            "start_ns": start,
            "end_ns": end,
            "stack_id": timeline.stack[segment],
            "cause": timeline.cause[segment],
        }


def _pieces(db: Database, host: Timelines, stacks: Stacks) -> Iterator[Columns]:
    for pid, thread in db.ask("attribution/idle.blamed_threads").fetchall():
        late = db.columns("attribution/idle.late", pid=pid, thread=thread)
        if thread < 0 or host.is_main(thread):
            yield from _overlay(late, host.foreground(pid))
            continue
        for pieces in _overlay(late, host.thread(thread)):
            waiting = stacks.may_be_waiting[pieces["stack_id"]]
            yield {key: column[~waiting] for key, column in pieces.items()}
            yield from _overlay(
                {key: column[waiting] for key, column in pieces.items()}, host.foreground(pid)
            )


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
