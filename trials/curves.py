"""Whether one run's numbers, such as its losses, lie as near to another's as rounding or chance allows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Curve = NDArray[np.float64]

STRETCHES = 4  # each is judged by itself, so that a late difference is not lost in the mean
SHORTEST_STRETCH = 4
TIMES_NOISE, TIMES_ERROR, TIMES_FOR_ONE = 3, 4, 30
NEAR_ZERO = 0.01  # of the usual size; a smaller value has no digits of its own to compare


class Distance(NamedTuple):
    off_by: float  # as a share, in the worst stretch
    first: int | None  # the position from which they differ, if they do by more than is allowed


def shares(first: Curve, second: Curve, near_zero: float = NEAR_ZERO) -> Curve:
    """How far the second is above the first, at each position that both have."""
    a, b = first[: len(second)], second[: len(first)]
    sizes = np.abs(a[np.isfinite(a)])
    least = max(near_zero * float(np.median(sizes)) if len(sizes) else 0, 1e-300)
    with np.errstate(invalid="ignore"):
        found = (b - a) / np.maximum(np.maximum(np.abs(a), np.abs(b)), least)
    found[~np.isfinite(found)] = np.inf  # no chance excuses a run that has broken down
    found[(a == b) | (np.isnan(a) & np.isnan(b))] = 0
    return found


def _stretches(values: Curve) -> list[Curve]:
    return np.array_split(values, min(STRETCHES, max(len(values) // SHORTEST_STRETCH, 1)))


def _worst(values: Curve) -> float:
    return max(abs(float(part.mean())) for part in _stretches(values)) if len(values) else 0.0


def _finite(values: Curve) -> Curve:
    return np.minimum(values, 1)


def value_by_value(off: Curve, noises: Sequence[Curve], rounding: float) -> Distance:
    """For runs with the same random numbers. `noises` are how far repeats of the plain run are off."""
    off = np.abs(off)
    allowed = rounding + TIMES_NOISE * max((_worst(np.abs(_finite(each))) for each in noises), default=0)
    is_near = _worst(off) <= allowed and off.max(initial=0) <= TIMES_FOR_ONE * allowed
    return Distance(_worst(_finite(off)), None if is_near else int(np.argmax(off > allowed)))


def on_average(off: Curve, chances: Sequence[Curve], rounding: float) -> Distance:
    """For runs with other random numbers: single values may differ, but no stretch may lie higher or lower.

    `chances` are how far the plain run is off when it gets other numbers too.
    """
    chances = [_finite(each) for each in chances if len(each)]
    if not chances or not len(off):
        return value_by_value(off, [], rounding)
    parts = _stretches(off)
    error = max(float(each.std()) for each in chances) / np.sqrt(len(parts[-1]))
    allowed = rounding + max(TIMES_ERROR * error, TIMES_NOISE * max(map(_worst, chances)))
    beyond = (sum(map(len, parts[:at])) for at, part in enumerate(parts) if abs(part.mean()) > allowed)
    return Distance(_worst(_finite(off)), next(beyond, None))
