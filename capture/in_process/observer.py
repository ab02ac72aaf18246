"""Follows one process: passes its steps and samples to the run and the recorder, and tells the launcher."""

from __future__ import annotations

import contextlib
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any, Callable, Hashable

from .. import owners
from ..folder import cuda, machine
from ..folder.files import START, STEPPING, STOP, WATCHING, WORK, leave_mark
from ..folder.status import Status, cannot_write
from ..functions import callers, is_importing
from ..messages import Note, say_from_program
from ..options import Options
from . import exits, other_tools, signals
from .deadline import LEAST_EXTRA, SECOND
from .guard import Guard
from .helper import Helper
from .hooking import Listener
from .lead import Lead
from .origins import Origins
from .phases import Phases
from .recorder import Recorder, State
from .tracer import Tracer
from .turns import Turns
from .watcher import Watcher
from .whole_run.run import RunLog
from .whole_run.sampler import ThreadSample

PUBLISH_EVERY = 1.0  # seconds
PUBLISH_COST = 0.003  # of the program's time, at most
LOOK_FOR_FILES_EVERY = 0.2
HELPERS_SLOWER = 4  # a worker computes without a break, so it loses all the time that a sample takes
FEWEST_SAMPLES = 10  # of a program with no steps, fewer say nothing
# A wait for Python's lock costs the program nothing. On macOS, a thread has its own clock from Python 3.10.
_own_seconds = getattr(time, "thread_time", time.monotonic)


class Observer(Listener):
    def __init__(
        self,
        folder: Path,
        options: Options,
        imported: list[str],
        on_change: Callable[[], None],
        origins: Origins,
    ) -> None:
        """`on_change` is told when the lead, the recorder or a phase may need other hooks."""
        self._folder, self._options, self._on_change = folder, options, on_change
        self._origins = origins
        self.status = Status(folder)
        self.run = RunLog(time.perf_counter_ns)
        self.lead = Lead()
        self.tracer = Tracer(self.status, self.run, options.stacks, options.engine == "nsys", imported)
        self.recorder = Recorder(options, self.run, self._may_start, self.tracer)
        self.phases = Phases(self.run, self.tracer, on_change)
        self._helper: Helper | None = None
        self._guard = Guard(self._give_up)
        self._turns = Turns(self.take_turn)
        self._watcher: Watcher | None = None
        self._started = not options.waits
        self.has_ended = self._has_failed = False
        self._fault: BaseException | None = None  # is kept for the thread that can stop the profiler
        self._first_step: int | None = None
        self._state = self.recorder.state
        self._progress: dict[str, Any] = {}
        self._publish_at = self._look_at = 0.0
        self._quick_until = 0  # until then, the end of a step needs only the clock
        self._working_samples = 0  # those that saw no import

    def watch(self) -> None:
        if (self._watcher is None or self._helper) and not self.has_ended:
            self.run.begin_sampling()
            self._publish_at = time.monotonic() + PUBLISH_EVERY
            self._sample_for(None)
            exits.on_end(self._on_end)
            exits.catch_os_exit()
            leave_mark(self._folder, WATCHING)

    def sample_as_helper(self) -> None:
        """Until the process imports a framework, or makes a step."""
        self._sample_for(self._helper or Helper(self._folder, self._options.source))

    def _sample_for(self, helper: Helper | None) -> None:
        self._helper = helper
        self._watcher = self._watcher or Watcher(self._on_sample, self.fail)
        self._watcher.slower = HELPERS_SLOWER if helper else 1

    def is_sampled(self) -> bool:
        return self._watcher is not None

    def guarded(self, action: Callable[..., Any], *args: Any) -> Any:
        if self._fault is not None and self.tracer.is_within_reach():
            self.fail(self._fault)
        if self.has_ended:
            return None
        result = self._guard.run(self._up_to_date, action, *args)
        if self.recorder.state is not self._state:
            self._state = self.recorder.state
            if self._watcher is not None:
                self._watcher.stage_began = time.monotonic()
            self._guard.run(self._on_change)
        return result

    def _up_to_date(self, action: Callable[..., Any], *args: Any) -> Any:
        self.run.catch_up()
        return action(*args)

    def boundary(self, source: str, key: Hashable, framework: str | None) -> None:
        lead, now = self.lead, time.perf_counter_ns()
        # After the profile, a step that cannot be late is left to our own thread, which notes many at once.
        if now < self._quick_until and key == lead.key and source == lead.source and not self.has_ended:
            self._quick_until = now + LEAST_EXTRA
            self.run.quick_ends.append(now)
            lead.follow(source, key)
        elif lead.is_step(source, key):
            self.guarded(self._boundary, source, key, framework)
        elif self.phases.is_wanted and source == "module" and threading.get_ident() == self.run.step_thread:
            self.guarded(self.phases.on_call, key)

    def loader_started(self, workers: int, prefetched: int, batch_size: int | None) -> None:
        self.recorder.loader_started(workers, prefetched)
        self.tracer.batch_sizes.add(batch_size)

    def optimizer_made(self) -> None:
        self.recorder.optimizer_made()

    def make_room(self, why: str) -> None:
        self.guarded(self.phases.finish)
        self.guarded(self.recorder.make_room, why)

    def take_turn(self) -> None:
        if not self.has_ended and self.tracer.framework.is_safe_here():
            self.guarded(self.recorder.take_turn)

    def stand_aside(self, why: str) -> None:
        """Record no more, and keep what there is. The run is still timed. `why` names a note."""

        def stop() -> None:
            if self.recorder.state not in (State.DONE, State.ASIDE):
                self.status.add_note(Note(why))
            self.phases.finish()
            self.recorder.stop()

        self.guarded(stop)

    def withdraw(self) -> None:
        """Leave this process alone from now on, and out of the capture."""
        self.guarded(self.recorder.stop, False)
        self.abandon()
        self.status.take_back()
        self._on_change()

    def only_helps(self) -> None:
        """This process starts ranks or loads data, so a window would show only waiting. Steps still count."""
        if self.lead.source is None and self._watcher is not None and self._helper is None:
            self.sample_as_helper()
            self.guarded(self.recorder.forgo_window)
            exits.on_end(None)
            self.status.take_back()

    def abandon(self) -> None:
        self.has_ended = True
        self.run.collections.stop()
        if self._watcher is not None:
            self._watcher.stop()

    def _boundary(self, source: str, key: Hashable, framework: str | None) -> None:
        earlier = self.lead.source
        if source in self.lead.overruled() or (source != earlier and self._has_final_steps()):
            return
        self.lead.follow(source, key)
        if source != earlier:
            self.watch()
            leave_mark(self._folder, STEPPING)
            self.tracer.stepping_framework, self._first_step = framework, self.run.now()
            self.run.restart()
            self.run.collections.watch()
            self._publish_at = time.monotonic() + PUBLISH_EVERY  # a killed program must leave its steps
            self._on_change()
        length, paused = self.run.end_step(callers)
        self._quick_until = 0
        if not self.recorder.is_final():
            self.tracer.note_stepping_thread()
            self.recorder.on_step(source, key, length, paused)
        elif self.tracer.is_within_reach():
            self.phases.on_step()
            self.tracer.discard()  # a thread that ended the recording may not have reached the profiler
        if self.recorder.is_at_rest() and self.tracer.is_within_reach() and self._fault is None:
            self._quick_until = time.perf_counter_ns() + LEAST_EXTRA

    def _has_final_steps(self) -> bool:
        """The run's steps must stay of the kind that the trace has."""
        return self.recorder.is_final() and "trace" in self.status.fields and self.recorder.source != "time"

    def _may_start(self) -> bool:
        self._started = self._started or (self._folder / START).exists()
        return self._started

    # On the watcher's thread.

    def _on_sample(self, samples: list[ThreadSample]) -> None:
        if helper := self._helper:
            return helper.add(samples)
        is_debugged = any(other_tools.is_in_debugger(sample.stack) for sample in samples)
        # A running profiler is left to end its steps: stopping it would lead the debugger through our code.
        if is_debugged and self.recorder.state is not State.ASIDE and not self.tracer.is_running():
            self.stand_aside("debugger")
        wants_turn = self.guarded(self._add_sample, samples, self.run.own_ns) and not is_debugged
        if wants_turn or exits.awaits_main_thread():
            self._turns.ask(samples, self.tracer.framework, self.tracer.works_from_any_thread())
        else:
            self._turns.none_wanted()
        news = self.guarded(self._news)
        if news and self._helper is None and not self.has_ended:
            self.status.update(**news)
            if _is_child() and self._is_helper() and (self._folder / WORK / STEPPING).exists():
                self.only_helps()
        self._stop_if_asked()

    def _add_sample(self, samples: list[ThreadSample], own_time: int) -> bool:
        """Returns whether the recorder wants a turn."""
        if own_time != self.run.own_ns:  # the sample saw us at work, and not the program
            return False
        self.run.add_sample(samples)
        if not self.tracer.is_running():
            self.run.add_reading(lambda: [self.tracer.framework.gpu_memory(), *machine.readings()])
        if self._looks_for_phases():
            for sample in samples:
                if sample.ident == self.run.step_thread:
                    self.phases.see(sample.stack, self.recorder.state is State.DONE)
        if not self.tracer.is_running() and any(is_importing(sample.stack) for sample in samples):
            self.recorder.still_starting()
            return False
        self._working_samples += 1
        return self.recorder.wants_turn() and not self._is_helper()

    def _looks_for_phases(self) -> bool:
        """nsys records only once, and one rank's profile would hold up the others."""
        trains = self.recorder.state is not State.ASIDE and self.recorder.source in ("optimizer", "marks")
        return trains and self._options.engine != "nsys" and not self.tracer.was_rank

    def _is_helper(self) -> bool:
        """A process with no steps most likely works for its parent, or for a process that has steps."""
        if self.recorder.state is not State.LOOKING or self._options.seconds is not None:
            return False
        return _is_child() or (self._folder / WORK / STEPPING).exists()

    def _news(self) -> dict[str, Any]:
        """Return what to tell the launcher: a change of state at once, and the run so far now and then."""
        progress, began, used = self._describe_progress(), time.monotonic(), _own_seconds()
        changed, self._progress = progress != self._progress, progress
        measuring = self.recorder.state is State.TIMING or self.tracer.is_running()
        if (changed and progress["done"]) or (began >= self._publish_at and not measuring):
            news = {**progress, **self._describe(complete=False)}
            self._publish_at = began + max(PUBLISH_EVERY, (_own_seconds() - used) / PUBLISH_COST)
            return news
        return progress if changed else {}

    def _describe_progress(self) -> dict[str, Any]:
        first = self._first_step
        watch = self._options.watch * SECOND
        watched = first is None or self.run.now() - first >= watch
        if self.recorder.time_in_state() < watch and self._looks_for_phases() and self.phases.are_awaited():
            watched = False
        return {
            "source": self.recorder.source or self.lead.source,
            "stage": self.recorder.state.value,
            "withdrawn": False,
            "done": self.recorder.is_over(),
            "unrecorded_note": self._why_unrecorded(),
            "watched": watched or self._options.seconds is not None,
        }

    def _why_unrecorded(self) -> Note | None:
        """What keeps the profiler from running, other than the program's shortness."""
        if self.recorder.waits_for_gpu():
            return Note("gpu_not_started")
        return None if self.tracer.can_record() or not self.has_ended else Note("needs_nsys")

    def _describe(self, complete: bool) -> dict[str, Any]:
        source = {"step_source": self.lead.source}
        return {
            "whole_run": {
                "run": {**self.run.summary(complete), **source},
                "modules": owners.modules(),
                "origins": self._origins.describe(*self.run.stacks_of_loop(), self._options.source),
            },
            "samples": {**self.run.describe(complete, self._options.source), **source},
            "is_worth_reading": self.run.steps > 1 or self._working_samples >= FEWEST_SAMPLES,
            **({} if "trace" in self.status.fields else {"gpus": cuda.gpus_in_use()}),
        }

    def _stop_if_asked(self) -> None:
        """Windows cannot send a process SIGTERM, so there the launcher asks us to."""
        if self._options.stop and time.monotonic() >= self._look_at:
            self._look_at = time.monotonic() + LOOK_FOR_FILES_EVERY
            if (self._folder / WORK / STOP).exists():
                self._look_at = float("inf")
                signals.send_to_this_process(signal.SIGTERM)

    # Endings.

    def _on_end(self, end: str) -> None:
        if end == exits.THREAD_END:
            if self.tracer.is_running() and self.tracer.is_within_reach():
                self.guarded(self.recorder.stop)
            return
        # A profiler that is left running would crash a normal exit.
        may_stop = end == exits.EXIT or self.tracer.framework.is_safe_here()
        if end == exits.SIGNAL:
            self.tracer.framework.before_dying()
        # torch's tracer stops only when its callbacks have returned, and this one never will.
        if self.tracer.is_running() and other_tools.is_inside_tracer():
            may_stop = False
        # One hold of the guard, so that a daemon thread which makes steps waits for all of it.
        self.guarded(self._write_last_word, may_stop, end == exits.EXIT)
        self.abandon()

    def _write_last_word(self, may_stop: bool, complete: bool) -> None:
        if may_stop:
            self.phases.finish()
            self.recorder.stop()
        self.abandon()
        news = {**self._describe_progress(), **self._describe(complete), "done": True, "ended": True}
        if "trace" not in self.status.fields:
            news.update(self.tracer.describe_process())
        self.status.close(**news)

    def _give_up(self, error: BaseException) -> None:
        if self._has_failed:
            return
        if not self.tracer.is_within_reach():
            self._fault = error
            return
        self._has_failed, self._fault = True, None
        self.abandon()
        with contextlib.suppress(Exception):
            self.recorder.stop(keep=False)
        with contextlib.suppress(Exception):
            self._on_change()
        cause = f"{type(error).__name__}: {error}"
        if isinstance(error, OSError) and error.errno:
            cause = cannot_write(self._folder, error.strerror)
        message = f"Recording failed, and the program went on without it: {cause}"
        say_from_program(message)  # the launcher tells the other notes, but our status may not reach it now
        self.status.add_note(Note("capture_failed", message))
        self.status.close(stage=State.ASIDE.value, done=True, watched=True)

    def fail(self, error: BaseException) -> None:
        self._guard.run(self._give_up, error)


def _is_child() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    return getattr(multiprocessing, "parent_process", lambda: None)() is not None
