"""Tells a step from a pause. A pause is a stretch between two steps that is both long and rare."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

PAUSE_IN_STEPS = 4
SHORTEST_PAUSE_NS = 100_000_000  # beyond a usual step; a busy machine stalls for less
RARER_THAN = 4  # what happens in one step of this many belongs to the steps
NEIGHBOURS = 8  # a step is compared with at least this many times that number of steps around it
MOST_STEPS_AHEAD = 100  # that a host can get of its GPU
IN_STEP = 0.1  # this near the GPU's pace, a full queue holds the host back, and it gets no further ahead
# Profiled steps are slower, and are compared with each other. With too few for that, these limits hold.
FEWEST_PROFILED = 3
PROFILED_IN_STEPS, PROFILED_EXTRA_NS = 10, 1_000_000_000


@dataclass
class StepRow:
    step_row: int
    group: int
    first_step: int
    steps: int
    ns: int
    profiled: bool
    pause_ns: int = 0  # the part of `ns` that is no step
    pauses: Counter[str] = field(default_factory=Counter)  # that time by kind of pause, or as start_up

    @property
    def length(self) -> float:
        return self.ns / self.steps


def find_pauses(rows: list[StepRow], gpu_step_ns: int, loader_workers: int) -> int:
    """Fill in each row's pause. Returns the GPU work that was still queued after the last step."""
    if not rows:
        return 0
    profiled = sorted(row.length for row in rows if row.profiled)
    # A slow loader with N workers makes one step in N long. That is its pace, and no pause.
    paces = _paces(rows, max(RARER_THAN, 2 * loader_workers))
    ahead, most_ahead, group = 0, MOST_STEPS_AHEAD * gpu_step_ns, None
    for row, (usual, slow) in zip(rows, paces, strict=True):
        usual, slow = max(usual, gpu_step_ns), max(slow, gpu_step_ns)
        limit = max(PAUSE_IN_STEPS * slow, slow + SHORTEST_PAUSE_NS)
        if row.profiled and len(profiled) >= FEWEST_PROFILED:
            limit = max(limit, PAUSE_IN_STEPS * profiled[len(profiled) // 2])
        elif row.profiled:
            limit = PROFILED_IN_STEPS * slow + PROFILED_EXTRA_NS
        if row.group != group:
            ahead, group = min(ahead, most_ahead), row.group
        # A host that runs ahead of its GPU waits for it now and then, in one long step.
        catching_up = min(ahead, most_ahead * row.steps)
        if row.ns > limit * row.steps + catching_up:
            row.pause_ns = row.ns - round(usual * row.steps) - catching_up
        if abs(row.length - gpu_step_ns) > IN_STEP * gpu_step_ns:
            ahead = max(ahead + gpu_step_ns * row.steps - row.ns, 0)
    return min(ahead, most_ahead)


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
