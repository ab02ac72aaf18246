"""Accounts for every nanosecond of a run, from the lengths of its steps and from its sampled stacks."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from whyidle.analyze.storage.database import Database
from whyidle.analyze.whole_run import pace, waits
from whyidle.analyze.whole_run.activities import (
    COLLECTION,
    OTHER,
    WAITING,
    Activity,
    activity_of,
    at_work,
    is_waiting,
)
from whyidle.analyze.whole_run.pace import SHORTEST_PAUSE_NS, StepRow
from whyidle.analyze.whole_run.samples import Moment, SampledStack, Samples, Stacks

# A long step among the first of a run was compiling or the like, and is start-up.
FIRST_STEPS = 4
# An activity with less than this share of a pause is the step's own work, or noise.
SMALL_SHARE = 0.1
MOST_KINDS_OF_PAUSE = 30
# Garbage collections count as a part of the steps unless they take this share of their time, and recur.
COLLECTION_SHARE, FEWEST_COLLECTIONS = 0.02, 5


@dataclass
class Facts:
    """The row of raw_run."""

    duration_ns: int
    complete: bool
    steps: int
    step_source: str | None
    profiler_ns: int
    first_step_ns: int | None
    steps_per_group: int
    gpu_step_ns: int
    loader_workers: int
    collections: int
    collections_ns: int


@dataclass(eq=False)
class Part:
    part: str  # start_up, steps, pause, profiler or shut_down
    kind: str | None = None  # of a pause
    ns: int = 0
    count: int | None = 0
    stacks: Stacks = field(default_factory=Counter)
    moments: list[Moment] = field(default_factory=list)  # of a pause
    profile: tuple[int, bytes] | None = None  # of a pause: the true time of a model's call in it, and a trace

    def add(self, ns: int, stacks: Stacks, count: int = 0) -> None:
        """The stacks are scaled to that time."""
        self.ns, self.count = self.ns + ns, (self.count or 0) + count
        sampled = max(stacks.total(), 1)
        self.stacks.update({stack: each * ns // sampled for stack, each in stacks.items()})


@dataclass
class RunAccount:
    facts: Facts
    parts: list[Part]  # they add up to its duration
    usual_rows: Collection[int | None]  # those of the steps with no pause
    unfinished_ns: int = 0  # GPU work of its steps that was still queued at its end
    plain_rows: list[StepRow] = field(default_factory=list)  # the steps with no pause and no profiler
    moments: list[Moment] = field(default_factory=list)  # of those steps
    rows: list[StepRow] = field(default_factory=list)  # all steps
    last_pauses: Counter[str] = field(default_factory=Counter)  # the time after those, by kind of pause

    def time_in(self, *parts: str) -> int:
        return sum(part.ns for part in self.parts if part.part in parts)

    @property
    def serves(self) -> bool:
        """Whether a good part of each step is spent waiting for work from outside."""
        waiting = sum(part.ns for part in self.parts if part.kind == WAITING)
        return waiting > SMALL_SHARE * self.time_in("steps")

    @property
    def plain_step_ns(self) -> float:
        return sum(row.ns for row in self.plain_rows) / max(sum(row.steps for row in self.plain_rows), 1)

    @property
    def mean_step_ns(self) -> int | None:
        """With the pauses. The first step counts as start-up."""
        loop = self.time_in("steps", "pause") + self.unfinished_ns
        return loop // (self.facts.steps - 1) if self.facts.steps > 1 else None


def settle(db: Database, facts: Facts, samples: Samples, true_step_ns: int | None) -> RunAccount:
    if stored := db.ask("whole_run/samples.stored_parts").fetchall():
        stacks = {each.step_row: Counter({each.states[0].stack: each.ns}) for each in samples.all}
        parts = [
            Part(part, kind, ns, count, stacks.get(id, Counter())) for id, part, ns, kind, count in stored
        ]
        return RunAccount(facts, parts, usual_rows={None})
    accounts = _Accounts(facts, samples, db.rows(StepRow, "whole_run/samples.step_rows"))
    run = accounts.settle(true_step_ns)
    for stack_id, call_ns, trace in db.ask("whole_run/samples.phases").fetchall():
        if pause := accounts.pauses.get(accounts.activity_of(samples.stacks.get(stack_id, ()))):
            pause.profile = pause.profile or (call_ns, trace)
    return run


class _Accounts:
    def __init__(self, facts: Facts, samples: Samples, rows: list[StepRow]) -> None:
        self._facts, self._loop, self._rows = facts, samples.loop, rows
        self._queued = pace.find_pauses(rows, facts.gpu_step_ns, facts.loader_workers)
        self._start_up, self._steps = Part("start_up", count=1), Part("steps", count=max(facts.steps - 1, 0))
        self._profiler = Part("profiler", ns=facts.profiler_ns, count=1)
        self._shut_down = Part("shut_down", count=1)
        self.pauses: dict[Activity, Part] = {}
        # The time of the threads that make the steps: by the row of its step, or before or after all steps.
        self._work: dict[int | str, Stacks] = defaultdict(Counter)
        self._moments: list[Moment] = []
        for sample in samples.all:
            is_late = facts.first_step_ns is not None and sample.time_ns > facts.first_step_ns
            when = sample.step_row if sample.step_row is not None else "after" if is_late else "before"
            working = at_work(sample.states, samples.loop)
            threads = max(sum(state.threads for state in working), 1)
            others = [state for state in sample.states if not any(state is each for each in working)]
            for state in working:
                self._work[when][state.stack] += (ns := sample.ns * state.threads // threads)
                if sample.step_row is not None:
                    self._moments.append(Moment(ns, sample.step_row, state.stack, others))
        # A program that only calls its model may be a server, unless it waits for work of its own.
        self._serves = facts.step_source == "module"
        followed = waits.follow(self._moments if self._serves else []).waits
        self._own_waits = {stack for wait in followed if wait.side for stack in wait.stacks}
        self._same: dict[Activity, Activity] = {}
        self._join_those_that_alternate()

    def _join_those_that_alternate(self) -> None:
        """The lines of an inner loop, such as a rollout at a script's top level, are one activity."""
        paused = {row.step_row for row in self._rows if row.pause_ns}
        for row, moments in itertools.groupby(self._moments, lambda moment: moment.step_row):
            seen: list[Activity] = []
            for moment in moments if row in paused else []:
                activity = self.activity_of(moment.stack)
                if activity not in seen:
                    seen += [activity] * (activity.entry is not None)
                    continue
                while (between := seen[-1]) != activity:
                    self._same[between] = activity
                    seen.pop()

    def activity_of(self, stack: SampledStack) -> Activity:
        activity = activity_of(stack, self._loop)
        if activity.kind == OTHER and self._waits_for_outside(stack):
            return Activity(WAITING)
        while activity in self._same:
            activity = self._same[activity]
        return activity

    def _waits_for_outside(self, stack: SampledStack) -> bool:
        return self._serves and is_waiting(stack) and stack not in self._own_waits

    def settle(self, true_step_ns: int | None) -> RunAccount:
        facts, rows, queued = self._facts, self._rows, self._queued
        for row in rows:
            self._add_steps(row)
        self._take_out_profiler([row for row in rows if row.profiled], true_step_ns)
        self._take_out_waiting()
        program_ns = facts.duration_ns - facts.profiler_ns - facts.collections_ns
        before = program_ns if facts.first_step_ns is None else facts.first_step_ns
        after = program_ns - before - sum(row.ns for row in rows)
        # After the last step's end, the GPU first does what the host had queued.
        caught_up = min(queued, after)
        self._steps.ns += caught_up
        usual_step = self._steps.ns / max(facts.steps - 1, 1)
        is_paused = after - caught_up > max(pace.PAUSE_IN_STEPS * usual_step, SHORTEST_PAUSE_NS)
        last_pauses: Counter[str] = Counter()
        if facts.complete:
            last_pauses = self._add_edge(self._shut_down, after - caught_up, self._work["after"])
        elif is_paused:
            last_pauses = self._add_pause(after - caught_up, self._work["after"], count=1)
        else:
            self._steps.ns += after - caught_up
        self._add_edge(self._start_up, before, self._work["before"])
        if (
            facts.collections >= FEWEST_COLLECTIONS
            and facts.collections_ns > COLLECTION_SHARE * self._steps.ns
        ):
            self._pause_of(Activity(COLLECTION)).add(facts.collections_ns, Counter(), facts.collections)
        else:
            self._steps.ns += facts.collections_ns
        pauses = sorted(self.pauses.values(), key=lambda part: -part.ns)
        parts = [self._start_up, self._steps, *pauses, self._profiler, self._shut_down]
        usual_rows = {row.step_row for row in rows if not row.pause_ns}
        run = RunAccount(facts, [part for part in parts if part.ns], usual_rows, queued - caught_up)
        run.rows, run.last_pauses = rows, last_pauses
        run.plain_rows = [row for row in rows if not row.pause_ns and not row.profiled]
        plain = {row.step_row for row in run.plain_rows}
        for moment in self._moments:
            if moment.step_row in plain:
                run.moments.append(moment)
            elif moment.step_row not in usual_rows and (
                pause := self.pauses.get(self.activity_of(moment.stack))
            ):
                pause.moments.append(moment)
        return run

    def _add_steps(self, row: StepRow) -> None:
        stacks = self._work[row.step_row]
        self._steps.ns += row.ns - row.pause_ns
        if not row.pause_ns:
            self._steps.stacks.update(stacks)
        elif row.first_step <= FIRST_STEPS and row.steps == 1:
            self._start_up.add(row.pause_ns, stacks)
            row.pauses["start_up"] = row.pause_ns
        else:
            row.pauses = self._add_pause(row.pause_ns, stacks, row.steps)

    def _take_out_profiler(self, profiled: list[StepRow], true_step_ns: int | None) -> None:
        """What the profiled steps took beyond their true time was the profiler's."""
        if true_step_ns:
            added = max(sum(row.ns - row.pause_ns - row.steps * true_step_ns for row in profiled), 0)
            self._steps.ns -= added
            self._profiler.ns += added

    def _take_out_waiting(self) -> None:
        """A server waits between all its steps, so its waiting never stands out as a pause."""
        stacks = self._steps.stacks
        waiting = Counter({stack: ns for stack, ns in stacks.items() if self._waits_for_outside(stack)})
        if waiting:
            ns = self._steps.ns * waiting.total() // max(stacks.total(), 1)
            self._pause_of(Activity(WAITING)).add(ns, waiting)
            self._steps.ns, self._steps.stacks = self._steps.ns - ns, stacks - waiting

    def _add_pause(self, ns: int, stacks: Stacks, count: int) -> Counter[str]:
        """One pause may hold several activities, as a validation and a checkpoint. Returns their times."""
        by_kind: Counter[str] = Counter()
        seen = self._by_activity(stacks)
        least = min(SMALL_SHARE * stacks.total(), max((each.total() for each in seen.values()), default=0))
        kept = {
            activity: each
            for activity, each in seen.items()
            if each.total() >= least or activity.kind != OTHER
        }
        sampled = sum(each.total() for each in kept.values())
        for activity, each in (kept or {Activity(OTHER): Counter()}).items():
            share = ns * each.total() // sampled if each.total() < sampled else ns
            self._pause_of(activity).add(share, each, count)
            by_kind[activity.kind] += share
            ns, sampled = ns - share, sampled - each.total()
        return by_kind

    def _add_edge(self, part: Part, ns: int, stacks: Stacks) -> Counter[str]:
        """A first rollout comes before any step, and a last checkpoint after all. Both are pauses."""
        by_kind: Counter[str] = Counter()
        for activity, each in self._by_activity(stacks).items():
            recurs = activity in self.pauses and activity != Activity(OTHER)
            is_named = part is self._shut_down and activity.kind not in (OTHER, WAITING)
            if (share := min(each.total(), ns)) > SHORTEST_PAUSE_NS and (recurs or is_named):
                self._pause_of(activity).add(share, each, count=1)
                by_kind[activity.kind] += share
                ns -= share
            else:
                part.stacks.update(each)
        part.ns += ns
        return by_kind

    def _pause_of(self, activity: Activity) -> Part:
        if activity not in self.pauses and activity.kind == OTHER and len(self.pauses) >= MOST_KINDS_OF_PAUSE:
            activity = Activity(OTHER)
        return self.pauses.setdefault(activity, Part("pause", activity.kind))

    def _by_activity(self, stacks: Stacks) -> dict[Activity, Stacks]:
        groups: dict[Activity, Stacks] = defaultdict(Counter)
        for stack, ns in (+stacks).items():
            groups[self.activity_of(stack)][stack] = ns
        return groups
