"""How the steps, the memory and the cores' use change from the start of a run to its end."""

import itertools
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from whyidle.analyze.results import Period
from whyidle.analyze.storage.database import Database
from whyidle.analyze.whole_run.run import RunAccount
from whyidle.analyze.whole_run.samples import Sample, Stacks, ThreadState

PERIODS = 5
FEWEST_STEPS = 50
# Something keeps growing if it rises from each period to the next by this share of its mean rise.
STEADY_SHARE = 0.25


@dataclass
class Reading:
    """One look at the memory and the cores. The last two figures are running totals."""

    time_ns: int
    step: int
    gpu_memory_bytes: int | None
    memory_bytes: int | None
    idle_ns: int | None
    throttled_ns: int | None


class Trend:
    def __init__(self, db: Database, run: RunAccount | None, samples: list[Sample]) -> None:
        self.readings = db.rows(Reading, "whole_run/samples.readings")
        self.free_cores = _rate(self.readings, "idle_ns")
        self.throttled_cores = _rate(self.readings, "throttled_ns")
        # The cores that the program's Python threads got, and those that they wanted.
        self.own_cores = _mean(
            samples, lambda states: sum(s.threads * (s.cpu_percent or 0) for s in states) / 100
        )
        self.wanted_cores = _mean(samples, lambda states: len({s.process for s in states if s.computes}))
        self.helper_cores: dict[int, list[int]] = dict(db.ask("whole_run/samples.helper_cores").fetchall())
        self.periods: list[Period] = []
        self._step_stacks: list[Stacks] = []  # of a mean step in each period
        if run and run.facts.steps >= FEWEST_STEPS:
            ends = [run.facts.steps * number // PERIODS for number in range(PERIODS + 1)]
            for first, last in itertools.pairwise(ends):
                self._add_period(run, range(first + 1, last + 1))

    def _add_period(self, run: RunAccount, steps: range) -> None:
        rows = {row.step_row: row for row in run.plain_rows if row.first_step in steps}
        count = sum(row.steps for row in rows.values())
        stacks: Stacks = Counter()
        for moment in run.moments:
            if moment.step_row in rows:
                stacks[moment.stack] += moment.ns // count
        self._step_stacks.append(stacks)
        readings = [each for each in self.readings if each.step in steps]
        period = Period(
            first_step=steps[0],
            last_step=steps[-1],
            step_ns=sum(row.true_ns for row in rows.values()) // count if count else None,
            memory_bytes=_median(each.memory_bytes for each in readings),
            gpu_memory_bytes=_median(each.gpu_memory_bytes for each in readings),
            free_cores=_rate(readings, "idle_ns"),
        )
        self.periods.append(period)

    @property
    def grown(self) -> Stacks:
        """The time that a late step takes beyond an early one."""
        return self._step_stacks[-1] - self._step_stacks[0]


def if_growing(values: Sequence[int | None]) -> list[int] | None:
    """The values, if all are known and they keep growing. One jump, as when a cache fills, is not that."""
    known = [value for value in values if value]
    rises = [later - earlier for earlier, later in itertools.pairwise(known)]
    if len(known) < len(values) or not rises:
        return None
    return known if min(rises) >= STEADY_SHARE * statistics.fmean(rises) > 0 else None


def _mean(samples: list[Sample], count: Callable[[list[ThreadState]], float]) -> float:
    return sum(each.ns * count(each.states) for each in samples) / max(sum(each.ns for each in samples), 1)


def _median(values: Iterable[int | None]) -> int | None:
    known = [value for value in values if value is not None]
    return statistics.median_low(known) if known else None


def _rate(readings: list[Reading], total: str) -> float | None:
    known = [(each.time_ns, getattr(each, total)) for each in readings if getattr(each, total) is not None]
    if not known or known[0][0] == known[-1][0]:
        return None
    (began, before), (ended, after) = known[0], known[-1]
    return float(round(max(after - before, 0) / (ended - began), 2))
