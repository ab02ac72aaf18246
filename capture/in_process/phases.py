"""Profiles a short piece of each other phase of the loop, such as a validation or a rollout.

Samples show which pauses take much of the time. Once the steps are recorded, the hooks are put back in such a
pause, and each call of a model is one of the phase's steps.
"""

from __future__ import annotations

from collections import Counter
from typing import Callable, Hashable

from ..functions import Stack
from .deadline import SECOND
from .lead import Lead
from .tracer import Tracer
from .whole_run.run import RunLog

LEAST_SHARE = 0.1  # of the loop
MOST_PHASES, MOST_TRIES, MOST_ENTRIES = 3, 3, 1000
FEWEST_CALLS, SHORTEST_TIMING = 3, SECOND // 50
PROFILED_CALLS, SHORTEST_PROFILE, LONG_PROFILE = 10, SECOND // 20, SECOND // 2


class Phases:
    """A phase is known by its entry: the line of the loop that leads to it."""

    def __init__(self, run: RunLog, tracer: Tracer, set_hooks: Callable[[], None]) -> None:
        """`set_hooks` is told whenever `is_wanted` changes."""
        self._run, self._tracer, self._set_hooks = run, tracer, set_hooks
        self._time: Counter[Stack] = Counter()
        self._tries: Counter[Stack] = Counter()
        self._seen_at = 0
        self._same_phase: dict[Stack, set[Stack]] = {}  # by entry, and with that entry
        self._pause = 0  # the number of steps before it
        self._in_pause: list[Stack] = []  # its entries, in the order in which they were first seen
        self._tried: Stack | None = None  # a stack of the present pause, if we have tried to profile that
        self.is_wanted = False
        self._lead = Lead()
        self._calls = self._began = self._true_step = 0

    def see(self, stack: Stack, may_profile: bool) -> None:
        """A sample of the thread that makes the steps."""
        run, now = self._run, self._run.now()
        if not run.is_late() or len(run.phases) >= MOST_PHASES or len(self._time) > MOST_ENTRIES:
            return
        entry = run.entry_of(stack)
        self._time[entry] += now - max(self._seen_at, run.step_began)
        self._seen_at = now
        self._note_turn(entry)
        if may_profile and not self._tried and self._is_large(entry) and self._tries_of(entry) < MOST_TRIES:
            self._tries[entry] += 1
            self._tried, self._lead, self._calls = stack, Lead(), 0
            self._want(True)

    def _note_turn(self, entry: Stack) -> None:
        """Lines that take turns in a pause, as in a loop at a script's top level, are the same phase."""
        if self._pause != self._run.steps:
            self._pause, self._in_pause = self._run.steps, []
        if entry not in self._in_pause:
            self._in_pause.append(entry)
            self._same_phase.setdefault(entry, {entry})
            return
        since = self._in_pause[self._in_pause.index(entry) :]
        if not self._same_phase[entry].issuperset(since):
            same = {line for each in since for line in self._same_phase[each]}
            self._same_phase.update(dict.fromkeys(same, same))

    def _tries_of(self, entry: Stack) -> int:
        return sum(self._tries[each] for each in self._same_phase[entry])

    def _is_large(self, entry: Stack) -> bool:
        return self._time[entry] >= LEAST_SHARE * (self._run.now() - self._run.loop_began)

    def are_awaited(self) -> bool:
        """Whether a phase is being profiled, or a large one has not had its turn."""
        return self.is_wanted or any(self._is_large(each) and not self._tries_of(each) for each in self._time)

    def on_call(self, model: Hashable) -> None:
        run, tracer = self._run, self._tracer
        if not self.is_wanted or not self._lead.is_step("module", model):
            return
        is_new, self._calls = model != self._lead.key, self._calls + 1
        self._lead.follow("module", model)
        if is_new:
            tracer.discard()
            tracer.wait_for_gpu()
            self._calls, self._began = 0, run.now()
        elif not tracer.is_running():
            self._start_if_timed()
        else:
            tracer.end_step()  # the first call has no step: the profiler's start slows it
            elapsed = run.now() - self._began
            is_usual = self._calls > PROFILED_CALLS and elapsed > SHORTEST_PROFILE
            if is_usual or (self._calls > FEWEST_CALLS and elapsed > LONG_PROFILE) or tracer.limit_reached():
                self.finish()
            else:
                tracer.begin_step()

    def _start_if_timed(self) -> None:
        run, tracer = self._run, self._tracer
        if self._calls < FEWEST_CALLS or run.now() - self._began < SHORTEST_TIMING:
            return
        if tracer.framework.may_be_profiled():
            return self._want(False)
        self._true_step = (run.now() - self._began + tracer.wait_for_gpu()) // self._calls
        tracer.prepare("module")
        tracer.start()
        self._calls, self._began = 0, run.now()

    def finish(self) -> None:
        """Keep the profile if it has enough steps."""
        if self.is_wanted and self._tracer.is_within_reach():
            if self._tracer.is_running() and self._calls > FEWEST_CALLS and self._tried is not None:
                self._run.phases.append((self._tracer.save_phase(), self._tried, self._true_step))
                self._tries[self._run.entry_of(self._tried)] = MOST_TRIES
            self._tracer.discard()
            self._want(False)

    def on_step(self) -> None:
        self.finish()
        self._tried = None

    def _want(self, is_wanted: bool) -> None:
        self.is_wanted = is_wanted
        self._set_hooks()
