"""How much faster runs with a fix are than runs without, and whether more runs are needed to say so.

One run is one observation, however many steps it has: two processes differ by more than their steps do.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

# Student's t for 99%, by the number of runs. The test is made up to five times, so 95% would be too lax.
T_99 = {4: 5.84, 6: 4.03, 8: 3.50, 10: 3.25, 12: 3.11}
FEWEST_RUNS, MOST_RUNS = min(T_99), max(T_99)
# This counts as one more observation of the noise, so that four runs which agree by luck prove little.
USUAL_NOISE = 0.01
LEAST_GAIN = 0.02  # less is not worth an edit
SMALL_GAIN = 0.05  # once the gain is known to be below this, no more runs are spent on it
LARGEST_ERROR = 0.04  # a clear gain is measured until its standard error is below this


@dataclass(frozen=True)
class Gain:
    """The share of the time that is saved, with its interval."""

    value: float
    low: float
    high: float
    runs: int

    @property
    def outcome(self) -> str:
        if self.low > 0 and self.value >= LEAST_GAIN:
            return "faster"
        return "slower" if self.high < 0 and self.value <= -LEAST_GAIN else "no_difference"

    @property
    def is_settled(self) -> bool:
        if self.runs >= MOST_RUNS or self.high < SMALL_GAIN:
            return True
        if self.outcome == "faster":
            return (self.high - self.low) / 2 / T_99[self.runs] <= LARGEST_ERROR
        return self.runs > FEWEST_RUNS and self.value < LEAST_GAIN


def is_turn_of_fix(runs: int) -> bool:
    """The order is without, with, with, without, and so on. A steady drift then hits both alike."""
    return runs % 4 in (1, 2)


def gain(without: Sequence[float], with_fix: Sequence[float]) -> Gain:
    """From each run's mean step. Noise is a share of the time, so this works on logarithms."""
    sides = [[math.log(ns) for ns in side] for side in (without, with_fix)]
    runs = len(without) + len(with_fix)
    squares = sum((each - fmean(side)) ** 2 for side in sides for each in side)
    variance = (squares + USUAL_NOISE**2) / (runs - 1)
    margin = T_99[runs] * math.sqrt(variance * (1 / len(without) + 1 / len(with_fix)))
    return _from_logarithm(fmean(sides[1]) - fmean(sides[0]), margin, runs)


def together(gains: Sequence[Gain]) -> Gain:
    """Each was measured on top of those before it, in runs of its own."""
    margin = math.hypot(*(math.log((1 - each.low) / (1 - each.value)) for each in gains))
    change = sum(math.log(1 - each.value) for each in gains)
    return _from_logarithm(change, margin, sum(each.runs for each in gains))


def _from_logarithm(change: float, margin: float, runs: int) -> Gain:
    return Gain(1 - math.exp(change), 1 - math.exp(change + margin), 1 - math.exp(change - margin), runs)
