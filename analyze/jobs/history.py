"""The runs of one command on one kind of machine, over time, and where their step changed for good."""

import itertools
import math
import re
from collections import defaultdict
from dataclasses import dataclass
from statistics import median

from whyidle.analyze.jobs.summary import Row, Summary
from whyidle.analyze.results.parts import COMPARED_PARTS
from whyidle.analyze.results.wording import duration

FEWEST_RUNS = 3  # on each side of a change, or it has not lasted
MOST_RUNS = 10  # on each side, by which it is judged
LEAST_CHANGE, LEAST_NOISE = 0.03, 0.005
TIMES_ERROR = 6  # the errors of a median by which the sides must differ, since every run is a candidate
CLEAR_SHARE = 0.8  # of the runs, which must be nearer to their own side
# An output's name often has the day in it.
_DATE = re.compile(r"(?<!\d)20\d\d[-_]?\d\d[-_]?\d\d(?:[T_-]\d[\d:_-]*)?")


@dataclass
class Change:
    position: int  # of the first run after it
    before: Row
    after: Row
    before_ns: int  # the median step on each side
    after_ns: int
    part: str | None  # that changed most
    part_ns: int
    page: str | None = None  # that compares the two runs

    @property
    def sentence(self) -> str:
        went = "grew" if self.after_ns > self.before_ns else "fell"
        commit = f", at commit {self.after.git_commit[:10]}" if self.after.git_commit else ""
        times = f"from {duration(self.before_ns)} to {duration(self.after_ns)}"
        text = f"On {self.after.made_at:%Y-%m-%d}{commit}, the step {went} {times}."
        if self.part:
            text += f" {COMPARED_PARTS[self.part].title} {went} most, by {duration(abs(self.part_ns))}."
        return text


@dataclass
class History:
    command: str
    machine: str
    runs: list[Summary]  # the oldest first
    changes: list[Change]


def find(summaries: list[Summary]) -> list[History]:
    """A job counts once, by its first rank."""
    groups: dict[tuple[str, str], list[Summary]] = defaultdict(list)
    for each in summaries:
        row = each.row
        if row.made_at and row.command and row.true_step_ns and not row.rank and not row.is_truncated:
            groups[_DATE.sub("DATE", row.command), row.machine or ""].append(each)
    found = []
    for (command, machine), runs in groups.items():
        runs.sort(key=lambda each: str(each.row.made_at))
        if len(runs) >= FEWEST_RUNS:
            edges = [0, *changes_in([each.row.true_step_ns or 1 for each in runs]), len(runs)]
            changes = [_change(runs, *three) for three in zip(edges, edges[1:], edges[2:], strict=False)]
            found.append(History(command, machine, runs, changes))
    return sorted(found, key=lambda each: (not each.changes, each.command))


def changes_in(steps: list[int]) -> list[int]:
    """The position of the first run after each change. The clearest one splits the runs, and so on."""
    levels = [math.log(ns) for ns in steps]
    # From neighbours, so that a change adds nothing to it. For normal noise, this is its standard deviation.
    noise = max(1.05 * median(abs(b - a) for a, b in itertools.pairwise(levels)), LEAST_NOISE)

    def within(start: int, end: int) -> list[int]:
        sides = {
            at: (levels[max(start, at - MOST_RUNS) : at], levels[at : min(end, at + MOST_RUNS)])
            for at in range(start + FEWEST_RUNS, end - FEWEST_RUNS + 1)
        }
        clear = [at for at in sides if _differ(*sides[at], noise)]
        if not clear:
            return []
        best = max(clear, key=lambda at: _explained(*sides[at]))
        return [*within(start, best), best, *within(best, end)]

    return within(0, len(levels))


def _differ(before: list[float], after: list[float], noise: float) -> bool:
    old, new = median(before), median(after)
    error = 1.25 * noise * math.sqrt(1 / len(before) + 1 / len(after))
    if abs(new - old) < max(LEAST_CHANGE, TIMES_ERROR * error):
        return False
    is_new = [[abs(each - new) < abs(each - old) for each in side] for side in (before, after)]
    is_at_edge = is_new[1][0] and not is_new[0][-1]
    return is_at_edge and min(1 - sum(is_new[0]) / len(before), sum(is_new[1]) / len(after)) >= CLEAR_SHARE


def _explained(before: list[float], after: list[float]) -> float:
    def spread(values: list[float]) -> float:
        return sum(abs(each - median(values)) for each in values)

    return spread(before + after) - spread(before) - spread(after)


def _change(runs: list[Summary], start: int, at: int, end: int) -> Change:
    sides = runs[max(start, at - MOST_RUNS) : at], runs[at : min(end, at + MOST_RUNS)]
    old_ns, new_ns = (round(median(each.row.true_step_ns or 0 for each in side)) for side in sides)
    differences = {}
    for part in COMPARED_PARTS:
        old, new = (median(each.true_parts.get(part, 0) for each in side) for side in sides)
        differences[part] = round(new - old)
    sign = 1 if new_ns > old_ns else -1
    part = max(differences, key=lambda each: sign * differences[each])
    named = part if sign * differences[part] > 0 else None
    return Change(at, runs[at - 1].row, runs[at].row, old_ns, new_ns, named, differences[part])
