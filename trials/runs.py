"""One run of a trial, and how many steps it should time."""

import math
from collections import Counter
from statistics import median

import msgspec

from whyidle.analyze.results import WholeRun
from whyidle.analyze.results.origins import Origins

FEWEST_STEPS, FEWEST_WARM_UP = 10, 5  # a graph is recorded in the fifth
WARM_UP_SHARE = 0.25  # of the timed steps
# Pauses count as part of the loop if they take this share of it. The timing then has whole rounds of them.
PAUSE_SHARE, FEWEST_ROUNDS = 0.05, 2


Rows = list[tuple[int, list[float]]]  # for each call of a model: its step, and a number for each sample


class TimedRun(msgspec.Struct):
    """capture/trials/clock.py and witness.py measure these."""

    seconds: float  # from its start to its end
    error: str | None = None
    refusals: list[str] = []  # what its sandbox refused, with the way out
    steps: int = 0
    ns: int = 0
    start_ns: int = 0  # until the first step has ended
    warm_up_steps: int = 0
    warm_up_ns: int = 0
    loads_first: bool = False  # whether a DataLoader is read before the first step
    is_traced: bool = False  # if so, its time says nothing
    seen: list[str] = []
    origins: Origins = msgspec.field(default_factory=Origins)
    losses: list[tuple[int, float]] = []  # each with its step
    fed: Rows = []
    pulls: list[tuple[float, float]] = []  # for each sample: its input, and the gradient of its output
    outputs: Rows = []  # only if there are no losses
    # For each call of a training run's first validation: its step, the size of a sample's output, and a
    # number for each sample's input and for its output.
    evaluations: list[tuple[int, int, list[float], list[float]]] = []
    first_weights: dict[str, list[float]] = {}  # some of each model's, after its first update
    stock_step: int = 0  # at which the next five were taken
    weights: dict[str, list[float]] = {}
    draws: list[int | None] = []
    schedules: dict[str, float] = {}  # the numbers that torch's schedulers of the learning rate hold
    optimizers: dict[str, list[float]] = {}  # the values that each setting has in any of them
    collects: bool = True  # whether objects that refer to each other get freed
    model_draws: bool | None = None  # whether a call of the model takes random numbers
    loop_draws: bool | None = None  # and whether the code between two calls does
    is_half: bool = False  # whether it computes in 16 bits
    has_tf32: bool = False

    @property
    def step_ns(self) -> float:
        return self.ns / self.steps

    @property
    def one_time_ns(self) -> float:
        return self.start_ns + self.warm_up_ns - self.warm_up_steps * self.step_ns

    @property
    def samples(self) -> float:
        """The number of samples in a usual step, or 0 if that is not known."""
        of_step: Counter[int] = Counter()
        for step, rows in self.fed:
            of_step[step] += len(rows)
        return median(of_step.values() or [0])


def have_same_draws(first: TimedRun, second: TimedRun) -> bool:
    return first.draws == second.draws and _workers(first) == _workers(second)


def _workers(run: TimedRun) -> list[tuple[int, int]]:
    """Each worker draws numbers of its own."""
    loaders = run.origins.used_loaders()
    return [(each.settings["num_workers"], each.settings["persistent_workers"]) for each in loaders]


def steps_to_time(recorded: WholeRun, step_ns: float, seconds: float) -> tuple[int, int]:
    """The steps to warm up with, and those to time. All runs get the same, and so do the same work."""
    steps = max(math.ceil(seconds * 1e9 / step_ns), FEWEST_STEPS)
    warm_up = max(math.ceil(WARM_UP_SHARE * steps), FEWEST_WARM_UP)
    loop_ns = recorded.steps * (recorded.mean_step_ns or 0)
    pauses = [part for part in recorded.parts if part.part == "pause" and part.ns >= PAUSE_SHARE * loop_ns]
    if pauses:
        period = recorded.steps / min(part.count or 1 for part in pauses)
        steps = math.ceil(period * max(math.ceil(steps / period), FEWEST_ROUNDS))
    if recorded.complete:
        warm_up = max(min(warm_up, recorded.steps // 4), 1)
        steps = max(min(steps, recorded.steps - warm_up), 1)
    return warm_up, steps
