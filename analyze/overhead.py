"""Sums host, blocked, device and idle time up the tree of call stacks."""

import numpy as np

from whyidle.analyze import intervals
from whyidle.analyze.database import Array, Database
from whyidle.analyze.stacks import CAUSES, Stack, Stacks


def measure(db: Database, stacks: Stacks) -> Array:
    """Create the host overhead tables. Returns the busiest device's idle time by cause and innermost stack."""
    size = len(stacks.all)
    rows = db.columns("overhead.by_stack")
    own = {key: intervals.totals(rows["stack_id"], rows[key], size) for key in rows if key != "stack_id"}
    rows = db.columns("attribution.by_stack")
    idle = np.zeros((len(CAUSES), size), np.int64)
    np.add.at(idle, (rows["cause"], rows["stack_id"]), rows["idle_ns"])
    blocked = stacks.inclusive(own["blocked_ns"])
    host = np.maximum(own["ns"] - blocked, 0)
    in_callees = intervals.totals(np.array([_self_time_owner(stack) for stack in stacks.all]), host, size)
    figures = {
        "stack_id": np.arange(size),
        "forward_id": np.array([stack.forward.id if stack.forward else -1 for stack in stacks.all]),
        "op_label_id": np.append(stacks.label, -1)[_launching_ops(stacks)],
        "calls": own["calls"],
        "host_ns": host,
        "self_host_ns": np.maximum(host - in_callees, 0),
        "blocked_ns": blocked,
        "device_ns": stacks.inclusive(own["device_ns"]),
        "idle_ns": stacks.inclusive(idle.sum(axis=0)),
    }
    tree = {"parent_id": stacks.parent, "label_id": stacks.label, "recursive": _is_recursive(stacks)}
    db.connection.register("stack_figures", tree | {key: column[:-1] for key, column in figures.items()})
    db.ask("overhead.prepare")
    return idle


def _self_time_owner(stack: Stack) -> int:
    """The caller whose self time leaves this stack out. A launch call stays part of its op's own cost."""
    parent = stack.parent
    if parent is None or (
        stack.label.kind in ("api", "os", "overhead") and stack.label.kind != parent.label.kind
    ):
        return -1
    if stack.label.role == "module":  # a module's own time is all that is not in its submodules
        return next((caller.id for caller in parent.path() if caller.label.role == "module"), -1)
    if parent.label.role == "module":
        return -1
    return parent.id


def _launching_ops(stacks: Stacks) -> list[int]:
    """The innermost op around each stack, else the innermost range."""
    found = [-1] * len(stacks.all)
    for stack in stacks.all[:-1]:
        above = found[stack.parent.id if stack.parent else -1]
        is_op = stack.label.kind == "op" or (
            stack.label.kind == "range" and stacks.all[above].label.kind != "op"
        )
        found[stack.id] = stack.id if is_op else above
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
