"""What a capture knows beyond its trace: where the whole run's time went, and which lines ran."""

from whyidle.analyze.storage.database import Database
from whyidle.analyze.whole_run import accounts, samples
from whyidle.analyze.whole_run.accounts import Run
from whyidle.analyze.whole_run.lines import Lines
from whyidle.analyze.whole_run.samples import is_importing


def read(db: Database, true_step_ns: int | None) -> tuple[Run | None, Lines]:
    """The run, if the capture timed it, and the lines that were seen running in its usual steps."""
    facts = db.dicts("whole_run/samples.run")
    sampled = samples.read(db)
    run = accounts.settle(db, accounts.Facts(**facts[0]), sampled, true_step_ns) if facts else None
    seen = [
        sample for sample in sampled.all if not (run and run.usual_rows) or sample.step_row in run.usual_rows
    ]
    stacks = ((state.stack, sample.ns) for sample in seen for state in sample.states if not state.process)
    return run, Lines.of((stack, ns) for stack, ns in stacks if not is_importing(stack))
