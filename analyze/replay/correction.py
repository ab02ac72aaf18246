"""Takes the profiler's cost out of the replay, until it lasts as long as the program truly does."""

import functools
from dataclasses import replace

from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.replay.engine import Replay
from whyidle.analyze.results.parts import CAUSES

# No measured event cost more than this many times the usual. Any further slowdown has another cause, such as
# a busier machine or Python calls that were traced but not recorded, so it comes out of all host time.
MOST_TIMES_USUAL = 2.0
# The true step time varies by this share, so the usual cost is kept if it comes this close. That matters on a
# busy GPU, which hides the host's time, so that any cost would fit.
CLOSE_ENOUGH = 0.02
BISECTIONS = 12


def with_cost_removed(recorded: Replay, times_usual: float, rest: float = 1.0) -> Replay:
    """Each event's cost comes out of the segments around it, and what remains takes `rest` times as long.

    Collectives are scaled by `rest` too, because they wait for ranks that the profiler also slowed.
    """
    host = dict.fromkeys(CAUSES, rest) | {"profiler": 0}
    edit = replace(recorded.base, host=host, recording_cost=times_usual, device={"communicates": rest})
    return recorded.on_top_of(edit)


def fit(recorded: Replay, true_ns: float) -> Replay:
    """The replay that comes nearest to lasting `true_ns`."""

    def at(strength: float) -> Replay:
        """From strength 0 to 1, more cost comes out of each event. From 1 to 2, all host time shrinks."""
        if strength < 0:  # the true steps are longer than the recorded ones
            return with_cost_removed(recorded, 0, 1 - strength)
        return with_cost_removed(recorded, MOST_TIMES_USUAL * min(strength, 1), min(2 - strength, 1))

    @functools.cache
    def length(strength: float) -> int:
        return at(strength).run(Edit()).duration_ns

    usual = 1 / MOST_TIMES_USUAL
    # The target cannot be shorter than the kernels alone need, however quick the host is.
    target = max(true_ns, length(2) * (1 + CLOSE_ENOUGH))
    excess = length(usual) - target
    if -CLOSE_ENOUGH * target <= excess <= 0 or abs(length(usual) - true_ns) <= CLOSE_ENOUGH * true_ns:
        return at(usual)
    # With a GPU, it may as well be the kernels that are longer. With none, the host's unpinned time is.
    weakest = 0.0 if len(recorded.graph.work.anchor) or recorded.base.pinned is None else -1.0
    too_long, too_short = (usual, 2.0) if excess > 0 else (weakest, usual)
    for _ in range(BISECTIONS):
        middle = (too_long + too_short) / 2
        too_long, too_short = (middle, too_short) if length(middle) > target else (too_long, middle)
    return at(too_short)
