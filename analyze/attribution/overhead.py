"""Sums host, blocked, device and idle time up the tree of call stacks."""

import re

import numpy as np

from whyidle.analyze.events import intervals
from whyidle.analyze.events.spans import LOWER_KINDS, Spans
from whyidle.analyze.host.stacks import Stacks
from whyidle.analyze.results import CALL_TABLES, MAX_ROWS, Op
from whyidle.analyze.storage.arrays import Array, Columns
from whyidle.analyze.storage.database import Database


def measure(db: Database, spans: Spans, stacks: Stacks, idle: Array) -> None:
    """Create the host overhead tables. `idle` is the idle time with each stack innermost."""
    size = len(stacks.all)
    rows = db.columns("attribution/overhead.by_stack")
    own = {key: intervals.totals(rows["stack_id"], rows[key], size) for key in rows if key != "stack_id"}
    own["idle_ns"] = idle
    total = {key: stacks.inclusive(own[key]) for key in ("blocked_ns", "device_ns", "idle_ns")}
    total["host_ns"] = np.maximum(own["ns"] - total["blocked_ns"], 0)
    parent = np.append(stacks.parent, -1)
    total["cpu_ns"] = np.maximum(
        total["host_ns"] - stacks.inclusive(_asleep(db, spans, stacks, own, parent)), 0
    )
    op = stacks.nearest(stacks.of("op"))
    op = np.where(op >= 0, op, stacks.nearest(stacks.of("range")))
    label = np.append(stacks.label, -1)
    shared = {
        "stack_id": np.arange(size),
        "parent_id": parent,
        "forward_id": stacks.forward,
        "label_id": label,
        "op_label_id": label[op],
        "caller_label_id": label[_callers(stacks, parent)],
        "recursive": _is_recursive(stacks, stacks.label),
        "is_ours": stacks.mask(lambda stack: stack.author == "ours" and stack.label.kind == "python"),
        "calls": own["calls"],
    }

    def register(name: str, figures: Columns, caller: Array, counts: Array) -> None:
        """Show the figures to SQL. A stack marked in `counts` is taken out of its `caller`'s self time."""
        columns = shared | figures
        for key in ("host_ns", "cpu_ns"):
            in_callees = intervals.totals(caller, figures[key] * counts, size)
            columns[f"self_{key}"] = np.maximum(figures[key] - in_callees, 0)
        db.connection.register(name, {key: column[:-1] for key, column in columns.items()})

    # A launch call stays part of its op's own cost.
    is_call = stacks.of(*LOWER_KINDS)
    register("stack_figures", total, parent, is_call == is_call[parent])
    # A module's time includes the backward pass of its ops. Its self time leaves out only its submodules.
    is_module = stacks.of("module")
    module = stacks.nearest(is_module)
    owner = np.where(module < 0, stacks.forward, -1)
    with_backward = {
        key: ns + stacks.inclusive(intervals.totals(owner, ns, size)) for key, ns in total.items()
    }
    numbers: dict[str, int] = {}  # of each class, whose name is a module's without its serial number
    types = [numbers.setdefault(re.sub(r"_\d+$", "", each.name), len(numbers)) for each in spans.labels]
    own_type = np.where(is_module[:-1], np.array(types, int)[stacks.label], -1)
    with_backward["within_own_type"] = _is_recursive(stacks, own_type)
    register("module_figures", with_backward, module[parent], is_module)
    db.ask("attribution/overhead.prepare")


def costliest(db: Database) -> dict[str, list[Op]]:
    """Return the costliest rows of each table."""
    rows: dict[str, list[Op]] = {kind: [] for kind in CALL_TABLES.values()}
    for row in db.dicts("attribution/overhead.top", limit=MAX_ROWS):
        rows[row.pop("kind")].append(Op(**row))
    return {table: rows[kind] for table, kind in CALL_TABLES.items()} | {
        "ops": rows["op"] or rows["range"] or rows["api"]
    }


def _asleep(db: Database, spans: Spans, stacks: Stacks, own: Columns, parent: Array) -> Array:
    """Each stack's own time in which its thread sleeps, or waits for something other than the GPU."""
    size = len(stacks.all)
    sleeps = np.append(
        np.isin(stacks.label, db.columns("attribution/overhead.waiting_labels")["label_id"]), False
    )
    # A thread that fell asleep before the recording has no record of the call that it sleeps in: its
    # innermost frame lasts throughout, and calls nothing.
    if any(label.kind == "python" for label in spans.labels):
        lasting = db.columns("attribution/overhead.lasting_frames")["span_id"]
        sleeps[spans.stack[np.setdiff1d(lasting, spans.parent[np.isin(spans.parent, lasting)])]] = True
    # A wait within a call to the driver is already counted, as blocked time.
    sleeps &= ~stacks.under(stacks.of("api"))
    return np.asarray(sleeps * np.maximum(own["ns"] - intervals.totals(parent, own["ns"], size), 0))


def _callers(stacks: Stacks, parent: Array) -> Array:
    """Find the nearest caller that a user would know: their code or a module, else a range, else any."""
    known = stacks.nearest(stacks.of("user", "module"))
    ranges = stacks.nearest(stacks.of("range"))
    # A backward op is called from where its forward op was.
    callers = np.where(stacks.forward_op >= 0, known[stacks.forward_op], -1)
    for candidates in (known[parent], ranges[parent], parent):
        callers = np.where(callers >= 0, callers, candidates)
    return callers


def _is_recursive(stacks: Stacks, kinds: Array) -> Array:
    """Whether each stack has a caller with the same value in `kinds`. The value -1 never matches."""
    recursive = np.zeros(len(stacks.all), bool)
    rows = np.flatnonzero((stacks.parent >= 0) & (kinds >= 0))
    caller = stacks.parent[rows]
    while len(rows):
        recursive[rows] = kinds[caller] == kinds[rows]
        going = ~recursive[rows] & (stacks.parent[caller] >= 0)
        rows, caller = rows[going], stacks.parent[caller[going]]
    return recursive
