"""What a search can try: a fix of the catalogue, with the values to search, or an edit of the user's."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from whyidle.analyze.diagnosis import fixes
from whyidle.trials.edits import Edit
from whyidle.trials.writing.draft import Program

MOST_FIRST_WORKERS = 8


@dataclass(frozen=True)
class Attempt:
    id: str
    value: str = ""
    predicted: float | None = None  # as a share of the step that was recorded
    own: Callable[[Edit], Edit] | None = None  # puts an edit of the user's on top of another
    title: str = ""  # of that


def parse(text: str) -> Attempt:
    """Read an attempt from `ID[=VALUE]`. Raises ValueError."""
    id, _, value = text.partition("=")
    if id not in fixes.editable():
        raise ValueError(f"there is no fix {id!r}. The fixes are: {', '.join(fixes.editable())}.")
    if id == "skip":
        if not all(part.isidentifier() for part in value.split(".")):
            raise ValueError("skip takes a function's name, as in skip=log_metrics or skip=Logger.send.")
    elif value and id not in ("workers", "threads"):
        raise ValueError(f"{id} takes no value.")
    elif value and not (value.isascii() and value.isdigit() and int(value)):
        raise ValueError(f"{id} takes a number above 0.")
    return Attempt(id, value)


def values_to_search(attempt: Attempt, program: Program) -> list[str]:
    """The likeliest first."""
    report = program.report
    limits = [float(report.machine.get(key) or math.inf) for key in ("usable_cores", "cpu_quota")]
    cores = max(int(min(*limits, 1024)) // (report.world_size or 1), 1)  # those that one rank has to itself
    if attempt.id == "workers" and not attempt.value:
        now = max((each.settings["num_workers"] for each in program.origins.used_loaders()), default=0)
        first = max(min(cores, MOST_FIRST_WORKERS), 2, 2 * now)
        return [str(first * times) for times in (1, 2, 4)]  # workers that wait for a disk need no core
    if attempt.id == "threads" and not attempt.value:
        return [str(count) for count in sorted({cores, max(cores // 2, 1), 1}, reverse=True)]
    return [attempt.value]
