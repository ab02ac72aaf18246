"""Sums host, blocked, device and idle time up the tree of call stacks."""

import numpy as np

from whyidle.analyze.events import intervals
from whyidle.analyze.events.spans import LOWER_KINDS
from whyidle.analyze.host.stacks import Stacks
from whyidle.analyze.storage.database import Array, Columns, Database


def measure(db: Database, stacks: Stacks, idle: Array) -> None:
    """Create the host overhead tables. `idle` is the idle time with each stack innermost."""
    size = len(stacks.all)
    rows = db.columns("attribution/overhead.by_stack")
    own = {key: intervals.totals(rows["stack_id"], rows[key], size) for key in rows if key != "stack_id"}
    own["idle_ns"] = idle
    total = {key: stacks.inclusive(own[key]) for key in ("blocked_ns", "device_ns", "idle_ns")}
    total["host_ns"] = np.maximum(own["ns"] - total["blocked_ns"], 0)
    parent = np.append(stacks.parent, -1)
    forward = np.array([stack.forward.id if stack.forward else -1 for stack in stacks.all])
    op = stacks.nearest(stacks.mask(lambda stack: stack.label.kind == "op"))
    op = np.where(op >= 0, op, stacks.nearest(stacks.mask(lambda stack: stack.label.kind == "range")))
    shared = {
        "stack_id": np.arange(size),
        "parent_id": parent,
        "forward_id": forward,
        "label_id": np.append(stacks.label, -1),
        "op_label_id": np.append(stacks.label, -1)[op],
        "recursive": np.append(_is_recursive(stacks), False),
        "is_ours": stacks.mask(lambda stack: stack.author == "ours" and stack.label.kind == "python"),
        "calls": own["calls"],
    }

    def register(name: str, figures: Columns, caller: Array, counts: Array) -> None:
        """Self time leaves out each stack that `counts` from its `caller`."""
        host = figures["host_ns"]
        self_host = np.maximum(host - intervals.totals(caller, host * counts, size), 0)
        columns = shared | figures | {"self_host_ns": self_host}
        db.connection.register(name, {key: column[:-1] for key, column in columns.items()})

    # A launch call stays part of its op's own cost.
    is_call = stacks.mask(lambda stack: stack.label.kind in LOWER_KINDS)
    register("stack_figures", total, parent, is_call == is_call[parent])
    # A module also answers for its ops' backward pass, and its own time is all that is not in its submodules.
    is_module = stacks.mask(lambda stack: stack.label.role == "module")
    module = stacks.nearest(is_module)
    owner = np.where(module < 0, forward, -1)
    with_backward = {
        key: ns + stacks.inclusive(intervals.totals(owner, ns, size)) for key, ns in total.items()
    }
    register("module_figures", with_backward, module[parent], is_module)
    db.ask("attribution/overhead.prepare")


def _is_recursive(stacks: Stacks) -> Array:
    recursive = np.zeros(len(stacks.parent), bool)
    rows = np.flatnonzero(stacks.parent >= 0)
    caller = stacks.parent[rows]
    while len(rows):
        recursive[rows] = stacks.label[caller] == stacks.label[rows]
        going = ~recursive[rows] & (stacks.parent[caller] >= 0)
        rows, caller = rows[going], stacks.parent[caller[going]]
    return recursive
