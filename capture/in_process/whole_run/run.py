"""Accounts for every nanosecond of the run, from the ends of its steps and from sampled stacks."""

from __future__ import annotations

import contextlib
from typing import Any, Callable, Iterator, Sequence

from ...functions import Stack, is_importing
from .activities import OTHER, WAITING, Activity, activity_of, is_waiting
from .lengths import Lengths
from .pace import FEWEST_KNOWN, SHORTEST_PAUSE, Pace
from .pauses import Group, Pauses
from .places import place_of, running_lines, usual_stack
from .samples import Samples
from .timeline import Timeline

LONGEST_REACH = 150_000_000  # ns before the last step's end, for which a late sample may still speak


class _Stretch:
    """The time since the last step's end, and what was seen in it."""

    __slots__ = ("began", "seen", "work")

    def __init__(self, began: int) -> None:
        self.began = began
        self.work = Samples()  # the time of the threads that make the steps
        self.seen = Samples()  # how often each stack was seen, on any thread


class Run:
    def __init__(self, clock: Callable[[], int]) -> None:
        self._clock, self._began = clock, clock()
        self._own_ns = 0  # while the program stood still for us
        self._sampled_until = 0
        self._stretch = _Stretch(0)
        self._start_up = Group()
        self._profiler = Group()
        self._compilations = {"count": 0, "ns": 0, "during_steps": 0, "during_steps_ns": 0}
        self.pace = Pace()
        self.timeline = Timeline()
        self.loop: Stack = ()
        self._serves = False
        self._clear_steps()

    def _clear_steps(self) -> None:
        self.steps = 0
        self._gpu_wait_ns = 0
        self._in_steps, self._seen_in_steps = Group(), Samples()
        self._pauses, self._lengths = Pauses(), Lengths()
        self._first: list[tuple[int, Samples]] = []  # too early to be judged by the steps before them
        self._profiled: list[int] | None = None  # their number and their time
        self._after_profiler: list[int] | None = None

    def now(self) -> int:
        """The program's own time: starting and saving a recording must not look like a pause."""
        return self._clock() - self._began - self._own_ns

    def own_time(self) -> int:
        return self._own_ns

    def is_paused(self) -> bool:
        return self.steps > 0 and self.pace.is_pause(self.now() - self._stretch.began)

    def restart(self, serves: bool) -> None:
        """A better kind of step was found, so all that came before was start-up."""
        for group in (self._in_steps, *self._pauses.groups.values()):
            self._start_up.add(group.ns, group.samples)
        for length, samples in self._first:
            self._start_up.add(length, samples)
        self._start_up.ns += self._gpu_wait_ns
        self._clear_steps()
        self._serves = serves
        self.pace.forget()

    def add_sample(self, workers: Sequence[Stack], everyone: Sequence[Stack]) -> None:
        """A sample stands for the time since the last one, shared between the threads that make steps."""
        now = self.now()
        weight, self._sampled_until = now - self._sampled_until, now
        weight = min(weight, now - self._stretch.began + LONGEST_REACH)
        for stack in workers:
            self._stretch.work.add(stack, weight / len(workers))
        for stack in everyone:
            self._stretch.seen.add(stack, 1)
        if workers:
            self.timeline.add_sample(now, weight, workers[0])

    def begin_sampling(self) -> None:
        """No sample can speak for the time until now."""
        self._sampled_until = self.now()
        self._stretch.work.add((), self._sampled_until - self._stretch.began)

    def end_step(self, read_loop: Callable[[], Stack]) -> tuple[int, bool]:
        """Returns the step's length without any pause, and whether there was one."""
        now = self.now()
        stretch, self._stretch = self._stretch, _Stretch(now)
        length = now - stretch.began
        self.steps += 1
        self.timeline.add_step(now, first=self.steps == 1)
        if self.steps == 1:
            self.loop = read_loop()
            self._start_up.add(length, stretch.work)
            return length, False
        step = self.pace.add(length)
        self._lengths.add(length)
        if step < length:
            self.loop = read_loop()
            self._pauses.share_out(length - step, self._by_activity(stretch.work))
            self._in_steps.add(step, Samples())
        else:
            self._add_usual_step(length, stretch)
        for tally in (self._profiled, self._after_profiler):
            if tally is not None:
                tally[0] += 1
                tally[1] += step
        return step, step < length

    def _add_usual_step(self, length: int, stretch: _Stretch) -> None:
        self._seen_in_steps.merge(stretch.seen)
        work = stretch.work
        if self._serves and work.weights:
            # A server waits between all its steps, so that never stands out as a pause.
            halves = work.split(is_waiting)
            work = halves.get(False, Samples())
            if True in halves:
                # The samples' own time, which makes up for the steps that no sample fell in.
                waited = min(int(halves[True].total()), self._in_steps.ns + length)
                self._pauses.add(Activity(WAITING), waited, halves[True])
                self._in_steps.add(length - waited, work)
                return
        if self.steps <= 1 + FEWEST_KNOWN:
            self._first.append((length, work))
        else:
            self._in_steps.add(length, work)

    def add_compilation(self, ns: int) -> None:
        self._compilations["count"] += 1
        self._compilations["ns"] += ns
        if self.steps > FEWEST_KNOWN:
            self._compilations["during_steps"] += 1
            self._compilations["during_steps_ns"] += ns

    @contextlib.contextmanager
    def for_profiler(self) -> Iterator[None]:
        began = self._clock()
        try:
            yield
        finally:
            spent = self._clock() - began
            self._own_ns += spent
            self._profiler.ns += spent

    def wait_for_gpu(self, wait: Callable[[], None]) -> int:
        """How long that took. It is the work of steps that have ended, and no part of the next one."""
        began = self._clock()
        wait()
        waited = self._clock() - began
        self._own_ns += waited
        self._gpu_wait_ns += waited
        if self._profiled is not None:
            self._profiled[1] += waited
        self.pace.gpu_caught_up()
        return waited

    def profiler_started(self) -> None:
        self.pace.set_profiled(True)
        self._profiled, self._after_profiler = [0, 0], None
        self._profiler.count += 1

    def profiler_stopped(self, true_step: int | None) -> None:
        """What the profiled steps took beyond their true time was the profiler's."""
        self.pace.set_profiled(False)
        if self._profiled is not None and true_step is not None:
            count, ns = self._profiled
            added = max(0, min(ns - count * true_step, self._in_steps.ns))
            self._in_steps.ns -= added
            self._profiler.ns += added
        self._profiled, self._after_profiler = None, [0, 0]

    def describe(self, complete: bool, with_text: bool) -> dict[str, Any]:
        """The `run` and `lines` of capture.json."""
        now = self.now()
        start_up, steps, pauses = self._start_up.copy(), self._in_steps.copy(), self._pauses.copy()
        steps.ns += self._gpu_wait_ns
        for length, samples in self._first:  # a long one among them was compiling, or the like
            step = self.pace.step_in(length)
            steps.add(step, samples if step == length else Samples())
            if step < length:
                start_up.add(length - step, samples)
        rest, shut_down = Group(), Group()
        # After the last step's end, the GPU first does what the host had queued.
        caught_up = min(self.pace.gpu_backlog(), now - self._stretch.began)
        steps.ns += caught_up
        rest.add(now - self._stretch.began - caught_up, self._stretch.work)
        if self.steps == 0:
            start_up.add(rest.ns, rest.samples)
        elif complete:
            shut_down = self._without_pauses(rest, pauses, named_too=True)
        elif self.is_paused():
            pauses.share_out(rest.ns, self._by_activity(rest.samples))
        else:
            steps.ns += rest.ns
        start_up = self._without_pauses(start_up, pauses, named_too=False)
        start_up.count, shut_down.count, steps.count = 1, 1, max(0, self.steps - 1)
        longest_first = sorted(pauses.groups.items(), key=lambda item: -item[1].ns)
        parts = [
            ("start_up", None, start_up),
            ("steps", None, steps),
            *(("pause", activity.kind, group) for activity, group in longest_first),
            ("profiler", None, self._profiler),
            ("shut_down", None, shut_down),
        ]
        with_pauses = steps.ns + sum(group.ns for group in pauses.groups.values())
        with_pauses += self.pace.gpu_backlog() - caught_up
        later_steps, later_ns = self._after_profiler or (0, 0)
        run: dict[str, Any] = {
            "duration_ns": now + self._own_ns,
            "complete": complete,
            "steps": self.steps,
            "mean_step_ns": with_pauses // steps.count if steps.count else None,
            "step_ns": self._lengths.means(),
            "steps_per_entry": self._lengths.steps_per_entry,
            "steps_after_profiler": later_steps,
            "step_after_profiler_ns": (later_ns + self.pace.gpu_backlog()) // later_steps
            if later_steps
            else None,
            "parts": [_describe_part(*part, with_text) for part in parts if part[2].ns],
        }
        if self._compilations["count"]:
            run["compilations"] = dict(self._compilations)
        seen = self._seen_in_steps
        if self.steps < 2:
            seen = self._stretch.seen.split(is_importing).get(False, Samples())
        return {"run": run, "lines": running_lines(seen, with_text)}

    def _by_activity(self, samples: Samples) -> dict[Activity, Samples]:
        return samples.split(lambda stack: activity_of(stack, self.loop, self._serves))

    def _without_pauses(self, group: Group, pauses: Pauses, named_too: bool) -> Group:
        """PPO's first rollout comes before any step, and the last checkpoint after all. Both are pauses."""
        rest = Group()
        rest.ns = group.ns
        for activity, samples in self._by_activity(group.samples).items():
            ns = min(int(samples.total()), rest.ns)
            recurs = activity in pauses.groups and activity != Activity(OTHER)
            named = named_too and activity.kind not in (OTHER, WAITING)
            if ns > SHORTEST_PAUSE and (recurs or named):
                pauses.add(activity, ns, samples)
                rest.ns -= ns
            else:
                rest.samples.merge(samples)
        return rest


def _describe_part(part: str, kind: str | None, group: Group, with_text: bool) -> dict[str, Any]:
    return {
        "part": part,
        "kind": kind,
        "ns": group.ns,
        "count": group.count,
        "place": place_of(group.samples, with_text),
        "stack": usual_stack(group.samples),
    }
