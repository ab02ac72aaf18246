"""Each side's time in parts that add up, and how much of a difference is chance."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Sequence

from whyidle.analyze.comparison.results import Judged, Part
from whyidle.analyze.comparison.run import ComparedRun
from whyidle.analyze.results import selection
from whyidle.analyze.results.parts import COMPARED_PARTS

# With fewer steps than this, quartiles cannot measure the noise.
MIN_STEPS = 3
# Two runs of one program differ by this share, even if the steps within each run are all alike.
LEAST_NOISE = 0.01
TOTAL = "total"

Steps = list[dict[str, int]]  # the time of each part in each step


def samples(run: ComparedRun, by_step: bool) -> Steps:
    """The parts of each step, or of the window as one."""
    if by_step:
        return [step.parts for step in run.report.steps]
    return [selection.parts(run.report, run.device)]


def totals(steps: Steps) -> list[int]:
    return [sum(step.values()) for step in steps]


def median_step(steps: Steps) -> Counter[str]:
    """The middle step's parts, or the mean of the middle two in whole nanoseconds that still add up."""
    ordered = sorted(steps, key=lambda step: sum(step.values()))
    twice = Counter(ordered[(len(ordered) - 1) // 2]) + Counter(ordered[len(ordered) // 2])
    parts = Counter({part: ns // 2 for part, ns in twice.items()})
    odd = sorted(part for part, ns in twice.items() if ns % 2)
    parts.update(odd[: round(twice.total() / 2) - parts.total()])
    return parts


def mean_step(steps: Steps) -> Counter[str]:
    sums: Counter[str] = Counter()
    for step in steps:
        sums.update(step)
    return Counter({part: round(ns / len(steps)) for part, ns in sums.items()})


def noise(a: Sequence[int], b: Sequence[int]) -> int | None:
    """Estimate the 95% margin of a difference of medians. It uses quartiles, so a stall does not widen it."""
    if min(len(a), len(b)) < MIN_STEPS:
        return None
    variance = 0.0
    for values in (a, b):
        low, _, high = statistics.quantiles(values, n=4)
        variance += (0.93 * (high - low)) ** 2 / len(values)  # a median's variance, if steps are normal
    return _margin(variance, len(a) + len(b), min(statistics.median(a), statistics.median(b)))


def noise_of_means(a: Sequence[int], b: Sequence[int]) -> int | None:
    """Estimate the 95% margin of a difference of means."""
    if min(len(a), len(b)) < MIN_STEPS:
        return None
    variance = sum(statistics.variance(values) / len(values) for values in (a, b))
    return _margin(variance, len(a) + len(b), min(statistics.fmean(a), statistics.fmean(b)))


def _margin(variance: float, steps: int, usual_ns: float) -> int:
    """A 95% margin is two standard errors, and more when there are few steps, as with Student's t."""
    return round(max((2 + 3 / (steps - 2)) * math.sqrt(variance), LEAST_NOISE * usual_ns))


def by_median(a: Steps, b: Steps) -> Judged:
    return side_by_side("median", median_step(a), median_step(b), margins(a, b, noise))


def by_mean(a: Steps, b: Steps) -> Judged:
    return side_by_side("mean", mean_step(a), mean_step(b), margins(a, b, noise_of_means))


def margins(a: Steps, b: Steps, margin: Callable[[list[int], list[int]], int | None]) -> dict[str, int]:
    """Return the noise of each part and of the TOTAL, or nothing if there are too few steps."""
    found = {TOTAL: margin(totals(a), totals(b))}
    for part in {part for step in a + b for part in step}:
        found[part] = margin(*([step.get(part, 0) for step in side] for side in (a, b)))
    return {part: ns for part, ns in found.items() if ns is not None}


def side_by_side(basis: str, a: Counter[str], b: Counter[str], noise_ns: dict[str, int]) -> Judged:
    def is_noise(part: str, change: int) -> bool | None:
        return abs(change) <= noise_ns[part] if part in noise_ns else None

    parts = [
        Part(part, a[part], b[part], COMPARED_PARTS[part].where, is_noise(part, b[part] - a[part]))
        for part in sorted(a + b, key=lambda part: (-abs(b[part] - a[part]), part))
    ]
    a_ns, b_ns = a.total(), b.total()
    return Judged(basis, a_ns, b_ns, noise_ns.get(TOTAL), is_noise(TOTAL, b_ns - a_ns), parts)
