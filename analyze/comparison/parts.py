"""Each side's time in parts that add up, and how much of a difference is chance."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence

from whyidle.analyze import selection
from whyidle.analyze.comparison.results import Part
from whyidle.analyze.comparison.run import Run
from whyidle.analyze.parts import PARTS

# Quartiles of fewer steps say nothing.
MIN_STEPS = 3
# Two runs of one program differ by this much, however even each one's steps are.
LEAST_NOISE = 0.01
# One place is the answer when the next accounts for less than this much of its change.
RUNNER_UP = 0.5


def samples(run: Run, by_step: bool) -> list[dict[str, int]]:
    """The parts of each step, or of the window as one."""
    if by_step:
        return [step.parts for step in run.report.steps]
    return [selection.parts(run.report, run.device)]


def totals(steps: list[dict[str, int]]) -> list[int]:
    return [sum(step.values()) for step in steps]


def median_step(steps: list[dict[str, int]]) -> Counter[str]:
    """The middle step's parts, or the mean of the middle two in whole nanoseconds that still add up."""
    ordered = sorted(steps, key=lambda step: sum(step.values()))
    twice = Counter(ordered[(len(ordered) - 1) // 2]) + Counter(ordered[len(ordered) // 2])
    parts = Counter({part: ns // 2 for part, ns in twice.items()})
    odd = sorted(part for part, ns in twice.items() if ns % 2)
    parts.update(odd[: round(twice.total() / 2) - parts.total()])
    return parts


def noise(a: Sequence[int], b: Sequence[int]) -> int | None:
    """About the 95% margin of a difference of medians. From quartiles, so that a stall does not widen it."""
    if min(len(a), len(b)) < MIN_STEPS:
        return None
    variance = 0.0
    for values in (a, b):
        low, _, high = statistics.quantiles(values, n=4)
        variance += (0.93 * (high - low)) ** 2 / len(values)  # of a median, for a normal spread
    student = 2 + 3 / (len(a) + len(b) - 2)
    usual = min(statistics.median(a), statistics.median(b))
    return round(max(student * math.sqrt(variance), LEAST_NOISE * usual))


def split(a: list[dict[str, int]], b: list[dict[str, int]]) -> list[Part]:
    a_ns, b_ns = median_step(a), median_step(b)
    parts = []
    for part in sorted(a_ns + b_ns, key=lambda part: (-abs(b_ns[part] - a_ns[part]), part)):
        margin = noise(*([step.get(part, 0) for step in side] for side in (a, b)))
        is_noise = None if margin is None else abs(b_ns[part] - a_ns[part]) <= margin
        parts.append(Part(part, a_ns[part], b_ns[part], PARTS[part].where, is_noise))
    return parts


def places(parts: list[Part], a: Run, b: Run) -> list[str]:
    """The one or two places that make the slower side slower."""
    change = sum(part.b_ns - part.a_ns for part in parts)
    if not change:
        return []
    times = {part.part: (part.a_ns, part.b_ns)[:: 1 if change > 0 else -1] for part in parts}
    extra: Counter[str] = Counter()
    for part in parts:
        fast_ns, slow_ns = times[part.part]
        extra[part.where] += slow_ns - fast_ns
    # While the host sets the pace, longer kernels only fill idle time. The replay says how much they cost.
    fast_ns, slow_ns = times.get("compute", (0, 0))
    waits = [part for part in parts if part.where != "gpu"]
    if a.device and b.device and slow_ns > fast_ns and waits:
        slow = b if change > 0 else a
        halved = (
            next(each.saving_ns for each in slow.report.what_if if each.scenario == "gpu_2x") / slow.units
        )
        hidden = max(round(slow_ns - fast_ns - halved * max(1, 2 * (slow_ns - fast_ns) / slow_ns)), 0)
        extra["gpu"] -= hidden
        extra[max(waits, key=lambda part: times[part.part][1]).where] += hidden
    top = extra.most_common(2)
    return [place for place, ns in top if ns >= RUNNER_UP * top[0][1]]
