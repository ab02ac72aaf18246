"""What a replay changes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from whyidle.analyze.replay import profiler_cost
from whyidle.analyze.replay.graph import Graph
from whyidle.analyze.results.parts import CAUSES
from whyidle.analyze.storage.arrays import Array


@dataclass(frozen=True)
class Edit:
    host: Mapping[str, float] = field(default_factory=dict)  # a factor on host time, by cause
    segments: Array | None = None  # a further one for each segment of the host's timeline
    pinned: Array | None = None  # for each segment: if above 0, it replaces `host` and `recording_cost`
    recording_cost: float = 0  # this many times a usual profiler's cost comes out of the segments
    device: Mapping[str, float] = field(default_factory=dict)  # on computes, communicates or transfers
    activities: Array | None = None  # a further one for each activity; at 0 it is never launched
    skip: tuple[str, ...] = ()  # the kinds of wait that go away: is_sync, is_free, is_copy, is_launch
    skipped_waits: Array | None = None  # and single ones
    graphs: bool = False  # one launch a step
    pauses: bool = True  # whether the device pauses between two activities that are both ready

    @classmethod
    def without(cls, cause: str) -> "Edit":
        part = CAUSES[cause]
        return cls(
            host={cause: 0},
            device={part.removes_work: 0} if part.removes_work else {},
            skip=(part.removes_wait,) if part.removes_wait else (),
            graphs=part.replaced_by_graph,
        )

    @classmethod
    def without_stacks(cls, graph: Graph, gone: Array) -> "Edit":
        """The edit in which the marked call stacks never ran: their host time, waits and kernels go."""
        return cls(
            segments=~gone[graph.host.stack],
            activities=~gone[graph.work.columns["stack_id"]],
            skipped_waits=gone[graph.waits["stack_id"]],
        )

    def host_factor(self, graph: Graph, part: slice) -> Array:
        """The factor on the length of each host segment in `part`."""
        causes = graph.host.cause[part]
        by_cause = np.array([self.host.get(cause, 1.0) for cause in CAUSES], np.float32)
        factor = by_cause.take(causes) if self.host else np.ones(len(causes), np.float32)
        if self.recording_cost:
            cost = graph.recording_cost[part] * float(self.recording_cost * profiler_cost.UNIT_NS)
            factor *= (1 - cost / np.maximum(graph.segment_lengths(part), 1)).clip(0)
        if self.pinned is not None:
            factor = np.where(self.pinned[part] > 0, self.pinned[part], factor)
        if self.segments is not None:
            factor *= self.segments[part]
        return factor

    def device_factor(self, graph: Graph) -> Array:
        """The factor on the length of each activity."""
        factor = np.ones(len(graph.work.anchor))
        for mark, each in self.device.items():
            factor[graph.work.columns[mark]] *= each
        return factor if self.activities is None else factor * self.activities

    def skips(self, graph: Graph) -> Array:
        """Whether each wait is left out."""
        skipped = np.zeros(len(graph.waits["start_ns"]), bool)
        for mark in self.skip:
            skipped |= graph.waits[mark]
        return skipped if self.skipped_waits is None else skipped | self.skipped_waits
