"""Tells the user if a job that goes on has become slower: a profile makes each later launch cost more."""

from __future__ import annotations

import statistics
from typing import Any

from ..messages import say

# The quickest of a few stretches counts, so that a validation or a checkpoint does not.
STRETCHES, STEPS_IN_EACH = 3, 20
NOTABLE = 1.05


class Slowdown:
    def __init__(self) -> None:
        self._marks: list[tuple[int, int]] = []  # the steps so far, and the time so far

    def tell(self, status: dict[str, Any]) -> None:
        timed, run = status.get("trace", {}).get("unprofiled_step_ns"), status.get("whole_run", {}).get("run")
        if not (timed and run and status.get("gpus")) or len(self._marks) > STRETCHES:
            return
        if not self._marks or run["steps"] >= self._marks[-1][0] + STEPS_IN_EACH:
            self._marks.append((run["steps"], run["duration_ns"]))
        if len(self._marks) > STRETCHES:
            before = statistics.mean(timed)
            after = min((b[1] - a[1]) / (b[0] - a[0]) for a, b in zip(self._marks, self._marks[1:]))
            if after >= NOTABLE * before:
                say(
                    f"a step took {before / 1e6:,.2f} ms before the profile, and now takes "
                    f"{after / before - 1:.0%} longer. A process stays slower once it has profiled a GPU; "
                    "to be rid of that, start the job again."
                )
