"""Where the few profiled steps are unlike the whole run, its samples say how long each place really takes.

A queue fills while the profiler starts, and so hides a wait. A function that keeps growing is still quick.
"""

import math
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from whyidle.analyze.host.stacks import Stacks
from whyidle.analyze.replay.graph import Graph
from whyidle.analyze.replay.true_step import TrueStep
from whyidle.analyze.results.parts import CAUSE_CODE
from whyidle.analyze.storage.arrays import Array
from whyidle.analyze.whole_run import waits
from whyidle.analyze.whole_run.samples import Moment, SampledStack

FEWEST_SAMPLES = 30
LEAST_DIFFERENCE = 0.05  # of a step
# With the run's mean step this near to the timed one, the profiled steps are typical but for their waits.
DRIFT = 0.1


class Spot(NamedTuple):
    """A place that a sample and a trace can both tell."""

    function: tuple[str, str] | None  # the user's innermost one, by file and name; None for data loading
    waits: bool


def spot_of(stack: SampledStack) -> Spot:
    if any(call.label.role == "input" for call in stack):
        return Spot(None, True)
    own = [(call.frame.file, call.frame.function) for call in stack if call.label.role == "user"]
    return Spot(own[-1] if own else ("", ""), waits.channel_of(stack) is not None)


def stacks_at(spot: Spot, stacks: Stacks) -> Array:
    loads = stacks.under(stacks.of("input"))
    if spot.function is None:
        return loads
    is_it = stacks.labelled(lambda label: (at := label.frame) and (at.file, at.function) == spot.function)
    waiting = stacks.under(stacks.labelled(lambda label: label.frame and waits.channel_at(label.frame)))
    return np.asarray(is_it[stacks.nearest(stacks.of("user"))] & ~loads & (waiting == spot.waits))


def pin(true: TrueStep, mean_ns: float, moments: list[Moment], graph: Graph, stacks: Stacks) -> TrueStep:
    """Returns the true step, with a factor for each of the host's segments that the samples overrule."""
    if len(moments) < FEWEST_SAMPLES:
        return true
    sampled: Counter[Spot] = Counter()
    for moment in moments:
        sampled[spot_of(moment.stack)] += moment.ns
    has_drifted = abs(mean_ns - true.ns) > DRIFT * mean_ns
    has_waits = any(waits.channel_of(moment.stack) for moment in moments)
    lengths = graph.segment_lengths(slice(0, len(graph.host.stack))) / len(graph.step_ends)
    factors, added = np.zeros(len(lengths), np.float32), 0.0
    for spot, ns in sampled.most_common(round(1 / LEAST_DIFFERENCE)):
        if not (has_drifted or (spot.waits and has_waits)):
            continue
        marked, share = stacks_at(spot, stacks), ns / sampled.total()
        runs_ops = not spot.waits and (marked & (stacks.op >= 0)).any()
        segments = marked[graph.host.stack] & (graph.host.cause != CAUSE_CODE["profiler"])
        traced = lengths[segments].sum()
        chance = 2 * math.sqrt(share * (1 - share) / len(moments))
        differs = abs(share * mean_ns - traced) >= max(LEAST_DIFFERENCE, chance) * mean_ns
        # A sample of code that launches work may have seen a wait for the GPU, which the replay works out.
        if not traced or not differs or (runs_ops and len(graph.work.anchor)):
            continue
        factors[segments] = share * mean_ns / traced
        added += share * mean_ns - traced
        if not runs_ops:  # it may have been short enough to pass for the framework's work
            graph.host.cause[segments & (graph.host.cause == CAUSE_CODE["dispatch"])] = CAUSE_CODE[
                "host_code"
            ]
    if not factors.any():
        return true
    # On a GPU a process stays slower after a profile, so the run's mean holds only as far as it is explained.
    low, high = sorted((true.ns, mean_ns))
    step_ns = min(max(true.ns + added, low), high) if len(graph.work.anchor) else mean_ns
    return replace(true, ns=round(step_ns), pinned=factors)
