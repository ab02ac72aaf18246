"""The state machine that decides, inside the program, when to time and when to record.

    LOOKING -> WARMING_UP -> TIMING -> PRIMING -> SETTLING -> RECORDING -> DONE
       |                                  ^-- PAUSED <-- a late step cut it short
       '-> WINDOW -> DONE                 when no steps come

A program that is to be stopped is watched first, in a second WARMING_UP, and is timed and profiled last.

It reads no clock and touches no profiler but those that it is given.
"""

from __future__ import annotations

import enum
from typing import Callable, Hashable

from ..messages import Note
from ..options import Options
from .deadline import SECOND
from .gpu_gate import GpuGate
from .ranks import Plan, meeting_step
from .stopwatch import Stopwatch
from .tracer import Tracer
from .whole_run.run import RunLog

RECORDED_STEPS, FEWEST_STEPS = 10, 3
SHORTEST_RECORDING = SECOND // 10  # one lost time slice must not decide the verdict
LONG_RECORDING, TOO_LONG_RECORDING = 3 * SECOND, 10 * SECOND
# The time that the profiler adds grows with its events, and so do the trace and the pause to write it.
HIGH_COST, TOO_HIGH_COST = SECOND // 10, SECOND // 4
MOST_RETRIES = 2
RANK_STEPS = 20  # ranks all time this many, so that they stay in step

WAIT_FOR_OPTIMIZER = 20 * SECOND  # for an optimizer's first step, before model calls are recorded instead
WAIT_WITH_NO_GPU = 2 * SECOND
WINDOW_AFTER = 10 * SECOND  # with no step
WINDOW_AFTER_LONG_WAIT = 60 * SECOND  # if there is reason to expect steps, or the GPU is not in use yet
WINDOW_LENGTH = SECOND
GIVE_UP_AFTER = 600 * SECOND  # how long to wait for steps after a window that showed an idle GPU


class State(enum.Enum):
    LOOKING = "looking"
    WARMING_UP = "warming_up"
    TIMING = "timing"
    PRIMING = "priming"  # the profiler is loaded; a loader uses up what it prefetched meanwhile
    SETTLING = "settling"  # the first profiled step, which is slower than the others
    RECORDING = "recording"
    PAUSED = "paused"
    WINDOW = "window"
    DONE = "done"
    ASIDE = "aside"  # we have stopped for good: for another tool, after a fault, or at the program's end


_BEFORE_PROFILER = (State.LOOKING, State.WARMING_UP, State.TIMING)
_PROFILING_STEPS = (State.PRIMING, State.SETTLING, State.RECORDING)


class Recorder:
    def __init__(self, options: Options, run: RunLog, may_start: Callable[[], bool], tracer: Tracer) -> None:
        self._options, self._run, self._may_start, self._tracer = options, run, may_start, tracer
        self.state = State.LOOKING
        self.source: str | None = None  # of the steps that are, or were, recorded
        self._lead: Hashable = None
        self._entered = self._quiet_since = run.now()
        self._count = 0  # steps in this state
        self._workers = self._prefetched = 0
        self._optimizer_made: int | None = None
        self._held = False  # whether something has held the warm-up back beyond its steps
        self._plan: Plan | None = None  # that the job's ranks have agreed on
        self._gate = GpuGate(lambda: tracer.profiler.would_start_gpu(), run.now)
        self._stopwatch: Stopwatch | None = None
        self._cpu_at_entry = 0
        self._usual_cost: tuple[float, float] | None = None  # a true step's time, and its CPU time
        self._retries = 0
        self._had_pause = False
        self._had_window = False
        self._gpu_progress: list[int | None] = []
        self._enough_at = 0
        # nsys slows a process from its start, and a trial must have its trace even if the program is short.
        self._watches_first = options.stop and options.engine != "nsys" and not options.trial
        self._is_watching = False

    def optimizer_made(self) -> None:
        if self._optimizer_made is None:
            self._optimizer_made = self._run.now()

    def loader_started(self, workers: int, prefetched: int) -> None:
        self._run.deadline.set_workers(workers)
        # A loader that starts once the steps are being measured belongs to a validation, in a pause.
        if self.state not in (State.TIMING, *_PROFILING_STEPS) and not (self._plan or self._is_watching):
            self._workers, self._prefetched = workers, prefetched
            if self._tracer.is_rank():
                self._tracer.ranks.tell_of_loader(workers, prefetched)

    def still_starting(self) -> None:
        """The program is importing, so the lack of steps means nothing yet."""
        self._quiet_since = self._run.now()

    def is_over(self) -> bool:
        """Whether there is nothing more to wait for."""
        if (self._gate.waiting_for() or 0) > (WINDOW_AFTER_LONG_WAIT if self.source else GIVE_UP_AFTER):
            return True
        if self.state is State.DONE and self.source == "module" and self._optimizer_made is not None:
            return self._run.now() - self._optimizer_made > WINDOW_AFTER_LONG_WAIT
        return self.state is State.ASIDE or (self.state is State.DONE and self._run.now() >= self._enough_at)

    def waits_for_gpu(self) -> bool:
        return self._gate.waiting_for() is not None

    def is_at_rest(self) -> bool:
        """Whether the steps that it follows now need no more of it."""
        return self.state in (State.DONE, State.ASIDE) and self.source != "time"

    def is_final(self) -> bool:
        """Whether no better kind of step could start another recording."""
        best = self.source in ("optimizer", "marks") or self._options.seconds is not None
        return self.state is State.ASIDE or (self.state is State.DONE and best)

    # What happens at a step's end.

    def on_step(self, source: str, lead: Hashable, length: int, paused: bool) -> None:
        """`lead` is the optimizer or model whose step has ended. `length` leaves out any pause."""
        if self._options.seconds is not None:
            self.take_turn()
            return
        self._quiet_since = self._run.now()
        if self.is_final() or not self._tracer.is_within_reach():
            return
        if source != self.source or (lead != self._lead and self.state is not State.DONE):
            was_profiling = self.state in (*_PROFILING_STEPS, State.WINDOW)
            self._follow(source, lead)
            if was_profiling and not self._options.warmup:
                return  # torch can crash if a range that began in one profile ends in the next
        self._count += 1
        if self.state is State.WARMING_UP:
            self._warm_up()
        elif self.state is State.TIMING:
            self._time(length, paused)
        elif self.state is State.PAUSED:
            self._prime()
        elif self.state in _PROFILING_STEPS:
            self._profile(paused)

    def _follow(self, source: str, lead: Hashable) -> None:
        self._tracer.discard()
        self._tracer.set_true_steps([])
        self.source, self._lead, self._plan = source, lead, None
        self._usual_cost, self._retries, self._enough_at, self._held = None, 0, 0, False
        self._is_watching = False
        self._enter(State.WARMING_UP)

    def _warm_up(self) -> None:
        may_begin = self._may_start() and self._tracer.can_record() and not self._expects_optimizer()
        if not may_begin or not self._gate.is_open() or (self._is_watching and not self._has_watched()):
            self._held = True
        elif self.source == "module" and self._count < FEWEST_STEPS and self._tracer.profiler.gpu_is_unused():
            pass  # this may be only a trial call, made while the model is built
        elif not self._is_warm():
            pass
        elif self._options.warmup:
            self._begin_timing()
        else:
            self._tracer.prepare(self.source or "")
            self._tracer.start()
            self._begin_recording()

    def _has_watched(self) -> bool:
        is_over = self._run.now() - self._run.loop_began >= self._options.watch * SECOND
        return self._tracer.ranks.any_has_watched(is_over) if self._tracer.is_rank() else is_over

    def _begin_watching(self) -> bool:
        """Returns whether there is anything to watch. Ranks must all do alike, so none goes by its clock."""
        if self._is_watching or not (self._watches_first and self._options.watch and self._options.warmup):
            return False
        if self._tracer.is_rank() or not self._has_watched():
            self._is_watching, self._held, self._plan, self._retries = True, True, None, 0
            self._enter(State.WARMING_UP)
        return self._is_watching

    def _is_warm(self) -> bool:
        steps = self._options.warmup
        if self._tracer.is_rank() and self._count >= steps:
            self._plan = self._plan or self._agree_with_ranks()
            steps, self._workers, self._prefetched = self._plan
        return self._count >= steps + (self._prefetched if self._options.warmup else 0)

    def _agree_with_ranks(self) -> Plan:
        """What one rank alone knows, such as its loader, must not change which steps it profiles."""
        steps = meeting_step(self._count) if self._held else self._options.warmup
        turn = f"{self.source}-{self._is_watching}"
        return self._tracer.ranks.agree(turn, Plan(steps, self._workers, self._prefetched))

    def _expects_optimizer(self) -> bool:
        """On a GPU, a profile of model calls would slow the training steps before they are timed."""
        made = self._optimizer_made
        if self.source != "module" or made is None:
            return False
        # Asking for a GPU that the program has not used yet would start the driver.
        may_have_gpu = self._tracer.profiler.gpu_is_unused() or self._tracer.framework.has_gpu()
        return self._run.now() - made < (WAIT_FOR_OPTIMIZER if may_have_gpu else WAIT_WITH_NO_GPU)

    def _begin_timing(self) -> None:
        if self._options.engine == "nsys":  # nsys has slowed the process from its start
            self._prime()
            return
        count = RANK_STEPS if self._tracer.is_rank() else None
        self._stopwatch = Stopwatch(self._tracer.wait_for_gpu, self._run.deadline, self._workers, count)
        self._enter(State.TIMING)

    def _time(self, length: int, paused: bool) -> None:
        assert self._stopwatch is not None
        if self._stopwatch.add(length, paused):
            steps = self._stopwatch.steps
            true_step = sum(steps) / len(steps)
            cores = (self._tracer.cpu_time() - self._cpu_at_entry) / max(1, self.time_in_state())
            self._usual_cost = (true_step, cores * true_step)
            self._tracer.set_true_steps(steps)
            # With no GPU, a profile now slows no later step, and is of use if the program ends while watched.
            if not (self._tracer.framework.has_gpu() and self._begin_watching()):
                self._prime()

    def _prime(self) -> None:
        if not self._gate.is_open():  # the program has since imported another framework, say
            self._enter(State.WARMING_UP)
            return
        self._tracer.prepare(self.source or "")
        self._enter(State.PRIMING)
        self._start_if_primed()

    def _start_if_primed(self) -> None:
        if self._count >= self._prefetched:
            self._tracer.start()
            self._enter(State.SETTLING)

    def _profile(self, paused: bool) -> None:
        if paused and self._avoids_pauses():
            self._cut(steps=self._count - 1)
        elif self.state is State.PRIMING:
            self._start_if_primed()
        elif self.state is State.SETTLING:
            self._begin_recording()
        else:
            self._had_pause = self._had_pause or paused
            self._tracer.end_step()
            if self._has_enough_steps():
                self._save()
                self._begin_watching()
            elif limit := self._tracer.limit_reached():
                self._save(Note("cut_short", limit))
            else:
                self._tracer.begin_step()

    def _begin_recording(self) -> None:
        self._had_pause = False
        self._enter(State.RECORDING)
        self._tracer.begin_step()

    def _has_enough_steps(self) -> bool:
        if self._options.steps is not None:
            return self._count >= self._options.steps
        whole_turns = self._count % max(1, self._workers) == 0
        if self._tracer.is_rank():  # ranks must all stop at the same step, so none goes by its clock
            return whole_turns and self._count >= RECORDED_STEPS
        # The host may be far ahead of its GPU.
        elapsed = max(self.time_in_state(), self._count * self._usual_cost[0] if self._usual_cost else 0)
        cost = self._profilers_cost()
        if elapsed > TOO_LONG_RECORDING or cost > TOO_HIGH_COST:
            return True
        if not whole_turns or self._count < FEWEST_STEPS:
            return False
        in_bursts = self._stopwatch is not None and self._stopwatch.comes_in_bursts()
        usual = self._count >= RECORDED_STEPS and (elapsed >= SHORTEST_RECORDING or in_bursts)
        return usual or elapsed > LONG_RECORDING or cost > HIGH_COST

    def _profilers_cost(self) -> float:
        """A busy machine adds time but no CPU time; threads that spin add CPU time alone."""
        if self._usual_cost is None:
            return 0
        time, cpu_time = self._usual_cost
        cpu_used = self._tracer.cpu_time() - self._cpu_at_entry
        return min(self.time_in_state() - self._count * time, cpu_used - self._count * cpu_time)

    def _avoids_pauses(self) -> bool:
        return self._options.steps is None and self._retries < MOST_RETRIES and not self._tracer.is_rank()

    def _cut(self, steps: int) -> None:
        """Keep the whole steps. If they are too few, try again when the next one has ended."""
        steps = steps if self.state is State.RECORDING else 0
        if steps:
            self._save()
        else:
            self._tracer.discard()
        if steps < (self._options.steps or FEWEST_STEPS):
            self._retries += 1
            self._enter(State.PAUSED)
        else:
            self._begin_watching()

    # What happens between steps.

    def wants_turn(self) -> bool:
        """Whether `take_turn` has work. Any thread may ask, at any point of the program."""
        if self.state in _PROFILING_STEPS:
            return (self._run.is_late() and self._avoids_pauses()) or self._tracer.limit_reached() is not None
        if self.state is State.WINDOW:
            length = self._options.seconds * SECOND if self._options.seconds else WINDOW_LENGTH
            return self.time_in_state() > length or self._tracer.limit_reached() is not None
        return self._window_is_due()

    def take_turn(self) -> None:
        """Called where a profiler can safely start or stop."""
        if not self._tracer.is_within_reach() or not self.wants_turn():
            return
        if self.state in _BEFORE_PROFILER:
            self._open_window()
        elif limit := self._tracer.limit_reached():
            self._stop_at_limit(limit)
        elif self.state is State.WINDOW:
            self._save()
        else:
            self._cut(steps=self._count)

    def _window_is_due(self) -> bool:
        if self.state not in _BEFORE_PROFILER or self._had_window or not self._tracer.can_record():
            return False
        if not self._may_start():
            self._quiet_since = self._run.now()
            return False
        if self._options.seconds is not None:
            return self._gate.is_open()
        if self.source not in (None, "module") or not self._gate.is_open():
            return False
        expects_steps = self.source is not None or self._optimizer_made is not None
        return self._quiet_for() > (WINDOW_AFTER_LONG_WAIT if expects_steps else WINDOW_AFTER)

    def _quiet_for(self) -> int:
        """Return the time with no step. It counts anew from the GPU's start, as steps may follow that."""
        return self._run.now() - max(self._quiet_since, self._gate.waited_until)

    def _open_window(self) -> None:
        overdue = self._quiet_for() > WINDOW_AFTER_LONG_WAIT
        if self._tracer.profiler.gpu_is_unused() and not overdue:
            return
        if self._options.seconds is None:
            self._gpu_progress = [*self._gpu_progress[-2:], self._tracer.framework.gpu_progress()]
            if self._gpu_progress[-1] is not None and len(set(self._gpu_progress)) < 3:
                if not overdue or len(self._gpu_progress) < 3:
                    return
                self._enough_at = self._run.now() + GIVE_UP_AFTER  # the program may only be starting
        self.source, self._had_window = "time", True
        self._tracer.set_true_steps([])
        self._tracer.prepare("time")
        self._tracer.start()
        self._enter(State.WINDOW)

    def _stop_at_limit(self, limit: str) -> None:
        if self.state is State.PRIMING:
            self._cut(steps=0)
        elif self._has_something():
            self._save(Note("cut_short", limit))
        else:
            self._save(Note("partial_step", limit))

    def forgo_window(self) -> None:
        self._tracer.discard()
        self.source, self._had_window = None, True
        self._enter(State.LOOKING)

    def make_room(self, why: str) -> None:
        """The program is about to do what a running profiler could break."""
        if not self._tracer.is_within_reach():
            return
        if self.state is State.WINDOW:
            self._save(Note("cut_short", why))
        elif self.state in _PROFILING_STEPS and self._retries < MOST_RETRIES:
            self._cut(steps=self._count)
        elif self.state in _PROFILING_STEPS:  # the program has made us stop too often
            self.stop()

    def stop(self, keep: bool = True) -> None:
        """Stop for good, because the program is ending, or another tool needs the place."""
        if self._tracer.is_within_reach():
            if keep and self._has_something():
                self._save()
            self._tracer.discard()
        self._enter(State.ASIDE)

    def _has_something(self) -> bool:
        return self.state is State.WINDOW or (self.state is State.RECORDING and self._count > 0)

    def _save(self, *notes: Note) -> None:
        if self.state is State.WINDOW and self._options.seconds is None:
            notes += (Note("no_steps"),)
        if self.state is State.RECORDING and self._had_pause:
            notes += (Note("pause_recorded"),)
        self._tracer.save(list(notes))
        self._enter(State.DONE)

    def _enter(self, state: State) -> None:
        self.state, self._count = state, 0
        self._entered, self._cpu_at_entry = self._run.now(), self._tracer.cpu_time()

    def time_in_state(self) -> int:
        return self._run.now() - self._entered
