"""Accounts for every nanosecond of a run, from the lengths of its steps and from its sampled stacks."""

import itertools
from collections import Counter, defaultdict

from whyidle.analyze.storage.database import Database
from whyidle.analyze.whole_run import pauses, true_times, waits
from whyidle.analyze.whole_run.activities import (
    COLLECTION,
    OTHER,
    WAITING,
    Activity,
    activity_of,
    at_work,
    is_waiting,
)
from whyidle.analyze.whole_run.pauses import SHORTEST_PAUSE_NS, StepRow
from whyidle.analyze.whole_run.run import Facts, FirstPass, Part, RunAccount
from whyidle.analyze.whole_run.samples import Moment, SampledStack, Samples, Stacks

# A long step among the first of a run was compiling or the like, and is start-up.
FIRST_STEPS = 4
# An activity with less than this share of a pause is the step's own work, or noise.
SMALL_SHARE = 0.1
MOST_KINDS_OF_PAUSE = 30
# Garbage collections count as a part of the steps unless they take this share of their time, and recur.
COLLECTION_SHARE, FEWEST_COLLECTIONS = 0.02, 5


def settle(
    db: Database, facts: Facts, samples: Samples, timed_ns: int | None, on_gpu: bool, has_ranks: bool
) -> RunAccount:
    """`timed_ns` is the mean of the steps that the recorder timed before its profile."""
    if stored := db.ask("whole_run/samples.stored_parts").fetchall():
        stacks = {each.step_row: Counter({each.states[0].stack: each.ns}) for each in samples.all}
        parts = [
            Part(part, kind, ns, count, stacks.get(id, Counter())) for id, part, ns, kind, count in stored
        ]
        return _corrected(RunAccount(facts, parts), timed_ns if on_gpu else None)
    accounts = _Accounts(facts, samples, db.rows(StepRow, "whole_run/samples.step_rows"), has_ranks)
    run = accounts.settle(timed_ns, on_gpu)
    for stack_id, call_ns, trace in db.ask("whole_run/samples.phases").fetchall():
        if pause := accounts.pauses.get(accounts.activity_of(samples.stacks.get(stack_id, ()))):
            pause.profile = pause.profile or (round(call_ns / pause.slowdown), trace)
    return run


def _corrected(run: RunAccount, timed_ns: int | None) -> RunAccount:
    """A capture of format 2 has only the sum of its steps, nearly all of which came after the profile."""
    by_name = {part.part: part for part in run.parts}
    if timed_ns and (steps := by_name.get("steps")) and "profiler" in by_name:
        run.slowdown = steps.slowdown = true_times.slowdown(timed_ns, run.step_ns, run.step_ns)
        by_name["profiler"].ns += steps.shorten(steps.ns)
    return run


class _Accounts:
    def __init__(self, facts: Facts, samples: Samples, rows: list[StepRow], has_ranks: bool) -> None:
        self._facts, self._loop, self._rows = facts, samples.loop, rows
        self._run = RunAccount(facts, rows=rows)
        self._start_up, self._steps = Part("start_up", count=1), Part("steps", count=max(facts.steps - 1, 0))
        self._profiler = Part("profiler", ns=facts.profiler_ns, count=1)
        self._shut_down = Part("shut_down", count=1)
        self.pauses: dict[Activity, Part] = {}
        # The time of the threads that make the steps: by the row of its step, or before or after all steps.
        self._work: dict[int | str, Stacks] = defaultdict(Counter)
        self._moments: list[Moment] = []
        self._sample_ns: Counter[int | str] = Counter()  # the most that one of those samples stands for
        for sample in samples.all:
            is_late = facts.first_step_ns is not None and sample.time_ns > facts.first_step_ns
            when = sample.step_row if sample.step_row is not None else "after" if is_late else "before"
            self._sample_ns[when] = max(self._sample_ns[when], sample.ns)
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
        self._usual: dict[Activity, Stacks] = {}  # in a step with no pause
        sampled: dict[int, Counter[Activity]] = defaultdict(Counter)
        for moment in self._moments:
            sampled[moment.step_row or 0][self.activity_of(moment.stack)] += moment.ns
        self._queued = pauses.find(rows, facts.gpu_step_ns, facts.loader_workers, sampled)
        if has_ranks:
            pauses.leave_to_profiler(rows, sampled)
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

    def settle(self, timed_ns: int | None, on_gpu: bool) -> RunAccount:
        facts, rows, queued, run = self._facts, self._rows, self._queued, self._run
        run.plain_rows = [row for row in rows if not row.pause_ns and not row.profiled]
        if timed_ns:
            run.slowdown = true_times.take_out_profiler(rows, timed_ns, facts.gpu_step_ns, on_gpu)
            self._profiler.ns += sum(row.lost_ns for row in rows)
        self._take_out_first_pass()
        self._usual = self._by_activity(self._stacks_of_step(run.plain_rows))
        earlier = None
        for row in rows:
            if row.profiled and earlier is None:
                earlier = {pause: (pause.ns, pause.count or 0) for pause in self.pauses.values()}
            self._add_steps(row)
        if on_gpu and earlier is not None:
            self._take_out_after_effect(earlier)
        self._take_out_waiting()
        program_ns = facts.duration_ns - facts.profiler_ns - facts.collections_ns
        before = program_ns if facts.first_step_ns is None else facts.first_step_ns
        after = program_ns - before - sum(row.ns for row in rows)
        # After the last step's end, the GPU first does what the host had queued.
        caught_up = min(queued, after)
        self._steps.ns += caught_up
        usual_step = self._steps.ns / max(facts.steps - 1, 1)
        is_paused = after - caught_up > max(pauses.PAUSE_IN_STEPS * usual_step, SHORTEST_PAUSE_NS)
        if facts.complete:
            run.last_pauses = self._add_edge(self._shut_down, after - caught_up, self._work["after"])
        elif is_paused:
            run.last_pauses = self._add_pause(after - caught_up, self._work["after"], count=1)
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
        by_length = sorted(self.pauses.values(), key=lambda part: -part.ns)
        parts = [self._start_up, self._steps, *by_length, self._profiler, self._shut_down]
        run.parts = [part for part in parts if part.ns]
        # Steps cannot outrun the GPU that sets their pace, so any time that they lack was still queued.
        lacking = facts.gpu_step_ns * (facts.steps - 1) - self._steps.ns
        run.unfinished_ns = max(queued - caught_up, min(lacking, pauses.MOST_STEPS_AHEAD * facts.gpu_step_ns))
        plain, paused = (
            {row.step_row for row in run.plain_rows},
            {row.step_row for row in rows if row.pause_ns},
        )
        for moment in self._moments:
            if moment.step_row in plain:
                run.moments.append(moment)
            elif moment.step_row in paused and (pause := self.pauses.get(self.activity_of(moment.stack))):
                pause.moments.append(moment)
        return run

    def _take_out_after_effect(self, earlier: dict[Part, tuple[int, int]]) -> None:
        """A pause that launches work is slowed too. `earlier` has the times and counts before the profile."""
        for pause in filter(lambda each: each.runs_model, self.pauses.values()):
            early_ns, early_count = earlier.get(pause, (0, 0))
            later_ns, later_count = pause.ns - early_ns, (pause.count or 0) - early_count
            pause.slowdown = self._run.slowdown
            if early_count and later_count:
                mean_ns = later_ns / later_count
                pause.slowdown = true_times.slowdown(early_ns / early_count, mean_ns, mean_ns)
            self._profiler.ns += pause.shorten(later_ns)

    def _take_out_first_pass(self) -> None:
        """What its steps took beyond the steady ones is start-up. A server's steps go by its requests."""
        plain = self._run.plain_rows
        steady = true_times.steady_part(plain, self._facts.gpu_step_ns)
        early = plain[: len(plain) - len(steady)]
        early_stacks = self._stacks_of_step(early)
        if not early or any(map(self._waits_for_outside, early_stacks)):
            return
        self._run.plain_rows, steady_ns = steady, true_times.mean_step(steady)
        first_rows = [row for row in self._rows if row.group < steady[0].group]
        self._run.first_pass = FirstPass(
            steps=sum(row.steps for row in first_rows) + 1,
            step_ns=round(true_times.mean_step(early)),
            stacks=early_stacks,
            steady_stacks=self._stacks_of_step(steady),
            was_profiled=not any(row.profiled and not row.pause_ns for row in self._rows[len(first_rows) :]),
        )
        before_ns = sum(row.true_ns for row in first_rows)
        true_times.shorten(first_rows, steady_ns)
        self._start_up.add(before_ns - sum(row.true_ns for row in first_rows), self._run.first_pass.stacks)

    def _is_start_up(self, row: StepRow) -> bool:
        """Whether its pause is. In a first pass, that is so if it runs only what the other steps run."""
        first = self._run.first_pass
        is_usual_code = self._by_activity(self._work[row.step_row]).keys() <= self._usual.keys()
        is_in_first_pass = first is not None and row.first_step <= first.steps and is_usual_code
        return is_in_first_pass or (row.first_step <= FIRST_STEPS and row.steps == 1)

    def _stacks_of_step(self, rows: list[StepRow]) -> Stacks:
        """The samples of a mean step of these rows."""
        total: Stacks = Counter()
        for row in rows:
            total.update(self._work[row.step_row])
        steps = sum(row.steps for row in rows)
        return Counter({stack: ns // steps for stack, ns in total.items()})

    def _add_steps(self, row: StepRow) -> None:
        seen_in = row.step_row if row.like is None else row.like
        stacks = self._work[seen_in]
        self._steps.ns += row.true_ns
        if not row.pause_ns:
            self._steps.stacks.update(stacks)
        elif self._is_start_up(row):
            self._start_up.add(row.pause_ns, stacks)
            row.pauses["start_up"] = row.pause_ns
        else:
            stacks = self._without_stray_samples(stacks, self._sample_ns[seen_in])
            row.pauses = self._add_pause(row.pause_ns, stacks, row.steps, row.first_step)

    def _without_stray_samples(self, stacks: Stacks, sample_ns: int) -> Stacks:
        """A sample may fall on the step beside a pause, and stands for far more time than that step took."""
        kept: Stacks = Counter()
        for activity, each in self._by_activity(stacks).items():
            if activity.kind != OTHER or activity not in self._usual or each.total() > sample_ns:
                kept.update(each)
        return kept or stacks

    def _take_out_waiting(self) -> None:
        """A server waits between all its steps, so its waiting never stands out as a pause."""
        stacks = self._steps.stacks
        waiting = Counter({stack: ns for stack, ns in stacks.items() if self._waits_for_outside(stack)})
        if waiting:
            ns = self._steps.ns * waiting.total() // max(stacks.total(), 1)
            self._pause_of(Activity(WAITING)).add(ns, waiting)
            self._steps.ns, self._steps.stacks = self._steps.ns - ns, stacks - waiting

    def _add_pause(self, ns: int, stacks: Stacks, count: int, step: int | None = None) -> Counter[str]:
        """One pause may hold several activities, as a validation and a checkpoint. Returns their times."""
        by_kind: Counter[str] = Counter()
        # The step's own work goes on beside its pause.
        activities = self._by_activity(stacks)
        seen = {
            activity: each
            for activity, each in activities.items()
            if each.total() > 2 * count * self._usual.get(activity, Counter()).total()
        } or activities
        least = min(SMALL_SHARE * stacks.total(), max((each.total() for each in seen.values()), default=0))
        kept = {
            activity: each
            for activity, each in seen.items()
            if each.total() >= least or activity.kind != OTHER
        }
        sampled = sum(each.total() for each in kept.values())
        for activity, each in (kept or {Activity(OTHER): Counter()}).items():
            share = ns * each.total() // sampled if each.total() < sampled else ns
            pause = self._pause_of(activity)
            pause.add(share, each, count)
            pause.steps += [step] if step else []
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
