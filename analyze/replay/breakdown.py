"""The causes of the idle time in a replay. Its gaps are split as `attribution/` splits the recorded ones."""

import numpy as np

from whyidle.analyze.events import intervals
from whyidle.analyze.replay.clock import HostClock
from whyidle.analyze.replay.engine import Replay, Schedule
from whyidle.analyze.results.parts import CAUSE_CODE, CAUSES
from whyidle.analyze.storage.arrays import Array

# A launch that is one of these explains its own length. Any other is the driver's.
OWN_CAUSES = [CAUSE_CODE[cause] for cause in ("sync", "transfer", "warmup")]


def idle_by_stack(replay: Replay, stacks: int) -> Array:
    """The busiest device's idle time, by cause and innermost stack. With none, the main thread's time."""
    graph, schedule = replay.graph, replay.schedule()
    host, work = graph.host, graph.work
    rows, since, until, last_end = _gaps(replay, schedule)
    issued = work.columns["issued_ns"][rows]
    launched = _when(replay, schedule, issued)
    is_linked = work.columns["launch_id"][rows] >= 0
    is_queued = is_linked & (_when(replay, schedule, work.columns["returned_ns"][rows]) <= since)
    late_until = np.where(is_linked & ~is_queued, launched.clip(since, until), since)
    late_until = np.where(work.columns["migrates"][rows] & ~is_linked, until, late_until)

    launch_cause = host.cause[intervals.last_until(host.times, issued)]
    cause = np.select(
        [~is_linked, is_queued, np.isin(launch_cause, OWN_CAUSES)],
        [CAUSE_CODE["unknown"], CAUSE_CODE["device_wait"], launch_cause],
        CAUSE_CODE["launch_latency"],
    )
    idle = np.zeros((len(CAUSES), stacks), np.int64)
    np.add.at(idle, (cause, work.columns["stack_id"][rows]), until - late_until)

    times = _when(replay, schedule, host.times)
    times[[0, -1]] = -intervals.NEVER, intervals.NEVER
    late = np.append(since, last_end), np.append(late_until, max(round(schedule.end), last_end))
    for _, segment, start, end in intervals.cut(times, *late):
        np.add.at(idle, (host.cause[segment], host.stack[segment]), (end - start).clip(0))
    return idle


def _gaps(replay: Replay, schedule: Schedule) -> tuple[Array, Array, Array, int]:
    """The activity that ends each gap, the gap's start and end, and when the last activity ends."""
    rows = np.flatnonzero(replay.graph.work.columns["on_busiest"])
    rows = rows[np.argsort(schedule.starts[rows], kind="stable")]
    starts = schedule.starts[rows].round().astype(np.int64)
    busy_until = np.maximum.accumulate(np.append(replay.graph.start_ns, schedule.ends[rows]))
    busy_until = busy_until.round().astype(np.int64)
    is_gap = starts > busy_until[:-1]
    return rows[is_gap], busy_until[:-1][is_gap], starts[is_gap], int(busy_until[-1])


def _when(replay: Replay, schedule: Schedule, moments: Array) -> Array:
    """When the host reaches some recorded moments in the replay."""
    graph = replay.graph
    work_done, _ = HostClock(graph, moments).read(replay.base)
    waited = np.append(0, schedule.waited)[np.searchsorted(graph.waits["end_ns"], moments, "right")]
    return np.asarray((work_done + waited).round(), np.int64)
