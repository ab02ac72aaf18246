"""Pins the time of some places in the trace, which the correction for the profiler then leaves alone.

No profiler lengthens a sleep. And where the few profiled steps are unlike the whole run, its samples say how
long a place really takes: a queue fills while the profiler starts, and so hides a wait, and a function that
keeps growing is still quick. They also know best where the recorded time is mostly the profiler's own.
A torch function mode costs more than its frames show, so taking more off them would hide it.
"""

import math
import re
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from whyidle.analyze.events.spans import Label
from whyidle.analyze.host.stacks import Stacks
from whyidle.analyze.replay import profiler_cost
from whyidle.analyze.replay.graph import Graph
from whyidle.analyze.replay.true_step import TrueStep
from whyidle.analyze.results.parts import CAUSE_CODE
from whyidle.analyze.storage.arrays import Array
from whyidle.analyze.whole_run import activities, waits
from whyidle.analyze.whole_run.run import FirstPass, RunAccount
from whyidle.analyze.whole_run.samples import Moment, SampledStack, is_loading

FEWEST_SAMPLES = 30
LEAST_DIFFERENCE = 0.05  # of a step
# With the run's mean step this near to the timed one, the profiled steps are typical but for their waits.
DRIFT = 0.1
LEAST_LEFT = 1 / 3  # what other code usually keeps of its recorded time, with no profiler
DETOUR_KEEPS = 2  # times what a mean call keeps of its recorded time, and at most all of it
GONE = 1e-9  # a factor of 0 would mean that a segment is not pinned
# Samples may miss the last 0.3 ms before an op, so they can time only a longer stretch of Python code.
SHORTEST_STRETCH_NS = 1_000_000
COMPREHENSIONS = ("<genexpr>", "<listcomp>", "<dictcomp>", "<setcomp>")


class Spot(NamedTuple):
    """A place that a sample and a trace can both tell."""

    function: tuple[str, str] | None  # the user's innermost one, by file and name; None for data loading
    waits: bool


def _is_own(label: Label) -> bool:
    """All comprehensions have the same few names, so each counts as a part of the function that it is in."""
    return label.role == "user" and label.function not in COMPREHENSIONS


def _own_functions(stack: SampledStack) -> list[tuple[str, str]]:
    return [(call.frame.file, call.frame.function) for call in stack if _is_own(call.label)]


def _functions_of(labels: list[Label]) -> set[tuple[str, str]]:
    return {(label.frame.file, label.frame.function) for label in labels if label.frame}


def spot_of(stack: SampledStack) -> Spot:
    if is_loading(stack):
        return Spot(None, True)
    own = _own_functions(stack)
    return Spot(own[-1] if own else ("", ""), waits.channel_of(stack) is not None)


def within(moments: list[Moment], labels: list[Label]) -> list[Moment]:
    """The samples of the functions that a trace has too. With no Python frames in it, that is all."""
    traced = _functions_of(labels)
    spots = ((moment, spot_of(moment.stack).function) for moment in moments)
    return [moment for moment, function in spots if not traced or function is None or function in traced]


def untraced(run: RunAccount, stacks: Stacks) -> Counter[SampledStack]:
    """A mean step's time in functions that no profiled step ran, such as those that begin after a warm-up."""
    found: Counter[SampledStack] = Counter()
    # A host that runs ahead of its GPU waits for it in just such a function, as when it logs now and then.
    if run.facts.gpu_step_ns or len(run.moments) < FEWEST_SAMPLES:
        return found
    traced, total = _functions_of(stacks.labels), max(sum(moment.ns for moment in run.moments), 1)
    for moment in run.moments:
        own = [] if is_loading(moment.stack) else _own_functions(moment.stack)
        # A trace that lacks the outermost function too does not record them all.
        if own and own[0] in traced and own[-1] not in traced:
            found[moment.stack] += moment.ns * run.step_ns // total
    return found


def stacks_at(spot: Spot, stacks: Stacks) -> Array:
    loads = stacks.under(stacks.of("input"))
    if spot.function is None:
        return loads
    is_it = stacks.labelled(lambda label: (at := label.frame) and (at.file, at.function) == spot.function)
    waiting = stacks.under(stacks.labelled(lambda label: label.frame and waits.channel_at(label.frame)))
    return np.asarray(
        is_it[stacks.nearest(is_it | stacks.labelled(_is_own))] & ~loads & (waiting == spot.waits)
    )


def detours(stacks: Stacks) -> Array:
    """The stacks in which a torch call goes through a mode's `__torch_function__`."""
    frames = stacks.of("torch_function")
    found = frames.copy()
    # The call is parsed once before the detour and once more within it.
    callers = stacks.parent[frames[:-1]]
    found[callers] |= stacks.of("builtin")[callers]
    return found


def pin(true: TrueStep, moments: list[Moment], graph: Graph, stacks: Stacks) -> TrueStep:
    """Returns the step that the trace stands for, with a factor for each of the host's pinned segments."""
    run, on_gpu = true.run, len(graph.work.anchor) > 0
    if not (run or moments or stacks.of("sleep").any() or stacks.of("torch_function").any()):
        return true
    mean_ns = run.step_ns if run else true.ns
    lengths = graph.segment_lengths(slice(0, len(graph.host.stack))) / len(graph.step_ends)
    if true.evened_out is not None:
        lengths *= true.evened_out
    factors = _pin_sleeps(mean_ns, lengths, graph, stacks)
    if run and run.serves:  # its waiting is a phase of its own
        factors[stacks.under(stacks.labelled(activities.blocks))[graph.host.stack]] = GONE
    if run and run.first_pass and run.first_pass.was_profiled:
        _shorten_to_steady(run.first_pass, factors, graph, stacks)
        true = replace(true, rough=on_gpu)
    added = _follow_samples(true.ns, mean_ns, moments, lengths, factors, graph, stacks)
    # What the run's steps take beyond the timed ones, the trace stands for only as far as samples explain it.
    explained = true.ns + max(added or 0, 0)
    if added is not None and not on_gpu:
        explained = mean_ns - (untraced(run, stacks).total() if run else 0)
    step_ns = mean_ns if mean_ns <= (1 + DRIFT) * explained else explained
    factors[detours(stacks)[graph.host.stack]] = min(DETOUR_KEEPS * step_ns / max(lengths.sum(), 1), 1)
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
        marked, share = stacks_at(spot, stacks), ns / sampled.total()
        runs_ops = not spot.waits and (marked & (stacks.op >= 0)).any()
        segments = marked[graph.host.stack] & (graph.host.cause != CAUSE_CODE["profiler"])
        is_drowned = not runs_ops and _is_drowned(segments, share * mean_ns, lengths, graph, stacks)
        if not (has_drifted or is_drowned or (spot.waits and has_waits)):
            continue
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


def _is_drowned(segments: Array, sampled_ns: float, lengths: Array, graph: Graph, stacks: Stacks) -> bool:
    """Whether the profiler's cost is most of these segments, so that what remains would be a guess.

    That is so for code with very many small calls, as a generator has.
    """
    steps = len(graph.step_ends)
    cost = np.minimum(graph.recording_cost[segments] * (profiler_cost.UNIT_NS / steps), lengths[segments])
    if 2 * cost.sum() <= lengths[segments].sum():
        return False
    ops_before = np.cumsum(stacks.op[graph.host.stack] >= 0)[segments & (lengths > 0)]
    return sampled_ns >= SHORTEST_STRETCH_NS * len(np.unique(ops_before)) / steps
