"""What makes a run's steps longer than the true ones: a profiler's after-effect, and a slow first pass."""

from collections.abc import Iterable

import numpy as np

from whyidle.analyze.storage.arrays import Array
from whyidle.analyze.whole_run.pauses import StepRow

# The steps on either side of the profile are compared over at least this long, and this many.
NEAR_NS, NEAR_STEPS = 500_000_000, 10
# A smaller slowdown may be chance. Up to 1.32 was measured on a GPU, so a larger one has another cause too.
LEAST_SLOWDOWN, MOST_SLOWDOWN = 1.05, 1.5
# Steps that end up this near to the first ones after the profile have not changed since.
DRIFT = 0.1
# A first pass is this many times as slow as the rest, which has this many steps and this share of the time.
FIRST_PASS_FACTOR, STEADY_STEPS, STEADY_SHARE = 1.7, 20, 0.05


def mean_step(rows: Iterable[StepRow]) -> float:
    times = [(row.true_ns, row.steps) for row in rows]
    return sum(ns for ns, _ in times) / max(sum(steps for _, steps in times), 1)


def shorten(rows: list[StepRow], step_ns: float) -> None:
    """Bring their mean step down to that. They may be long and short by turns, so all shrink alike."""
    share = 1 - step_ns / max(mean_step(rows), step_ns, 1)
    for row in rows:
        row.lost_ns += round(row.true_ns * share)


def _nearest(rows: list[StepRow]) -> list[StepRow]:
    """The first of these rows, in whole groups, that are enough to time a step."""
    ns = steps = 0
    for at, row in enumerate(rows):
        if ns >= NEAR_NS and steps >= NEAR_STEPS and row.group != rows[at - 1].group:
            return rows[:at]
        ns, steps = ns + row.ns, steps + row.steps
    return rows


def slowdown(before_ns: float, at_once_ns: float, overall_ns: float) -> float:
    """How many times as long the steps take since the profile. Any later growth is the program's own."""
    after_ns = overall_ns if abs(overall_ns - at_once_ns) <= DRIFT * at_once_ns else at_once_ns
    factor = after_ns / max(before_ns, 1)
    return min(factor, MOST_SLOWDOWN) if factor >= LEAST_SLOWDOWN else 1


def take_out_profiler(rows: list[StepRow], timed_ns: int, gpu_step_ns: int, on_gpu: bool) -> float:
    """A profiler lengthens the steps that it records, and on a GPU all later ones. Returns by what factor."""
    first = next((row for row in rows if row.profiled), None)
    if first is None:
        return 1

    def pace(some: list[StepRow]) -> float:
        return max(mean_step(some) or timed_ns, gpu_step_ns)

    plain = [row for row in rows if not (row.profiled or row.pause_ns)]
    before_ns = pace(_nearest([row for row in reversed(plain) if row.group < first.group]))
    after = [row for row in plain if row.group > first.group]
    factor = slowdown(before_ns, pace(_nearest(after)), pace(after)) if on_gpu and after else 1
    shorten([row for row in rows if row.profiled], before_ns)
    for row in rows:
        if row.group > first.group and not row.profiled:
            row.lost_ns = round(row.true_ns * (1 - 1 / factor))
    return factor


def steady_part(rows: list[StepRow], gpu_step_ns: int) -> list[StepRow]:
    """The rows after a lasting drop in the steps' length, as when a cache is full; or else all rows."""
    if len(rows) < 2:
        return rows
    steps = np.array([row.steps for row in rows], float)
    ns = np.maximum([row.true_ns for row in rows], gpu_step_ns * steps).clip(1)
    # Cut where the two sides' mean lengths, on a scale of ratios, differ most surely.
    logs = steps * np.log(ns / steps)
    early = np.cumsum(steps)[:-1]
    late = steps.sum() - early
    drop = np.cumsum(logs)[:-1] / early - (logs.sum() - np.cumsum(logs)[:-1]) / late
    cut = int(np.argmax(drop * np.sqrt(early * late) * (np.diff([row.group for row in rows]) > 0))) + 1
    is_long_enough = late[cut - 1] >= STEADY_STEPS and ns[cut:].sum() >= STEADY_SHARE * ns.sum()

    # Steps that are slow and quick by turns have no first pass, so each stretch of both sides counts.
    slowest_later_ns = max(_stretches(ns[cut:], steps[cut:], 3))
    lasts = (
        ns[:cut].sum() / steps[:cut].sum() >= FIRST_PASS_FACTOR * slowest_later_ns
        and min(_stretches(ns[:cut], steps[:cut], 6)) >= LEAST_SLOWDOWN * slowest_later_ns
    )
    return rows[cut:] if is_long_enough and lasts and early[cut - 1] >= NEAR_STEPS else rows


def _stretches(ns: Array, steps: Array, count: int) -> list[float]:
    """The mean step in each of `count` stretches with about as many steps."""
    stretch = (np.cumsum(steps) - steps) * count // steps.sum()
    return [ns[stretch == each].sum() / steps[stretch == each].sum() for each in np.unique(stretch)]
