"""What the host was doing at every moment, and which cause that is."""

from dataclasses import dataclass

import numpy as np

from whyidle.analyze.events import Events, intervals
from whyidle.analyze.host.causes import CauseRules
from whyidle.analyze.host.stacks import Stacks
from whyidle.analyze.results.parts import CAUSE_CODE
from whyidle.analyze.storage.arrays import Array
from whyidle.analyze.storage.database import Database

# A stretch with no call is the freeing of a tensor if that is noted within this share of either end, and if
# the stretch is short enough: the system takes up to a microsecond for each page of 4 kB.
EDGE_SHARE = 0.05
MOST_NS_A_BYTE = 0.25


@dataclass
class Timeline:
    """Segment i lasts from times[i] to times[i + 1]; together they cover all time."""

    times: Array
    stack: Array
    cause: Array

    def overrule(self, starts: Array, ends: Array, cause: str) -> None:
        for first, last in zip(self.times.searchsorted(starts), self.times.searchsorted(ends), strict=True):
            self.cause[first:last] = CAUSE_CODE[cause]


class HostWork:
    def __init__(self, db: Database, events: Events) -> None:
        self._spans = spans = events.spans
        self.stacks = Stacks(spans)
        self._rules = CauseRules(spans, self.stacks, events.device is not None, events.length_ns)
        self._threads = db.dicts("events/valid.threads")
        self._launching = {thread for (thread,) in db.ask("host/timeline.launching_threads").fetchall()}
        special = db.columns("host/timeline.call_causes")
        self._cause_of = np.full(len(spans.stack) + 1, -1, np.int8)
        self._cause_of[special["span_id"]] = [CAUSE_CODE[cause] for cause in special["cause"]]
        self._cause_of[:-1] = self._cause_of[spans.outermost_call]
        is_compiler = np.array([label.name.endswith("(dynamo_timed)") for label in spans.labels], bool)
        self._compiling = np.flatnonzero(is_compiler[spans.label])
        self._polling = db.columns("host/timeline.polling_loops")
        self._frees = db.columns("host/timeline.large_frees")
        self._samples = db.columns("host/timeline.compiler_samples")
        self._foregrounds: dict[int | None, Timeline] = {}
        self.foreground = self.of_process(events.pid)  # the one that feeds the busiest device

    def is_main(self, thread: int) -> bool:
        return bool(self._threads[thread]["is_main"])

    def thread(self, thread: int) -> Timeline:
        return self._judge(thread, *self._spans.leaves(thread))

    def of_process(self, pid: int | None) -> Timeline:
        """A process's main thread, or, while that waits, whichever launching thread is at work."""
        if pid not in self._foregrounds:
            own = [t["thread"] for t in self._threads if t["pid"] == pid]
            main = next((t for t in own if self.is_main(t)), len(self._threads))
            times, span = self._spans.leaves(main)
            if helpers := [t for t in own if t != main and t in self._launching]:
                helper_times, helper_span = self._at_work(helpers)
                both = intervals.boundaries(times, helper_times)
                span = span[intervals.last_until(times, both[:-1])]
                helper_span = helper_span[intervals.last_until(helper_times, both[:-1])]
                np.copyto(span, helper_span, where=(helper_span >= 0) & self._may_be_waiting(span))
                times = both
                del helper_times, helper_span
            self._foregrounds[pid] = self._judge(main, times, span)
        return self._foregrounds[pid]

    def _stack_of(self, span: Array) -> Array:
        return intervals.narrowed(np.append(self._spans.stack, np.int32(-1)))[span]

    def _may_be_waiting(self, span: Array) -> Array:
        return self.stacks.may_be_waiting[self._stack_of(span)]

    def _at_work(self, threads: list[int]) -> tuple[Array, Array]:
        """Several threads as one; where they overlap, the segment that began first goes on."""
        parts = []
        for thread in threads:
            times, span = self._spans.leaves(thread)
            span[self._may_be_waiting(span)] = -1
            if len(threads) == 1:
                return times, span
            parts.append((times[:-1][span >= 0], times[1:][span >= 0], span[span >= 0]))
        starts, ends, span = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(starts, kind="stable")
        reach = np.append(np.maximum.accumulate(ends[order]), intervals.NEVER)
        times = intervals.boundaries(starts, ends)
        first_open = np.searchsorted(reach, times[:-1], "right")
        has_begun = np.append(starts[order], intervals.NEVER)[first_open] <= times[:-1]
        return times, np.where(has_begun, np.append(span[order], np.int32(-1))[first_open], np.int32(-1))

    def _judge(self, thread: int, times: Array, span: Array) -> Timeline:
        spans, stack = self._spans, self._stack_of(span)
        cause = self._rules.judge(times, stack, self._cause_of[span])
        # Python frames that are recorded while torch compiles may end too late, and so hide its range from
        # the stacks within. Time says what nesting does not.
        compiling = self._compiling[spans.thread[self._compiling] == thread]
        timeline = Timeline(times, stack, cause)
        timeline.overrule(spans.start[compiling], spans.end[compiling], "warmup")
        own = self._polling["thread"] == thread
        timeline.overrule(self._polling["start_ns"][own], self._polling["end_ns"][own], "sync")
        self._mark_frees(timeline, thread)
        self._mark_compiling(timeline, thread)
        return timeline

    def _mark_frees(self, timeline: Timeline, thread: int) -> None:
        """torch notes a free just before it, or for shared memory just after, and has no call around it."""
        own = self._frees["thread"] == thread
        moments, sizes = self._frees["time_ns"][own], self._frees["bytes"][own]
        at = intervals.last_until(timeline.times, moments)
        starts, ends = timeline.times[at].astype(float), timeline.times[at + 1].astype(float)
        is_at_edge = np.minimum(moments - starts, ends - moments) <= EDGE_SHARE * (ends - starts)
        is_freeing = is_at_edge & (ends - starts <= MOST_NS_A_BYTE * sizes)
        is_freeing &= (timeline.cause[at] == CAUSE_CODE["host_code"]) & (
            self.stacks.op[timeline.stack[at]] < 0
        )
        timeline.cause[at[is_freeing]] = CAUSE_CODE["memory"]

    def _mark_compiling(self, timeline: Timeline, thread: int) -> None:
        """A stretch with no record compiles if it ends by loading a kernel, or if its CPU samples say so."""
        loads = self.stacks.named(r"(cuda|cu|hip)(Library|Module)Load")
        at = np.flatnonzero(loads[timeline.stack[1:]]) if loads.any() else np.zeros(0, int)
        at = at[~self.stacks.of("python", "op")[timeline.stack[at]]] if len(at) else at
        own = self._samples["thread"] == thread
        sampled = intervals.last_until(timeline.times, self._samples["time_ns"][own])
        segments, within = np.unique(sampled, return_inverse=True)
        is_compiler = np.bincount(within, self._samples["compiles"][own]) > np.bincount(within) / 2
        at = np.append(at, segments[is_compiler])
        timeline.cause[at[timeline.cause[at] == CAUSE_CODE["host_code"]]] = CAUSE_CODE["warmup"]
