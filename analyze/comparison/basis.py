"""Chooses the one pair of times that a comparison speaks of."""

import statistics
from dataclasses import replace

from whyidle.analyze.comparison import parts, unprofiled
from whyidle.analyze.comparison.results import Judged
from whyidle.analyze.comparison.run import ComparedRun

# A step is a stall when it is this many times as long as every other, and moves the mean by this share.
STALL_FACTOR = 1.5
STALL_SHARE = 0.05
# Below this share of a step, it does not matter what data loading is counted as.
LOADING_SHARE = 0.02


def choose(a: ComparedRun, b: ComparedRun, by_step: bool) -> Judged:
    """Prefer the mean step: slow steps that recur are part of a program's speed, and a median hides them."""
    merged = unmarked_loading(a, b) is not None
    old, new = ([_merge(step, merged) for step in parts.samples(run, by_step)] for run in (a, b))
    if not by_step:
        return replace(parts.by_mean(old, new), basis="window")
    if a.report.unprofiled and b.report.unprofiled:
        first, second = (_merge(unprofiled.mean_step(run), merged) for run in (a, b))
        return unprofiled.judge(first, second, old, new, unprofiled.timed_steps(a, b))
    mean = parts.by_mean(old, new)
    # One stall would drown any difference in noise, and a recording cannot tell whether it recurs.
    if mean.within_noise and (stall_ns(a) or stall_ns(b)):
        return parts.by_median(old, new)
    return mean


def stall_ns(run: ComparedRun) -> int | None:
    """The length of the one step that is far longer than all others, if there is one."""
    lengths = sorted(step.duration_ns for step in run.report.steps)
    if len(lengths) < parts.MIN_STEPS:
        return None
    *others, longest = lengths
    moves_mean = statistics.fmean(lengths) > (1 + STALL_SHARE) * statistics.fmean(others)
    return longest if moves_mean and longest > STALL_FACTOR * others[-1] else None


def unmarked_loading(a: ComparedRun, b: ComparedRun) -> str | None:
    """Name the side that does not mark its data loading, if the other side spends time in marked loading."""
    for name, run, other in (("A", a, b), ("B", b, a)):
        [times] = parts.samples(other, by_step=False)
        if not run.marks_loading and times.get("input", 0) > LOADING_SHARE * sum(times.values()):
            return name
    return None


def _merge(step: dict[str, int], merged: bool) -> dict[str, int]:
    if not merged:
        return step
    rest = dict(step)
    together = rest.pop("input", 0) + rest.pop("host_code", 0)
    return rest | {"input_or_host_code": together}
