"""What one run of `whyidle try` is to do, and the files through which it answers."""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence

# These are in the capture folder.
FIRST_STEP = "first-step.json"  # is written at that step's end, with how much output there was by then
MEASURED = "measured.json"  # from the process that makes the steps
SEEN = "seen.txt"  # any process adds a line for each edited statement that ran, and each fact of a dataset
RESULT = "trial.json"  # from the launcher
LOG = "output.log"  # the program's output


class Plan(NamedTuple):
    source: str = "optimizer"  # the kind of step
    steps: int = 0  # how many to time; with none, the run is recorded
    warm_up: int = 0  # steps before those
    limit: float = 0  # seconds after which a timed run counts as hung
    other_draws: int = 0  # each number but 0 gives other random numbers, from the first step on
    draws_from: str = "step"  # or from when the "optimizer" is made, or the first "loader" is read
    samples: float = 0  # in a plain step, if a run with more in each is to make as many times fewer steps
    statements: Sequence[Sequence[Any]] = ()  # to watch for: each a path, a first line and a last one
    copies: Sequence[tuple[str, str]] = ()  # each edited file's real path, and its place in a private copy
