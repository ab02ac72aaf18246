"""Replays the dependency graph with changed costs. Every wait, of host or device, comes out of the replay.

Activities that follow each other on one stream, with nothing between them that waits or is waited for, form a
block. A block's end follows from two numbers, so the loop runs over blocks and not over kernels.
"""

import copy
from dataclasses import dataclass

import numpy as np

from whyidle.analyze.events import intervals
from whyidle.analyze.replay.clock import HostClock
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.replay.graph import USUAL_TURNAROUND_NS, Graph
from whyidle.analyze.storage.arrays import Array

RUN, WAIT, WAIT_FOR_ALL, END_STEP, SKIPPED = range(5)
LONG_AGO = -1e30


@dataclass
class Outcome:
    duration_ns: int
    step_ns: int  # the median


@dataclass
class Schedule:
    """When everything happens in one replay."""

    starts: Array  # of the graph's activities
    ends: Array
    waited: Array  # by the host in all, after each of the graph's waits
    end: float  # of the last step


@dataclass
class _Played:
    """The activities' figures are in the order of the blocks."""

    duration: Array
    elapsed: Array  # the running sum of durations and pauses
    ready: Array  # when each could start, had the host never waited
    free_at: list[float]  # for each block, when its stream was free
    waited: list[float]  # and how long the host had waited by then
    step_ends: list[float]


class Replay:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.base = Edit()  # made in every run, before the run's own edit
        self.stretch = 1.0  # on every result
        self._arrange_blocks()
        self._moments = np.append(graph.work.anchor[self._runs], graph.step_ends)
        self._clock = HostClock(graph, self._moments)

    def on_top_of(self, base: Edit, stretch: float = 1.0) -> "Replay":
        """The replay of another program, such as this one without its profiler."""
        other = copy.copy(self)
        other.base, other.stretch = base, stretch
        return other

    def run(self, edit: Edit) -> Outcome:
        steps = np.diff(self._play(edit).step_ends, prepend=self.graph.start_ns) * self.stretch
        return Outcome(round(steps.sum()), round(float(np.median(steps))))

    def schedule(self) -> Schedule:
        """The times of the replay with no edit but the base, and not stretched."""
        played = self._play(Edit())
        ends = np.empty(len(self._runs))
        slack = played.ready + played.duration - played.elapsed
        bounds = [*self._block_starts.tolist(), len(ends)]
        for number, block in enumerate(np.flatnonzero(self._kind == RUN).tolist()):
            rows = slice(bounds[number], bounds[number + 1])
            before = played.elapsed[rows.start - 1] if rows.start else 0
            launched = np.maximum.accumulate(slack[rows]) + played.waited[block]
            ends[rows] = np.maximum(played.free_at[block] - before, launched) + played.elapsed[rows]
        is_wait = (self._kind == WAIT) | (self._kind == WAIT_FOR_ALL)
        waited = np.zeros(len(self.graph.waits["start_ns"]))
        waited[self._row[is_wait]] = np.array(played.waited)[is_wait]
        rows_in_graph = np.argsort(self._runs)
        starts = ends - played.duration
        return Schedule(
            starts[rows_in_graph], ends[rows_in_graph], np.maximum.accumulate(waited), played.step_ends[-1]
        )

    def _arrange_blocks(self) -> None:
        work, waits = self.graph.work, self.graph.waits
        count, steps = len(work.anchor), len(self.graph.step_ends)
        # A step ends before what is issued at that instant; a wait comes after what it waits for.
        wait_key = np.maximum(waits["start_ns"] - 1, work.order_key[waits["awaited"]])
        keys = np.concatenate([self.graph.step_ends, work.order_key, wait_key])
        kind = np.repeat([END_STEP, RUN, WAIT], [steps, count, len(wait_key)])
        kind[steps + count :][waits["awaits_all"]] = WAIT_FOR_ALL
        tie = np.concatenate(
            [np.zeros(steps, int), work.columns["start_ns"], np.full(len(wait_key), intervals.NEVER)]
        )
        order = np.lexsort((tie, keys))
        row = np.concatenate([np.arange(steps), np.arange(count), np.arange(len(wait_key))])[order]
        kind = kind[order]
        is_run = kind == RUN
        self._runs = row[is_run].astype(np.int32)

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

    def _host_times(self, edit: Edit) -> tuple[Array, Array, Array]:
        """The host's work so far at each launch, each wait and each step's end."""
        graph = self.graph
        clock, at_waits = self._clock.read(edit, self.base)
        if edit.graphs and len(self._runs):
            clock += graph.launch_ns * self._steps_begun(self._moments)
            at_waits += graph.launch_ns * self._steps_begun(graph.waits["end_ns"])
        return clock[: len(self._runs)], at_waits, clock[len(self._runs) :]

    def _steps_begun(self, moments: Array) -> Array:
        return np.searchsorted(self.graph.step_ends[:-1], moments, "left") + 1

    def _play(self, edit: Edit) -> _Played:
        graph, work, runs, starts = self.graph, self.graph.work, self._runs, self._block_starts
        anchors, at_waits, step_ends = self._host_times(edit)
        duration = work.columns["end_ns"] - work.columns["start_ns"]
        duration = duration * edit.device_factor(graph) * self.base.device_factor(graph)
        turnaround = work.turnaround if edit.pauses else np.minimum(work.turnaround, 0)
        if edit.graphs and len(runs):
            turnaround = np.minimum(turnaround, min(np.median(turnaround), USUAL_TURNAROUND_NS))
        duration, turnaround = duration[runs], np.maximum(turnaround[runs], -np.roll(duration, 1)[runs])
        # Work issued before the host's first step is ready from the window's start.
        earlier = work.order_key[runs] < graph.host_start_ns
        ready = np.where(earlier, graph.start_ns, anchors + work.latency[runs])
        if edit.activities is not None:
            never_launched = edit.activities[runs] == 0
            ready[never_launched], turnaround[never_launched] = LONG_AGO, 0
        elapsed = np.cumsum(duration + turnaround)

        # A block ends `length` after its stream is free, and no sooner than `due` plus the host's waits.
        length, due = np.zeros((2, len(self._kind)))
        if len(runs):
            is_block = self._kind == RUN
            at_end = elapsed[np.append(starts[1:], len(runs)) - 1]
            length[is_block] = np.diff(at_end, prepend=0)
            due[is_block] = np.maximum.reduceat(ready + duration - elapsed, starts) + at_end
        kind = self._kind.copy()
        waits = np.flatnonzero((kind == WAIT) | (kind == WAIT_FOR_ALL))
        due[waits] = at_waits[self._row[waits]]
        due[kind == END_STEP] = step_ends
        kind[waits[edit.skips(graph)[self._row[waits]]]] = SKIPPED
        played = _Played(duration, elapsed, ready, [], [], [])
        self._step_through(kind.tolist(), length.tolist(), due.tolist(), played)
        return played

    def _step_through(
        self, kinds: list[int], lengths: list[float], dues: list[float], played: _Played
    ) -> None:
        ends = [LONG_AGO] * (len(kinds) + 1)
        latest = free_at = float(self.graph.start_ns)
        free = [latest] * (max(self._stream) + 1)
        waited = 0.0
        for block, (kind, length, due, stream, awaited) in enumerate(
            zip(kinds, lengths, dues, self._stream, self._awaited, strict=True)
        ):
            if kind == RUN:
                free_at = max(free[stream], ends[awaited])
                ends[block] = free[stream] = max(free_at + length, due + waited)
                latest = max(latest, ends[block])
            elif kind == WAIT:
                waited = max(waited, ends[awaited] - due)
            elif kind == WAIT_FOR_ALL:
                waited = max(waited, latest - due)
            elif kind == END_STEP:
                played.step_ends.append(max(latest, due + waited))
            played.free_at.append(free_at)
            played.waited.append(waited)
