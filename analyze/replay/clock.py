"""The host as one chain of work. Its clock counts the work done so far, and none of its waits."""

import functools

import numpy as np

from whyidle.analyze.events import intervals
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.replay.graph import Graph
from whyidle.analyze.storage.arrays import Array


class HostClock:
    """Finds once where some recorded moments fall in the host's timeline, and then reads them many times."""

    def __init__(self, graph: Graph, moments: Array) -> None:
        self._graph = graph
        waits, times = graph.waits, graph.host.times
        self._sizes = np.cumsum([len(moments), len(waits["start_ns"])])
        moments = np.concatenate([moments, waits["start_ns"], waits["end_ns"]])
        moments = moments.clip(graph.host_start_ns, graph.step_ends[-1])
        self._waits_before = intervals.narrowed(np.searchsorted(waits["end_ns"], moments, "right"))
        # The rest is kept in the order of time, in which each reading goes through the segments.
        self._in_time_order = np.argsort(moments, kind="stable").astype(np.int32)
        moments = moments[self._in_time_order]
        self._segment = intervals.last_until(times, moments)
        self._into_segment = intervals.narrowed(
            moments - np.maximum(times[self._segment], graph.host_start_ns)
        )

    def read(self, *edits: Edit) -> tuple[Array, Array]:
        """Return the clock's reading at each moment and at each wait, with the edits applied."""
        clock = self._with_waits(edits)
        _, wait_start, wait_end = np.split(clock, self._sizes)
        clock = np.minimum(clock, np.append(wait_start, np.inf)[self._waits_before])
        clock -= np.append(0, np.cumsum(wait_end - wait_start))[self._waits_before]
        at_moments, _, at_waits = np.split(clock + self._graph.host_start_ns, self._sizes)
        return at_moments, at_waits

    def _with_waits(self, edits: tuple[Edit, ...]) -> Array:
        clock, done = np.empty(len(self._segment)), 0.0
        for part in intervals.batches(len(self._graph.host.cause)):
            factor = functools.reduce(np.multiply, (edit.host_factor(self._graph, part) for edit in edits))
            until_end = np.cumsum(self._graph.segment_lengths(part) * factor)
            within = slice(*self._segment.searchsorted(np.array([part.start, part.stop], np.int32)))
            segment = self._segment[within] - part.start
            until_start = done + np.where(segment > 0, until_end.take(segment - 1), 0)
            into_segment = self._into_segment[within] * factor.take(segment).astype(float)
            clock[self._in_time_order[within]] = until_start + into_segment
            done += until_end[-1]
        return clock
