"""What recording an event usually costs the host. Kernels are not slowed."""

import numpy as np

from whyidle.analyze.events import intervals
from whyidle.analyze.host.stacks import Stacks
from whyidle.analyze.host.timeline import Timeline
from whyidle.analyze.storage.arrays import Array

# An event costs this much at its start, and again at its end. docs/accuracy.md explains the figures.
USUAL_NS = {"python": 500, "range": 3_000, "op": 3_000, "api": 2_000, "os": 500, "overhead": 0, "": 0}
# A long trace has tens of millions of segments, so each gets one byte.
UNIT_NS = 50


def by_segment(stacks: Stacks, timeline: Timeline) -> Array:
    """Each segment of the timeline bears half the cost of the event at either end of it."""
    cost = np.array([USUAL_NS[stack.label.kind] // (2 * UNIT_NS) for stack in stacks.all], np.uint8)
    depth = np.append(intervals.sum_over_ancestors(stacks.parent, np.ones(len(stacks.parent), np.int32)), 0)
    at_edges = np.zeros(len(timeline.times), np.uint8)
    for part in intervals.batches(len(timeline.stack) - 1):
        following = slice(part.start + 1, part.stop + 1)
        before, after = timeline.stack[part], timeline.stack[following]
        # The deeper of two neighbours is the call that began or ended between them.
        at_edges[following] = cost[np.where(depth[before] > depth[after], before, after)] * (before != after)
    return at_edges[:-1] + at_edges[1:]
