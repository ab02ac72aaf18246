"""What a capture knows beyond its trace: where the whole run's time went, and which lines ran."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from whyidle.analyze.storage.database import Database
from whyidle.analyze.whole_run import accounts, samples
from whyidle.analyze.whole_run.lines import Lines
from whyidle.analyze.whole_run.run import Facts, RunAccount
from whyidle.analyze.whole_run.samples import Moment, Sample, Stacks, is_importing
from whyidle.analyze.whole_run.trend import Trend

# A whole run with no steps begins with start-up, so only this many of its last samples count.
LAST_SAMPLES = 400


class Sampled(NamedTuple):
    run: RunAccount | None  # if the capture timed it
    trend: Trend
    # These two are of one phase of the loop.
    lines: Lines
    moments: list[Moment]

    @property
    def stacks(self) -> Stacks:
        found: Stacks = Counter()
        for moment in self.moments:
            found[moment.stack] += moment.ns
        return found


def read(db: Database, timed_ns: int | None, on_gpu: bool, has_ranks: bool = False) -> Sampled:
    """The lines and the moments are those of the usual steps."""
    facts = db.rows(Facts, "whole_run/samples.run")
    sampled = samples.read(db)
    run = accounts.settle(db, facts[0], sampled, timed_ns, on_gpu, has_ranks) if facts else None
    if run and run.rows:
        usual = {row.step_row for row in run.rows if not row.pause_ns}
        seen = [sample for sample in sampled.all if sample.step_row in usual]
        moments = [] if run.serves else run.moments
    else:
        seen = [sample for sample in sampled.all if not run or sample.step_row is None]
        moments = list(_moments(seen))[-LAST_SAMPLES if run else 0 :]
    stacks = ((state.stack, sample.ns) for sample in seen for state in sample.states if not state.process)
    lines = Lines.of((stack, ns) for stack, ns in stacks if not is_importing(stack))
    return Sampled(run, Trend(db, run, sampled.all), lines, moments)


def _moments(all_samples: list[Sample]) -> Iterator[Moment]:
    for sample in all_samples:
        for state in sample.states:
            if state.makes_steps and not is_importing(state.stack):
                others = [each for each in sample.states if each is not state]
                yield Moment(sample.ns, sample.step_row, state.stack, others)
