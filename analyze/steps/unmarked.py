"""Decides what a step is in a program that does not mark its steps."""

from dataclasses import dataclass

import numpy as np

from whyidle.analyze.events import Events, intervals
from whyidle.analyze.host.stacks import Stacks
from whyidle.analyze.results.wording import count
from whyidle.analyze.steps import repetition
from whyidle.analyze.storage.arrays import Array, Columns
from whyidle.analyze.storage.database import Database

# Repeats are only one phase of the program if this share of the launches, and most of the time, lie outside.
OTHER_PHASE_SHARE = 0.25
# A model's layers repeat too. So repeats with no copy or sync that could end a step count as steps only if
# they cover this share of the time.
ENDLESS_REPEAT_COVERAGE = 0.8
# A few launches repeat by chance in any program. So a short repeat counts as a step only if its median time
# is at least EVEN_PACE of its mean time.
SHORT_REPEAT = 8
EVEN_PACE = 0.25
# Steps of one program are within this factor of each other, in launches and in time.
ALIKE_FACTOR = 1.5


@dataclass
class Guess:
    boundaries: Array  # the host's entry into the first step, then its exit from each
    how: str


class StepGuesser:
    def __init__(self, db: Database, events: Events, stacks: Stacks, steady_ns: int) -> None:
        """`steady_ns` is the trace's length less its known start-up."""
        self._spans, self._stacks, self._steady_ns = events.spans, stacks, steady_ns
        self._session, self._has_device = db, events.device is not None
        self._events = self._launches(db)
        self._starts = self._spans.start[self._events["span_id"]]
        self._optimizer = db.columns("steps/unmarked.landmarks", role="optimizer")["end_ns"]
        self._loader = db.columns("steps/unmarked.landmarks", role="input")["start_ns"]

    def find(self) -> Guess | None:
        by_optimizer = self._by_landmark(self._optimizer, "found between optimizer steps")
        # A loader call for each optimizer step is a training loop, whatever it launches.
        if by_optimizer and abs(len(self._optimizer) - len(self._loader)) <= 1 + len(self._optimizer) // 10:
            return by_optimizer
        return (
            self._by_repetition() or by_optimizer or self._by_landmark(self._loader, "found between batches")
        )

    def _launches(self, db: Database) -> Columns:
        if self._has_device:
            return db.columns("steps/unmarked.launches")
        kind = "op" if self._stacks.has_ops else "range"
        outermost = self._stacks.mask(
            lambda s: s.label.kind == kind and s.parent is not None and s.parent.op < 0
        )
        db.connection.register("outermost_ops", {"stack_id": np.flatnonzero(outermost)})
        return db.columns("steps/unmarked.host_calls")

    def _by_landmark(self, times: Array, how: str) -> Guess | None:
        if len(times) < repetition.MIN_REPEATS:
            return None
        boundaries = self._with_first_step(times)
        return None if self._is_one_phase(boundaries) else Guess(boundaries, how)

    def _by_repetition(self) -> Guess | None:
        found = repetition.find(self._events["token"]) if len(self._starts) else None
        if not found:
            return None
        following = np.append(self._starts, intervals.NEVER)[found.ends + 1]
        ends = np.minimum(self._end_of_op(self._events["span_id"][found.ends]), following)
        boundaries = self._with_first_step(np.maximum.accumulate(ends))
        paces = np.diff(boundaries)
        by_chance = found.length < SHORT_REPEAT and np.median(paces) < EVEN_PACE * paces.mean()
        if by_chance or self._is_one_phase(boundaries) or self._are_layers(boundaries, found):
            return None
        unit = ("launch", "launches") if self._has_device else ("call", "calls")
        return Guess(boundaries, f"found as a repeat of {count(found.length, *unit)}")

    def _with_first_step(self, ends: Array) -> Array:
        """What comes before the first end is a step too, if it is like the others."""
        launches = np.diff(np.searchsorted(self._starts, ends), prepend=0)
        usual = np.median(launches[1:])
        is_whole = usual / ALIKE_FACTOR <= launches[0] <= usual * ALIKE_FACTOR
        is_warm = 0 < ends[0] < ALIKE_FACTOR * np.median(np.diff(ends))
        return np.append(0, ends) if is_whole and is_warm else ends

    def _covered_ns(self, boundaries: Array) -> float:
        return float(boundaries[-1] - boundaries[0] + np.median(np.diff(boundaries)))

    def _is_one_phase(self, boundaries: Array) -> bool:
        """Whether the steps are only one phase, as a few uploads before a long kernel are."""
        first, last = np.searchsorted(self._starts, boundaries[[0, -1]])
        inside = (last - first) * len(boundaries) / (len(boundaries) - 1)
        many_outside = inside < (1 - OTHER_PHASE_SHARE) * len(self._starts)
        is_little = self._covered_ns(boundaries) < self._steady_ns / 2
        since = boundaries[0] - np.median(np.diff(boundaries))
        work = self._session.one("steps/unmarked.share_of_work", since=int(since), until=int(boundaries[-1]))
        return bool(is_little and (many_outside or work < 0.5))

    def _are_layers(self, boundaries: Array, found: repetition.Repetition) -> bool:
        spans = self._spans
        modules = spans.where(roles=("module",))
        around_all = (spans.start[modules] <= boundaries[1]) & (spans.end[modules] >= boundaries[-2])
        if len(boundaries) > repetition.MIN_REPEATS and around_all.any():
            return True
        has_an_end = self._events["may_end_step"][found.ends[-2] + 1 : found.ends[-1] + 1].any()
        if has_an_end or max(len(self._optimizer), len(self._loader)) >= len(boundaries) - 1:
            return False
        return self._covered_ns(boundaries) < ENDLESS_REPEAT_COVERAGE * self._steady_ns

    def _end_of_op(self, span: Array) -> Array:
        """When the outermost op around each span ends."""
        spans = self._spans
        in_op = np.append(self._stacks.op[spans.stack] >= 0, False)
        while (inside := in_op[spans.parent[span]]).any():
            span = np.where(inside, spans.parent[span], span)
        return spans.end[span]
