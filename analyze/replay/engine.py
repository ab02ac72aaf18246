"""Replays the dependency graph with changed costs. Every wait, of host or device, comes out of the replay.

The host is one chain of work: its clock at any recorded moment is the work done so far plus the waits so far.
Activities that follow each other on one stream, with nothing between them that waits or is waited for, form a
block. A block's end follows from two numbers, so the loop runs over blocks and not over kernels.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from whyidle.analyze.events import intervals
from whyidle.analyze.host.timeline import Timeline
from whyidle.analyze.parts import CAUSES
from whyidle.analyze.replay.graph import USUAL_TURNAROUND_NS, Graph
from whyidle.analyze.storage.database import Array

RUN, WAIT, WAIT_FOR_ALL, END_STEP = range(4)
LONG_AGO = -1e30


@dataclass(frozen=True)
class Edit:
    """What a replay changes."""

    host: Mapping[str, float] = field(default_factory=dict)  # a factor on host time, by cause
    device: Mapping[str, float] = field(default_factory=dict)  # on computes, communicates or transfers
    skip: tuple[str, ...] = ()  # waits that go away: is_sync, is_free, is_copy
    segments: Callable[[Timeline], Array] | None = None  # a further factor per segment of host time
    graphs: bool = False  # one launch per step

    @classmethod
    def without(cls, cause: str) -> "Edit":
        part = CAUSES[cause]
        return cls(
            host={cause: 0},
            device={part.removes_work: 0} if part.removes_work else {},
            skip=(part.removes_wait,) if part.removes_wait else (),
            graphs=part.replaced_by_graph,
        )


@dataclass
class Outcome:
    duration_ns: int
    step_ns: int


class Replay:
    def __init__(self, graph: Graph) -> None:
        self._start, self._host_start, self._step_ends = graph.start_ns, graph.host_start_ns, graph.step_ends
        self._foreground, self._work, self._waits = graph.host, graph.work, graph.waits
        self._launch_ns = graph.launch_ns
        self._arrange_blocks()
        self._prepare_clock()

    def _arrange_blocks(self) -> None:
        work, waits = self._work, self._waits
        count, steps = len(work.anchor), len(self._step_ends)
        # A step ends before what is issued at that instant; a wait comes after what it waits for.
        wait_key = np.maximum(waits["start_ns"] - 1, work.order_key[waits["awaited"]])
        keys = np.concatenate([self._step_ends, work.order_key, wait_key])
        kind = np.repeat([END_STEP, RUN, WAIT], [steps, count, len(wait_key)])
        kind[steps + count :][waits["awaits_all"]] = WAIT_FOR_ALL
        tie = np.concatenate(
            [np.zeros(steps, int), work.columns["start_ns"], np.full(len(wait_key), intervals.NEVER)]
        )
        order = np.lexsort((tie, keys))
        row = np.concatenate([np.arange(steps), np.arange(count), np.arange(len(wait_key))])[order]
        kind = kind[order]
        is_run = kind == RUN
        self._runs = row[is_run]

        awaited = np.full(len(order), -1)
        awaited[is_run] = work.awaited[self._runs]
        is_wait = (kind == WAIT) | (kind == WAIT_FOR_ALL)
        awaited[is_wait] = waits["awaited"][row[is_wait]]
        stream = np.full(len(order), -1)
        stream[is_run] = work.columns["stream"][self._runs]
        node_of = np.empty(count + 1, int)
        node_of[self._runs] = np.flatnonzero(is_run)
        begins = intervals.changes(stream) | ~is_run | (awaited >= 0)
        after_awaited = node_of[awaited[awaited >= 0]] + 1
        begins[after_awaited[after_awaited < len(order)]] = True
        block_of = np.append(np.cumsum(begins)[node_of[:-1]] - 1, -1)

        self._kind, self._row = kind[begins], row[begins]
        self._stream, self._awaited = stream[begins].tolist(), block_of[awaited[begins]].tolist()
        self._block_starts = np.flatnonzero(begins[is_run])

    def _prepare_clock(self) -> None:
        """Find once where the moments that matter fall in the host's timeline."""
        waits, times = self._waits, self._foreground.times
        moments = [self._work.anchor[self._runs], waits["start_ns"], waits["end_ns"], self._step_ends]
        self._sizes = np.cumsum([len(part) for part in moments])[:-1]
        self._moments = np.clip(np.concatenate(moments), self._host_start, self._step_ends[-1])
        self._segment = intervals.last_until(times, self._moments)
        self._into_segment = self._moments - np.maximum(times[self._segment], self._host_start)
        self._waits_before = np.searchsorted(waits["end_ns"], self._moments, "right")

    def _work_before_segments(self, factor: Array) -> Array:
        times = self._foreground.times
        done = np.zeros(len(times))
        for part in intervals.batches(len(factor)):
            lengths = np.diff(times[part.start : part.stop + 1].clip(self._host_start, self._step_ends[-1]))
            done[part.start + 1 : part.stop + 1] = done[part.start] + np.cumsum(lengths * factor[part])
        return done

    def _clock(self, edit: Edit) -> list[Array]:
        """Host work done by each anchor, wait start, wait end and step end."""
        factors = np.array([edit.host.get(cause, 1.0) for cause in CAUSES], np.float32)
        factor = factors[self._foreground.cause]
        if edit.segments:
            factor *= edit.segments(self._foreground)
        done = self._work_before_segments(factor)[self._segment]
        clock = done + self._into_segment * factor[self._segment]
        _, wait_start, wait_end, _ = np.split(clock, self._sizes)
        clock = np.minimum(clock, np.append(wait_start, np.inf)[self._waits_before])
        clock -= np.append(0, np.cumsum(wait_end - wait_start))[self._waits_before]
        if edit.graphs and len(self._runs):
            steps_begun = np.searchsorted(self._step_ends, self._moments, "left") + 1
            clock += self._launch_ns * steps_begun
        return np.split(clock + self._host_start, self._sizes)

    def run(self, edit: Edit) -> Outcome:
        work, runs, starts = self._work, self._runs, self._block_starts
        anchors, _, wait_ends, step_ends = self._clock(edit)
        duration = (work.columns["end_ns"] - work.columns["start_ns"]).astype(float)
        for which, factor in edit.device.items():
            duration[work.columns[which]] *= factor
        turnaround = work.turnaround
        if edit.graphs and len(runs):
            turnaround = np.minimum(turnaround, min(np.median(turnaround), USUAL_TURNAROUND_NS))
        duration, turnaround = duration[runs], np.maximum(turnaround[runs], -np.roll(duration, 1)[runs])
        # Work issued before the host's first step is ready from the window's start.
        earlier = work.order_key[runs] < self._host_start
        ready = np.where(earlier, self._start, anchors + work.latency[runs])
        elapsed = np.cumsum(duration + turnaround)

        # A block ends `length` after its stream is free, and no sooner than `due` plus the host's waits.
        length, due = np.zeros((2, len(self._kind)))
        if len(runs):
            is_block = self._kind == RUN
            at_end = elapsed[np.append(starts[1:], len(runs)) - 1]
            length[is_block] = np.diff(at_end, prepend=0)
            due[is_block] = np.maximum.reduceat(ready + duration - elapsed, starts) + at_end
        kind = self._kind.copy()
        is_wait = (kind == WAIT) | (kind == WAIT_FOR_ALL)
        due[is_wait] = wait_ends[self._row[is_wait]]
        due[kind == END_STEP] = step_ends
        for which in edit.skip:
            kind[np.flatnonzero(is_wait)[self._waits[which][self._row[is_wait]]]] = -1
        steps = np.diff(self._step_through(kind.tolist(), length.tolist(), due.tolist()), prepend=self._start)
        return Outcome(round(steps.sum()), round(float(np.median(steps))))

    def _step_through(self, kinds: list[int], lengths: list[float], dues: list[float]) -> list[float]:
        """When each step ends."""
        ends = [LONG_AGO] * (len(kinds) + 1)
        free = [float(self._start)] * (max(self._stream) + 1)
        latest = float(self._start)
        waited = 0.0
        step_ends = []
        for block, (kind, length, due, stream, awaited) in enumerate(
            zip(kinds, lengths, dues, self._stream, self._awaited, strict=True)
        ):
            if kind == RUN:
                ends[block] = free[stream] = end = max(
                    max(free[stream], ends[awaited]) + length, due + waited
                )
                latest = max(latest, end)
            elif kind == WAIT:
                waited = max(waited, ends[awaited] - due)
            elif kind == WAIT_FOR_ALL:
                waited = max(waited, latest - due)
            elif kind == END_STEP:
                step_ends.append(max(latest, due + waited))
        return step_ends
