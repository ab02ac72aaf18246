"""Each device's busy time in each step."""

import numpy as np

from whyidle.analyze.events import intervals
from whyidle.analyze.storage.arrays import Array
from whyidle.analyze.storage.database import Database

# Where kinds of work overlap, computing counts first, then copies, then collectives, which spin as they wait.
COVERS = ("busy", "local", "compute")


def measure(db: Database, edges: Array, devices: list[int]) -> None:
    """Fill the table `busy`. Step i lasts from edges[i - 1] to edges[i]."""
    for device in devices:
        work = db.columns("attribution/idle.added", device=device)
        until = {cover: _time_until(edges, work[f"{cover}_from_ns"], work["end_ns"]) for cover in COVERS}
        steps = np.arange(1, len(edges))
        times = {f"{cover}_ns": np.diff(ns) for cover, ns in until.items()}
        db.append("busy", {"device": np.full(len(steps), device), "step": steps} | times)


def _time_until(moments: Array, starts: Array, ends: Array) -> Array:
    """How much of some intervals lies before each moment. Those with a length are in order, and apart."""
    has_length = starts < ends
    starts, ends = starts[has_length], ends[has_length]
    begun = np.searchsorted(starts, moments)
    whole = np.append(0, np.cumsum(ends - starts))[begun]
    return np.asarray(whole - (np.append(-intervals.NEVER, ends)[begun] - moments).clip(0))
