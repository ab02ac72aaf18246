"""Takes the profiler's cost out of the replay, until it lasts as long as the program truly does."""

import functools

from whyidle.analyze.parts import CAUSES
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.replay.engine import Replay

# Events were not seen to cost more than this many times the usual. What is left then is another kind of
# difference, such as a busier machine or Python calls that were traced but not recorded, and is taken from
# all host time alike.
MOST_TIMES_USUAL = 2.0
# A true step varies by this much. A busy GPU hides the host, so there any cost fits, and the usual one is
# kept.
CLOSE_ENOUGH = 0.02
BISECTIONS = 12


def with_cost_removed(recorded: Replay, times_usual: float, rest: float = 1.0) -> Replay:
    """Each event's cost comes out of the segments around it, and what remains takes `rest` times as long.

    So do collectives, which wait for ranks that were slowed likewise.
    """
    host = dict.fromkeys(CAUSES, rest) | {"profiler": 0}
    return recorded.on_top_of(Edit(host=host, recording_cost=times_usual, device={"communicates": rest}))


def fit(recorded: Replay, true_ns: float) -> Replay:
    """The replay that comes nearest to lasting `true_ns`."""

    def at(strength: float) -> Replay:
        """From 0 to 1 the events' cost grows; from 1 to 2 the rest shrinks."""
        return with_cost_removed(recorded, MOST_TIMES_USUAL * min(strength, 1), min(2 - strength, 1))

    @functools.cache
    def length(strength: float) -> int:
        return at(strength).run(Edit()).duration_ns

    usual = 1 / MOST_TIMES_USUAL
    # Below what the kernels alone need, no host is quick enough.
    target = max(true_ns, length(2) * (1 + CLOSE_ENOUGH))
    excess = length(usual) - target
    if -CLOSE_ENOUGH * target <= excess <= 0 or abs(length(usual) - true_ns) <= CLOSE_ENOUGH * true_ns:
        return at(usual)
    too_long, too_short = (usual, 2.0) if excess > 0 else (0.0, usual)
    for _ in range(BISECTIONS):
        middle = (too_long + too_short) / 2
        too_long, too_short = (middle, too_short) if length(middle) > target else (too_long, middle)
    return at(too_short)
