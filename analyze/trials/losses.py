"""Whether a run with a fix has the losses of a run without it, from the same seed."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

Values = Sequence[tuple[int, float]]  # each with its step

STRETCHES = 4  # each is judged by itself, so that a late difference is not lost in the mean
SHORTEST_STRETCH = 4
TIMES_CHANCE = 3
NEAR_ZERO = 0.01  # of the usual size; a smaller value has no digits of its own to compare


@dataclass(frozen=True)
class Likeness:
    results: str  # identical, close, different or unknown
    off_by: float = 0.0  # as a share, in the worst stretch
    chance: float = 0.0  # the same between runs without the fix
    first_step: int | None = None  # that differs


def compare(plain: Values, fixed: Values, repeats: Sequence[Values], rounding: float) -> Likeness:
    """`repeats` are more runs without the fix. They show how far chance alone moves the values."""
    distances = _distances(plain, fixed)
    if not distances:
        return Likeness("unknown")
    if not any(distances):
        return Likeness("identical")
    chance = max((_worst_stretch(_distances(plain, each)) for each in repeats), default=0.0)
    allowed, off_by = rounding + TIMES_CHANCE * chance, _worst_stretch(distances)
    # Large chance must not excuse a run that has broken down.
    breaks_down = _has_nan(fixed[: len(distances)]) and not any(map(_has_nan, [plain, *repeats]))
    if off_by <= allowed and not breaks_down:
        return Likeness("close", off_by, chance)
    differing = (
        at for at, (_, value) in enumerate(fixed) if distances[at] > allowed or not math.isfinite(value)
    )
    return Likeness("different", off_by, chance, fixed[next(differing)][0])


def _has_nan(values: Values) -> bool:
    return not all(math.isfinite(value) for _, value in values)


def _distances(first: Values, second: Values) -> list[float]:
    sizes = [abs(value) for _, value in first if math.isfinite(value)]
    least = NEAR_ZERO * median(sizes or [0])
    found = []
    for (_, a), (_, b) in zip(first, second, strict=False):  # one run may have more steps
        if a == b or (math.isnan(a) and math.isnan(b)):
            found.append(0.0)
        else:
            found.append(abs(a - b) / max(abs(a), abs(b), least) if math.isfinite(a - b) else 1.0)
    return found


def _worst_stretch(distances: list[float]) -> float:
    parts = min(STRETCHES, max(len(distances) // SHORTEST_STRETCH, 1))
    ends = [len(distances) * part // parts for part in range(parts + 1)]
    return max(fmean(distances[start:end] or [0]) for start, end in itertools.pairwise(ends))
