"""Evens out the time in which a crowded machine kept the program from a core.

The system takes a core away for milliseconds at a time, wherever the program happens to be. Over a whole run
that slows all code alike. But a recording has only a few such stalls, and each makes one tiny call look slow.
"""

import numpy as np

from whyidle.analyze.events import Events, intervals
from whyidle.analyze.host.stacks import Stacks
from whyidle.analyze.replay.graph import Graph
from whyidle.analyze.results.parts import CAUSE_CODE
from whyidle.analyze.storage.arrays import Array
from whyidle.analyze.whole_run import activities

SHORTEST_SLICE_NS = 500_000
LEAST_LOST_SHARE = 0.02


def even_out(events: Events, graph: Graph, stacks: Stacks) -> Array | None:
    """A factor for each of the host's segments, which leaves their sum as it is. None if nothing was lost."""
    ran, waited = (events.number(f"capture.{what}_percent") or 0 for what in ("cpu", "core_wait"))
    lost_share = waited / max(ran + waited, 1)
    if lost_share < LEAST_LOST_SHARE:
        return None
    lengths = graph.segment_lengths(slice(0, len(graph.host.stack)))
    waits = stacks.under(stacks.of("sleep") | stacks.labelled(activities.blocks))[graph.host.stack]
    computes = np.isin(graph.host.cause, [CAUSE_CODE["dispatch"], CAUSE_CODE["host_code"]]) & ~waits
    at = np.flatnonzero(computes & (lengths > 0))
    usual = _usual_lengths(at, lengths[at], graph.host.stack)
    # A call that is always long bears its fair share of the stalls as it is.
    at, usual = at[usual < SHORTEST_SLICE_NS], usual[usual < SHORTEST_SLICE_NS]
    recorded = lengths[at]
    stalls = np.where(recorded - usual >= SHORTEST_SLICE_NS, recorded - usual, 0)
    if not stalls.any():
        return None
    kept = recorded - np.minimum(stalls, _longest_cut(stalls[stalls > 0], lost_share * recorded.sum()))
    factors = np.ones(len(lengths), np.float32)
    factors[at] = kept / recorded * (recorded.sum() / kept.sum())
    return factors


def _usual_lengths(segments: Array, lengths: Array, stack: Array) -> Array:
    """For each segment, the median length of those with its stack, between the same two stacks."""
    around = [stack.take(segments + offset, mode="clip") for offset in (-1, 0, 1)]
    order = np.lexsort((lengths, *around))
    starts = np.flatnonzero(np.any([intervals.changes(each[order]) for each in around], axis=0))
    sizes = np.diff(starts, append=len(order))
    usual = np.empty_like(lengths)
    usual[order] = np.repeat(lengths[order[starts + (sizes - 1) // 2]], sizes)
    return usual


def _longest_cut(stalls: Array, lost_ns: float) -> float:
    """How much to cut from each stall so that `lost_ns` go in all. What is left is the program's own."""
    ordered = np.sort(stalls)
    longer_ones = np.arange(len(ordered))[::-1]
    cut_in_all = np.cumsum(ordered) + ordered * longer_ones
    return float(np.interp(lost_ns, np.append(0, cut_in_all), np.append(0, ordered)))
