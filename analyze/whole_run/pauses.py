"""Tells a step from a pause: a rare stretch between steps that is very long, or is work of its own kind."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from whyidle.analyze.whole_run.activities import OTHER, Activity

PAUSE_IN_STEPS = 4
SHORTEST_PAUSE_NS = 100_000_000  # beyond a usual step; a busy machine stalls for less
LEAST_SPREAD = 0.05  # steps that seem all alike still vary by this share
RARER_THAN = 4  # what happens in one step of this many belongs to the steps
NEIGHBOURS = 8  # a step is compared with at least this many times that number of steps around it
MOST_STEPS_AHEAD = 100  # that a host can get of its GPU
IN_STEP = 0.1  # this near the GPU's pace, a full queue holds the host back, and it gets no further ahead
# Profiled steps are slower, and are compared with each other. With too few for that, these limits hold.
FEWEST_PROFILED = 3
PROFILED_IN_STEPS, PROFILED_EXTRA_NS = 10, 1_000_000_000
# An activity is work of its own kind if this share of it lies in long steps. Unless its name says what it is,
# it must also take this share of the run: less may be a wait for a GPU that was slightly behind.
APART_SHARE, UNNAMED_SHARE = 0.9, 0.1
MANY_SIGHTINGS = 10  # or be seen this often, in steps that are too long for such a wait
WAITS_LATER = 3  # steps; a host runs ahead of a collective on its GPU, and waits for it only later
LIKE_LENGTH = 0.5  # a pause that no sample saw differs from those that were seen by at most this share


@dataclass
class StepRow:
    step_row: int
    group: int
    first_step: int
    steps: int
    ns: int
    profiled: bool
    pause_ns: int = 0  # the part of `ns` that is no step
    lost_ns: int = 0  # and the part that a profiler, or a slow first pass, added to the steps
    pauses: Counter[str] = field(default_factory=Counter)  # the pause by its kinds, or as start_up
    like: int | None = None  # if no sample saw its pause: a row whose samples stand in

    @property
    def length(self) -> float:
        return self.ns / self.steps

    @property
    def true_ns(self) -> int:
        return self.ns - self.pause_ns - self.lost_ns


def find(
    rows: list[StepRow], gpu_step_ns: int, loader_workers: int, sampled: Mapping[int, Counter[Activity]]
) -> int:
    """Fill in each row's pause, given its samples. Returns the GPU work that was left after the last step."""
    if not rows:
        return 0
    profiled = sorted(row.length for row in rows if row.profiled)
    # A slow loader with N workers makes one step in N long. That is its pace, and no pause.
    paces = _paces(rows, max(RARER_THAN, 2 * loader_workers))
    ahead, most_ahead, group = 0, MOST_STEPS_AHEAD * gpu_step_ns, None
    extra_ns = {}  # of each row whose steps are longer than those around them vary
    for row, (usual, slow) in zip(rows, paces, strict=True):
        usual, slow = max(usual, gpu_step_ns), max(slow, gpu_step_ns)
        if row.profiled and len(profiled) >= FEWEST_PROFILED:
            added = max(profiled[len(profiled) // 2] - usual, 0)
            usual, slow = usual + added, slow + added
        long = (1 + LEAST_SPREAD) * slow + 2 * (slow - usual)
        very_long = max(PAUSE_IN_STEPS * slow, slow + SHORTEST_PAUSE_NS)
        if row.profiled and len(profiled) < FEWEST_PROFILED:
            long = very_long = PROFILED_IN_STEPS * slow + PROFILED_EXTRA_NS
        if row.group != group:
            ahead, group = min(ahead, most_ahead), row.group
        # A host that runs ahead of its GPU waits for it now and then, in one long step.
        own_ns = row.ns - min(ahead, most_ahead * row.steps)
        if own_ns > min(long, very_long) * row.steps:
            extra_ns[row.step_row] = own_ns - round(usual * row.steps)
            row.pause_ns = extra_ns[row.step_row] * (own_ns > very_long * row.steps)
        if abs(row.length - gpu_step_ns) > IN_STEP * gpu_step_ns:
            ahead = max(ahead + gpu_step_ns * row.steps - row.ns, 0)
    apart = _work_of_its_own(rows, extra_ns, sampled)
    for row in rows:
        if any(activity in apart for activity in sampled.get(row.step_row, ())):
            row.pause_ns = extra_ns.get(row.step_row, 0)
    _add_unseen([row for row in rows if row.step_row in extra_ns], extra_ns, apart, sampled)
    return min(ahead, most_ahead)


def leave_to_profiler(rows: list[StepRow], sampled: Mapping[int, Counter[Activity]]) -> None:
    """While another rank starts its profiler or writes its trace, this one waits for it in a step's own code.

    That is no pause of the program's, so such a step counts as a profiled one.
    """
    usual = {activity for row in rows if not row.pause_ns for activity in sampled.get(row.step_row, ())}
    profiled = [
        range(row.first_step, row.first_step + row.steps + WAITS_LATER) for row in rows if row.profiled
    ]
    for row in (row for row in rows if row.pause_ns and row.steps == 1):
        work = sampled.get(row.step_row, Counter())
        is_in_step = 2 * sum(work[activity] for activity in usual) >= work.total()
        if is_in_step and any(row.first_step in steps for steps in profiled):
            row.profiled, row.pause_ns = True, 0


def _add_unseen(
    long_rows: list[StepRow],
    extra_ns: dict[int, int],
    apart: list[Activity],
    sampled: Mapping[int, Counter[Activity]],
) -> None:
    """Short pauses fall between samples. As a sample stands for all the time since the last, their sum holds.

    So what an activity's samples have beyond the pauses that they saw lies in other steps of like length.
    """

    def each_ns(row: StepRow) -> float:
        return extra_ns[row.step_row] / row.steps

    work = {row.step_row: sampled.get(row.step_row, Counter()) for row in long_rows}
    unseen = [row for row in long_rows if work[row.step_row].keys().isdisjoint(apart)]
    for activity in apart:
        seen = sorted((row for row in long_rows if activity in work[row.step_row]), key=each_ns)
        left_ns = sum(work[row.step_row][activity] - row.pause_ns for row in seen)
        usual = seen[len(seen) // 2]
        distance = {row.step_row: abs(each_ns(row) / max(each_ns(usual), 1) - 1) for row in unseen}
        alike = [row for row in unseen if row.like is None and distance[row.step_row] <= LIKE_LENGTH]
        for row in sorted(alike, key=lambda row: distance[row.step_row]):
            if extra_ns[row.step_row] <= left_ns:
                row.pause_ns, row.like = extra_ns[row.step_row], usual.step_row
                left_ns -= row.pause_ns


def _work_of_its_own(
    rows: list[StepRow], extra_ns: dict[int, int], sampled: Mapping[int, Counter[Activity]]
) -> list[Activity]:
    """The activities that come back, only in long steps, and that are what makes those steps long."""
    total: Counter[Activity] = Counter()
    long_rows: dict[Activity, list[StepRow]] = defaultdict(list)
    for row in rows:
        for activity, ns in sampled.get(row.step_row, Counter()).items():
            total[activity] += ns
            long_rows[activity] += [row] * (row.step_row in extra_ns)

    def is_apart(activity: Activity, seen_in: list[StepRow]) -> bool:
        ns = sum(sampled[row.step_row][activity] for row in seen_in)
        if sum(row.steps for row in seen_in) < 2 or ns < APART_SHARE * total[activity]:
            return False
        if activity.kind != OTHER:
            return True
        extra = sum(extra_ns[row.step_row] for row in seen_in)
        longest_waits = MOST_STEPS_AHEAD * IN_STEP * (sum(row.ns for row in seen_in) - extra)
        is_no_wait = len(seen_in) >= MANY_SIGHTINGS and extra > longest_waits
        return 2 * ns >= extra and (is_no_wait or ns >= UNNAMED_SHARE * total.total())

    return [activity for activity, seen_in in long_rows.items() if is_apart(activity, seen_in)]


def _paces(rows: list[StepRow], rarer_than: int) -> list[tuple[float, float]]:
    """For each row, the median of the unprofiled steps around it, and the length that few of them exceed."""
    plain = [row for row in rows if not row.profiled] or rows
    groups, lengths, steps = (
        np.array([getattr(row, key) for row in plain]) for key in ("group", "length", "steps")
    )
    before = np.append(0, np.cumsum(steps))  # each row, and the end
    reach = NEIGHBOURS * rarer_than // 2
    by_group = {}
    for group in {row.group for row in rows}:
        begins, ends = before[groups.searchsorted(group)], before[groups.searchsorted(group, "right")]
        first = max(before.searchsorted(begins - reach, "right") - 1, 0)
        last = before.searchsorted(ends + reach)
        # Whole groups only: within one, the rows are in order of length and not of time.
        near = slice(groups.searchsorted(groups[first]), groups.searchsorted(groups[:last][-1], "right"))
        order = np.argsort(lengths[near])
        shorter = np.cumsum(steps[near][order])
        median = shorter.searchsorted(shorter[-1] / 2)
        slow = shorter.searchsorted((shorter[-1] - 1) * (1 - 1 / rarer_than), "right")
        by_group[group] = tuple(lengths[near][order][[median, slow]].tolist())
    return [by_group[row.group] for row in rows]
