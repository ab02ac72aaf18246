"""Sums host, blocked, device and idle time up the tree of call stacks."""

import numpy as np

from whyidle.analyze import intervals
from whyidle.analyze.database import Array, Database
from whyidle.analyze.spans import LOWER_KINDS
from whyidle.analyze.stacks import CAUSES, Stacks


def measure(db: Database, stacks: Stacks) -> Array:
    """Create the host overhead tables. Returns the busiest device's idle time by cause and stack."""
    size = len(stacks.all)
    rows = db.columns("overhead.by_stack")
    own = {key: intervals.totals(rows["stack_id"], rows[key], size) for key in rows if key != "stack_id"}
    rows = db.columns("attribution.by_stack")
    idle = np.zeros((len(CAUSES), size), np.int64)
    np.add.at(idle, (rows["cause"], rows["stack_id"]), rows["idle_ns"])
    blocked = stacks.inclusive(own["blocked_ns"])
    host = np.maximum(own["ns"] - blocked, 0)
    # A launch call stays part of its op's own cost. A module's own time is all that is not in its submodules.
    is_module = stacks.mask(lambda stack: stack.label.role == "module")
    is_call = stacks.mask(lambda stack: stack.label.kind in LOWER_KINDS)
    parent = np.append(stacks.parent, -1)
    in_callees = intervals.totals(parent, host * (is_call == is_call[parent]), size)
    in_submodules = intervals.totals(_nearest(stacks, is_module)[parent], host * is_module, size)
    op = _nearest(stacks, stacks.mask(lambda stack: stack.label.kind == "op"))
    op = np.where(op >= 0, op, _nearest(stacks, stacks.mask(lambda stack: stack.label.kind == "range")))
    figures = {
        "stack_id": np.arange(size),
        "forward_id": np.array([stack.forward.id if stack.forward else -1 for stack in stacks.all]),
        "op_label_id": np.append(stacks.label, -1)[op],
        "calls": own["calls"],
        "host_ns": host,
        "self_host_ns": np.maximum(host - np.where(is_module, in_submodules, in_callees), 0),
        "blocked_ns": blocked,
        "device_ns": stacks.inclusive(own["device_ns"]),
        "idle_ns": stacks.inclusive(idle.sum(axis=0)),
    }
    tree = {"parent_id": stacks.parent, "label_id": stacks.label, "recursive": _is_recursive(stacks)}
    db.connection.register("stack_figures", tree | {key: column[:-1] for key, column in figures.items()})
    db.ask("overhead.prepare")
    return idle


def _nearest(stacks: Stacks, wanted: Array) -> Array:
    """For each stack, the innermost wanted one among itself and its callers, or -1."""
    found = np.append(np.where(wanted[:-1], np.arange(len(stacks.parent)), stacks.parent), -1)
    while ((further := found[found]) != found).any():
        found = further
    return found


def _is_recursive(stacks: Stacks) -> Array:
    recursive = np.zeros(len(stacks.parent), bool)
    rows = np.flatnonzero(stacks.parent >= 0)
    caller = stacks.parent[rows]
    while len(rows):
        recursive[rows] = stacks.label[caller] == stacks.label[rows]
        going = ~recursive[rows] & (stacks.parent[caller] >= 0)
        rows, caller = rows[going], stacks.parent[caller[going]]
    return recursive
