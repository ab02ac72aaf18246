"""What is left out of the window: start-up, slow first steps, pauses, and steps that lack GPU records."""

import numpy as np

from whyidle.analyze.events import Events
from whyidle.analyze.host.timeline import Timeline
from whyidle.analyze.results.parts import CAUSE_CODE
from whyidle.analyze.storage.arrays import Array, Columns
from whyidle.analyze.storage.database import Database

# With no steps, start-up is set aside once it is more than this share of the trace.
STARTUP_SHARE = 0.1
# Start-up ends once the warm-up that is still to come is at most this share of the remaining trace.
LEFT_OVER_SHARE = 0.05
# The time after start-up counts as a steady part only if it has this share of the launches.
STEADY_LAUNCH_SHARE = 0.5
# An allocation from a pool that has stopped growing takes microseconds.
POOL_GROWTH_NS = 10_000_000
# Leading steps are start-up when each takes this many times the slowest later step.
SLOW_START_FACTOR = 2
# A step is incomplete when lost kernels would have taken this share of it, or are most of its launches.
LOST_SHARE = 0.1


def end_of_startup(db: Database, foreground: Timeline, length: int) -> int:
    """Return the end of the last warm-up that matters, if most launches come after it, and otherwise 0."""
    cause = foreground.cause
    warm = np.flatnonzero((cause == CAUSE_CODE["warmup"]) | (cause == CAUSE_CODE["memory"]))
    starts, ends = (np.clip(foreground.times[warm + side], 0, length) for side in (0, 1))
    lengths, is_warmup = ends - starts, cause[warm] == CAUSE_CODE["warmup"]
    if lengths[is_warmup].sum() <= STARTUP_SHARE * length:
        return 0
    # While allocations are this slow, the memory pool is still growing.
    so_far = np.cumsum(lengths * (is_warmup | (lengths >= POOL_GROWTH_NS)))
    left_over = so_far[-1] - so_far
    end = int(ends[np.argmax(left_over <= LEFT_OVER_SHARE * (length - ends))])
    share = db.one("steps/window.share_launched_after", time=end)
    return end if (share or 0) >= STEADY_LAUNCH_SHARE else 0


def between_pauses(boundaries: Array, paused_ns: float) -> Array:
    """The boundaries of the most steps in a row that are all shorter than that, if there are any."""
    stretches = np.split(boundaries, np.flatnonzero(np.diff(boundaries) >= paused_ns) + 1)
    longest = max(stretches, key=len)
    return longest if len(longest) > 1 else boundaries


def complete_steps(db: Database, events: Events, periods: Columns) -> tuple[int, int]:
    """Return the range of steps without incomplete steps at either end, or all steps if none is complete."""
    is_complete = np.ones(len(periods["step"]), bool)
    if events.lost_launches and events.device is not None:
        lost = db.columns("steps/window.lost_by_step")
        rows = lost["step"] - 1
        lengths = (periods["end_ns"] - periods["start_ns"])[rows]
        is_complete[rows] = (lost["ns"] <= LOST_SHARE * lengths) & (lost["share"] <= 0.5)
    return int(is_complete.argmax()), len(is_complete) - int(is_complete[::-1].argmax())


def waited_for_earlier_work(db: Database, periods: Columns) -> bool:
    """Whether the host waited in the first step for work that the trace lacks, longer than a step takes.

    In a replay without waits, that step would give the host a false lead over the device.
    """
    start, host_start, host_end = (periods[key][0] for key in ("start_ns", "host_start_ns", "host_end_ns"))
    durations = periods["end_ns"] - periods["start_ns"]
    waited = len(durations) > 2 and start <= host_end and start - host_start > np.median(durations)
    return bool(waited and db.one("steps/window.end_of_backlog") > host_start)


def slow_start(durations: Array) -> int:
    """How many leading steps are each far slower than all that follow, if a steady part does follow."""
    slowest_after = np.maximum.accumulate(durations[::-1])[::-1][1:]
    quickest_before = np.minimum.accumulate(durations)[:-1]
    apart = (quickest_before > SLOW_START_FACTOR * slowest_after)[: (len(durations) - 1) // 2]
    slow = int(np.flatnonzero(apart)[-1]) + 1 if apart.any() else 0
    # A first step's kernel may run on through the later steps, which then take no time of their own.
    return slow if np.median(durations[slow:]) > 0 else 0
