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
        until = {
            cover: intervals.time_until(edges, work[f"{cover}_from_ns"], work["end_ns"]) for cover in COVERS
        }
        steps = np.arange(1, len(edges))
        times = {f"{cover}_ns": np.diff(ns) for cover, ns in until.items()}
        db.append("busy", {"device": np.full(len(steps), device), "step": steps} | times)
