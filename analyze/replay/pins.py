"""Pins the time of some places in the trace, which the correction for the profiler then leaves alone.

No profiler lengthens a sleep. And where the few profiled steps are unlike the whole run, its samples say how
long a place really takes: a queue fills while the profiler starts, and so hides a wait, and a function that
keeps growing is still quick.
"""

import math
import re
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from whyidle.analyze.events.spans import Label
from whyidle.analyze.host.stacks import Stacks
from whyidle.analyze.replay.graph import Graph
from whyidle.analyze.replay.true_step import TrueStep
from whyidle.analyze.results.parts import CAUSE_CODE
from whyidle.analyze.storage.arrays import Array
from whyidle.analyze.whole_run import activities, waits
from whyidle.analyze.whole_run.run import FirstPass
from whyidle.analyze.whole_run.samples import Moment, SampledStack, is_loading

FEWEST_SAMPLES = 30
LEAST_DIFFERENCE = 0.05  # of a step
# With the run's mean step this near to the timed one, the profiled steps are typical but for their waits.
DRIFT = 0.1
LEAST_LEFT = 1 / 3  # what other code usually keeps of its recorded time, with no profiler
GONE = 1e-9  # a factor of 0 would mean that a segment is not pinned


class Spot(NamedTuple):
    """A place that a sample and a trace can both tell."""

    function: tuple[str, str] | None  # the user's innermost one, by file and name; None for data loading
    waits: bool


def spot_of(stack: SampledStack) -> Spot:
    if is_loading(stack):
        return Spot(None, True)
    own = [(call.frame.file, call.frame.function) for call in stack if call.label.role == "user"]
    return Spot(own[-1] if own else ("", ""), waits.channel_of(stack) is not None)


def within(moments: list[Moment], labels: list[Label]) -> list[Moment]:
    """The samples of the functions that a trace has too. With no Python frames in it, that is all."""
    traced = {(label.frame.file, label.frame.function) for label in labels if label.frame}
    spots = ((moment, spot_of(moment.stack).function) for moment in moments)
    return [moment for moment, function in spots if not traced or function is None or function in traced]


def stacks_at(spot: Spot, stacks: Stacks) -> Array:
    loads = stacks.under(stacks.of("input"))
    if spot.function is None:
        return loads
    is_it = stacks.labelled(lambda label: (at := label.frame) and (at.file, at.function) == spot.function)
    waiting = stacks.under(stacks.labelled(lambda label: label.frame and waits.channel_at(label.frame)))
    return np.asarray(is_it[stacks.nearest(stacks.of("user"))] & ~loads & (waiting == spot.waits))


def pin(true: TrueStep, moments: list[Moment], graph: Graph, stacks: Stacks) -> TrueStep:
    """Returns the step that the trace stands for, with a factor for each of the host's pinned segments."""
    run, on_gpu = true.run, len(graph.work.anchor) > 0
    if not (run or moments or stacks.of("sleep").any()):
        return true
    mean_ns = run.step_ns if run else true.ns
    lengths = graph.segment_lengths(slice(0, len(graph.host.stack))) / len(graph.step_ends)
    factors = _pin_sleeps(mean_ns, lengths, graph, stacks)
    if run and run.serves:  # its waiting is a phase of its own
        factors[stacks.under(stacks.labelled(activities.blocks))[graph.host.stack]] = GONE
    if run and run.first_pass and run.first_pass.was_profiled:
        _shorten_to_steady(run.first_pass, factors, graph, stacks)
        true = replace(true, rough=on_gpu)
    added = _follow_samples(true.ns, mean_ns, moments, lengths, factors, graph, stacks)
    # What the run's steps take beyond the timed ones, the trace stands for only as far as samples explain it.
    explained = true.ns + max(added or 0, 0) if on_gpu or added is None else mean_ns
    step_ns = mean_ns if mean_ns <= (1 + DRIFT) * explained else explained
    return replace(true, ns=round(step_ns), pinned=factors if factors.any() else None)


def _pin_sleeps(mean_ns: int, lengths: Array, graph: Graph, stacks: Stacks) -> Array:
    """On a busy machine a few sleeps end late. They are cut where they would leave the other code no time."""
    sleeps = stacks.under(stacks.of("sleep"))[graph.host.stack]
    factors = sleeps.astype(np.float32)
    too_much = lengths[sleeps].sum() + LEAST_LEFT * lengths[~sleeps].sum() - mean_ns
    if too_much > 0:
        at = np.flatnonzero(sleeps & (lengths > 0))
        slept, stack, late = lengths[at], graph.host.stack[at], np.zeros(len(at))
        for same in (stack == each for each in np.unique(stack)):
            late[same] = np.maximum(slept[same] - np.median(slept[same]), 0)
        if late.any():
            factors[at] -= late / slept * min(min(too_much, DRIFT * mean_ns) / late.sum(), 1)
    return factors * bool((lengths * factors).sum() <= mean_ns)


def _shorten_to_steady(first: FirstPass, factors: Array, graph: Graph, stacks: Stacks) -> None:
    """The trace is of a slow first pass. Each function that made it slow gets its later time."""

    def by_function(samples: Counter[SampledStack]) -> Counter[str]:
        times: Counter[str] = Counter()
        for stack, ns in samples.items():
            times[stack[-1].label.name if stack else ""] += ns
        return times

    early, steady = by_function(first.stacks), by_function(first.steady_stacks)
    innermost = stacks.nearest(stacks.labelled(lambda label: label.frame))
    for name, ns in (early - steady).items():
        if ns >= LEAST_DIFFERENCE * first.step_ns:
            inside = stacks.named(re.escape(name) + "$")[innermost]
            factors[inside[graph.host.stack]] = max(steady[name] / early[name], GONE)


def _follow_samples(
    timed_ns: int,
    mean_ns: int,
    moments: list[Moment],
    lengths: Array,
    factors: Array,
    graph: Graph,
    stacks: Stacks,
) -> float | None:
    """Pin each place that the samples overrule. Returns the time that this adds, if there is any such."""
    sampled: Counter[Spot] = Counter()
    for moment in moments if len(moments) >= FEWEST_SAMPLES else []:
        sampled[spot_of(moment.stack)] += moment.ns
    has_drifted = abs(mean_ns - timed_ns) > DRIFT * mean_ns
    has_waits = any(waits.channel_of(moment.stack) for moment in moments)
    added = []
    for spot, ns in sampled.most_common(round(1 / LEAST_DIFFERENCE)):
        if not (has_drifted or (spot.waits and has_waits)):
            continue
        marked, share = stacks_at(spot, stacks), ns / sampled.total()
        runs_ops = not spot.waits and (marked & (stacks.op >= 0)).any()
        segments = marked[graph.host.stack] & (graph.host.cause != CAUSE_CODE["profiler"])
        so_far = np.where(factors[segments] > 0, factors[segments], 1)
        traced = (lengths[segments] * so_far).sum()
        chance = 2 * math.sqrt(share * (1 - share) / len(moments))
        differs = abs(share * mean_ns - traced) >= max(LEAST_DIFFERENCE, chance) * mean_ns
        # A sample of code that launches work may have seen a wait for the GPU, which the replay works out.
        if not traced or not differs or (runs_ops and len(graph.work.anchor)):
            continue
        factors[segments] = so_far * share * mean_ns / traced
        added.append(share * mean_ns - traced)
        if not runs_ops:  # it may have been short enough to pass for the framework's work
            is_dispatch = segments & (graph.host.cause == CAUSE_CODE["dispatch"])
            graph.host.cause[is_dispatch] = CAUSE_CODE["host_code"]
    return sum(added) if added else None
