"""Finds the loops in which a thread asks again and again whether the GPU is done. waits.sql judges them."""

import numpy as np

from whyidle.analyze.events import intervals
from whyidle.analyze.events.spans import Spans
from whyidle.analyze.storage.database import Database

# Two polls in a row may ask about two different events, so they do not make a loop.
MIN_POLLS = 3


def find_loops(db: Database, spans: Spans) -> None:
    """Fill the tables `polls`, with each call of a loop, and `polling_loops`."""
    db.ask("events/polling.prepare")
    if not spans.has("poll"):
        return
    # torch's allocator asks once about each of its events, within the op that allocates.
    is_aten = np.array([label.name.startswith("aten::") for label in spans.labels])
    polls = np.flatnonzero(spans.where(roles=("poll",)))
    callers = spans.parent[polls]
    polls = polls[(spans.outermost_call[polls] == polls) & ~(is_aten[spans.label[callers]] & (callers >= 0))]
    if len(polls) < MIN_POLLS:
        return
    # A loop ends at any op, and at any API call except a trivial one such as cudaGetDevice.
    is_work = spans.where(kinds=("op", "api")) & ~spans.where(roles=("poll", "api"))
    work_before = np.zeros(len(polls), np.int64)
    threads = spans.thread[polls]
    for thread in np.unique(threads).tolist():
        own = threads == thread
        for layer in spans.layers(thread):
            work_before[own] += np.searchsorted(spans.start[layer][is_work[layer]], spans.start[polls[own]])
    loop = np.cumsum(intervals.changes(threads) | intervals.changes(work_before))
    is_loop = np.bincount(loop)[loop] >= MIN_POLLS
    db.append("polls", {"span_id": polls[is_loop], "loop": loop[is_loop]})
    db.ask("events/polling.loops")
