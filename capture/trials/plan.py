"""What one run of `whyidle try` is to do, and the files through which it answers."""

from __future__ import annotations

from typing import NamedTuple, Sequence

SCRATCH = "WHYIDLE_TRIAL"  # holds a folder of the run's own, and so marks each of its processes
MEASURED = "measured.json"  # in that folder, from the process that makes the steps
RESULT = "trial.json"  # in the capture folder, from the launcher


class Plan(NamedTuple):
    fixes: Sequence[Sequence[str]] = ()  # each an id and a value, which may be empty
    source: str = "optimizer"  # the kind of step
    steps: int = 0  # how many to time; with none, the run is recorded
    warm_up: int = 0  # steps before those
    other_draws: int = 0  # each number but 0 gives other random numbers, from the first step on
    limit: float = 0  # seconds after which a timed run counts as hung
