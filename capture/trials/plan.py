"""What one run of `whyidle try` is to do, and the files through which it answers."""

from __future__ import annotations

from typing import NamedTuple, Sequence

# These are in the capture folder.
FIRST_STEP = "first-step.json"  # is written at that step's end, with how much output there was by then
MEASURED = "measured.json"  # from the process that makes the steps
RESULT = "trial.json"  # from the launcher
LOG = "output.log"  # the program's output


class Plan(NamedTuple):
    fixes: Sequence[Sequence[str]] = ()  # each an id and a value, which may be empty
    source: str = "optimizer"  # the kind of step
    steps: int = 0  # how many to time; with none, the run is recorded
    warm_up: int = 0  # steps before those
    other_draws: int = 0  # each number but 0 gives other random numbers, from the first step on
    limit: float = 0  # seconds after which a timed run counts as hung
