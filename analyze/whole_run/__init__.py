"""What a capture knows beyond its trace: where the whole run's time went, and which lines ran."""

from collections.abc import Iterator

from whyidle.analyze.storage.database import Database
from whyidle.analyze.whole_run import accounts, samples
from whyidle.analyze.whole_run.accounts import RunAccount
from whyidle.analyze.whole_run.lines import Lines
from whyidle.analyze.whole_run.samples import Moment, Sample, is_importing


def read(db: Database, true_step_ns: int | None) -> tuple[RunAccount | None, Lines, list[Moment]]:
    """The run, if the capture timed it; and of its usual steps, the lines that ran and the samples."""
    facts = db.dicts("whole_run/samples.run")
    sampled = samples.read(db)
    run = accounts.settle(db, accounts.Facts(**facts[0]), sampled, true_step_ns) if facts else None
    seen = [
        sample for sample in sampled.all if not (run and run.usual_rows) or sample.step_row in run.usual_rows
    ]
    stacks = ((state.stack, sample.ns) for sample in seen for state in sample.states if not state.process)
    lines = Lines.of((stack, ns) for stack, ns in stacks if not is_importing(stack))
    if run:
        return run, lines, [] if run.serves else run.moments
    return None, lines, list(_moments(sampled.all))


def _moments(all_samples: list[Sample]) -> Iterator[Moment]:
    for sample in all_samples:
        for state in sample.states:
            if state.makes_steps and not is_importing(state.stack):
                others = [each for each in sample.states if each is not state]
                yield Moment(sample.ns, sample.step_row, state.stack, others)
