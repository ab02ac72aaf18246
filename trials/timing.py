"""How much faster runs with a fix are than runs without, and whether more runs are needed to say so.

One run is one observation, however many steps it has: two processes differ by more than their steps do.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

# Student's t for 99%, from one degree of freedom up. The test is made several times, so 95% would be too lax.
T_99 = (63.66, 9.92, 5.84, 4.60, 4.03, 3.71, 3.50, 3.36, 3.25, 3.17, 3.11)
FEWEST_RUNS, MOST_RUNS = 4, 12
# This counts as one more observation of the noise, so that four runs which agree by luck prove little.
USUAL_NOISE = 0.01
LEAST_GAIN = 0.02  # less is not worth an edit
SMALL_GAIN = 0.05  # once the gain is known to be below this, no more runs are spent on it
SURE_SHARE = 1 / 3  # of a gain, which its interval must show for the runs to end early
LARGEST_ERROR = 0.04  # a clear gain is measured until its standard error is below this


@dataclass(frozen=True)
class Gain:
    """The share of the time that is saved, with its interval."""

    value: float
    low: float
    high: float
    runs: int
    error: float = 0.0  # its standard error

    @property
    def outcome(self) -> str:
        if self.low > 0 and self.value >= LEAST_GAIN:
            return "faster"
        return "slower" if self.high < 0 and self.value <= -LEAST_GAIN else "no_difference"

    @property
    def is_settled(self) -> bool:
        if self.runs >= MOST_RUNS:
            return True
        if self.outcome == "faster":
            # A gain that is only just beyond the noise is the likeliest false one, so it gets all the runs.
            return self.error <= LARGEST_ERROR and self.low >= self.value * SURE_SHARE
        return self.high < SMALL_GAIN or (self.runs > FEWEST_RUNS and self.value < LEAST_GAIN)


def gain(without: Sequence[float], with_fix: Sequence[float], others: Sequence[float] = ()) -> Gain:
    """From each run's mean step. `others` are runs of a third form of the program, which show the noise too.

    Noise is a share of the time, so this works on logarithms.
    """
    sides = [[math.log(ns) for ns in side] for side in (without, with_fix, others) if side]
    freedom = 1 + sum(len(side) - 1 for side in sides)
    squares = sum((each - fmean(side)) ** 2 for side in sides for each in side)
    error = math.sqrt((squares + USUAL_NOISE**2) / freedom * (1 / len(without) + 1 / len(with_fix)))
    t, change = T_99[min(freedom, len(T_99)) - 1], fmean(sides[1]) - fmean(sides[0])
    low, high = 1 - math.exp(change + t * error), 1 - math.exp(change - t * error)
    return Gain(1 - math.exp(change), low, high, len(without) + len(with_fix), (high - low) / 2 / t)
