"""Decides, inside the user's process, which steps to time and which to record."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections import Counter
from pathlib import Path
from typing import Any, Callable, Hashable, Iterable, Iterator

from ..folder.files import START
from ..folder.status import Status
from ..frameworks.interface import Profiler
from ..messages import note, say
from ..options import Options
from . import caveats, exits
from .recording import Recording
from .rhythm import Rhythm

SOURCES = ("time", "module", "optimizer", "cycle", "marks")  # of steps; a later one overrules an earlier
DRAFT_STEPS = 2
TIMED_STEPS = 5
FAST_ROUNDS, FAST_SECONDS = 4, 0.025  # very short steps are timed again, as they take longer to reach speed
BACKLOG = 0.1  # of the timed steps' length: a GPU that is further behind than this sets their pace
RECORDED_STEPS = 10
ENOUGH_SECONDS = 10.0  # slow steps: fewer are timed and recorded
GPU_SECONDS = 1.0  # fast steps: nvidia-smi needs this long to show anything
CPU_SECONDS = 0.1  # and with no GPU, one lost time slice must not decide the verdict
WAIT_FOR_OPTIMIZER = 60.0  # for the first step of an optimizer that exists
SHORT_WAIT_FOR_OPTIMIZER = 5.0  # after which model calls are recorded meanwhile
TAKEOVER = 8  # steps of another optimizer or model, with none of the followed one, before we follow it

Plan = Iterator[None]  # each `yield` waits for the next step boundary


class Recorder:
    def __init__(self, folder: Path, options: Options, profiler_for: Callable[[str], Profiler]) -> None:
        self.options, self.profiler_for = options, profiler_for
        self.status = Status(folder)
        self.rhythm = Rhythm()
        self.recording: Recording | None = None
        self.source: str | None = None
        self.off = False
        self.started = not options.waits
        self.optimizer_made: float | None = None
        self.last_activity = time.monotonic()
        self.prefetched = 0  # batches that a loader can have ready
        self.on_done: Callable[[], None] = lambda: None
        self._plan: Plan = iter(())
        self._lead: Hashable = None
        self._others: Counter[Hashable] = Counter()
        self._unprofiled: list[int] = []
        self.overruled = False
        self.window_is_enough = True  # False if the GPU did nothing in it: the program may only be starting
        self._own_time = 0.0
        self._lock = threading.Lock()

    def guarded(self, action: Callable[..., None], *args: Any) -> None:
        """Every way in from the program comes through here, so that no fault of ours reaches it."""
        if self.off or not self._lock.acquire(blocking=False):
            return
        began = time.perf_counter()
        try:
            action(*args)
        except Exception as error:
            self.off = True
            message = f"Recording failed, and the program went on without it: {type(error).__name__}: {error}"
            say(message)
            with contextlib.suppress(Exception):
                self.discard()
            with contextlib.suppress(Exception):
                self.status.add_note("capture_failed", message)
                self.status.update(recording=False, saving=False, done=True)
        finally:
            self._own_time += time.perf_counter() - began
            self._lock.release()

    def may_start(self) -> bool:
        self.started = self.started or (self.status.folder / START).exists()
        return self.started

    def new_optimizer(self) -> None:
        self.optimizer_made = self.optimizer_made or time.monotonic()
        self.rhythm.begin(self._now())

    def event(self, source: str, key: Hashable, framework: str) -> None:
        """An optimizer step, a top-level model call or a step mark has just ended."""
        if self.options.seconds is not None:
            return
        self.last_activity = time.monotonic()
        self.end_if_due()
        key = (threading.get_ident(), key)
        if source == "module" and self.rhythm.call(self._now()):
            self._cycle_boundary(framework)
            return
        if self.source is not None and SOURCES.index(source) < SOURCES.index(self.source):
            if (source, self.source, key) == ("optimizer", "cycle", self._lead) and self.rhythm.step(
                self._now()
            ):
                self._cycle_boundary(framework)
            return
        changed = source != self.source
        if not changed and key != self._lead:
            self._others[key] += 1
            changed = self._others[key] >= TAKEOVER
            if not changed:
                return
        if self.recording is not None and self.recording.thread != threading.get_ident():
            self.overruled = True  # only its own thread can end a recording
            return
        self._others.clear()
        self._lead = key
        if source == "optimizer" and self.rhythm.step(self._now()):
            self._cycle_boundary(framework)
            return
        if changed and not (source == self.source and self.status.fields.get("done")):
            self.follow(source, self._steps(source, framework))
        next(self._plan, None)

    def begin(self, profiler: Profiler, source: str, draft: bool = False) -> Recording:
        exits.guard(lambda: self.guarded(self.end_early, "The program ended"))
        self.recording = Recording(profiler, self.status, source, self.options.stacks, draft)
        return self.recording

    def save(self, *notes: dict[str, str]) -> None:
        recording, self.recording = self.recording, None
        if recording is None:
            return
        if recording.draft and recording.profiler.name != "nsys":
            notes += (caveats.for_draft(recording),)
        elif recording.source == "time" and self.options.seconds is None:
            notes += (caveats.NO_STEPS,)
        recording.save([] if recording.draft else self._unprofiled, list(notes))

    def finish(self) -> None:
        self.status.update(done=True)
        self.on_done()

    def end_if_due(self) -> None:
        recording = self.recording
        if recording is None or recording.thread != threading.get_ident():
            return
        if self.overruled:
            self.discard()
        elif recording.must_end is not None:
            self.end_early(recording.must_end, keep=True)
            if not recording.draft and (recording.source != "time" or self.window_is_enough):
                self.finish()

    def end_early(self, why: str, keep: bool = False) -> None:
        """Save what the recording has, unless an earlier one says more."""
        recording = self.recording
        if recording is None or recording.thread != threading.get_ident():
            return
        if not recording.draft:
            self._plan = iter(())
        earlier = self.status.fields.get("trace", {}).get("step_source")
        # A cycle that began with its pause, and has reached its burst, lacks little.
        most_of_cycle = recording.source == "cycle" and self.rhythm.burst_since_boundary
        if recording.steps or recording.source == "time":
            limit = [note("cut_short", f"{why}, so the recording ended early.")] if keep and why else []
            self.save(*self._burst_notes(recording.source), *limit)
        elif keep or most_of_cycle or earlier in (None, "time"):
            self.save(
                note("partial_step", f"{why} before a whole step was recorded, so this is part of one.")
            )
        else:
            self.discard()
            if (recording.source, earlier) == (
                "cycle",
                "optimizer",
            ) and caveats.NO_PAUSE not in self.status.fields["trace_notes"]:
                self.status.update(trace_notes=[*self.status.fields["trace_notes"], caveats.NO_PAUSE])

    def discard(self) -> None:
        recording, self.recording, self.overruled = self.recording, None, False
        if recording is not None:
            exits.release()
            recording.discard()

    def _now(self) -> float:
        """The program's time: starting and saving a recording must not look like a pause."""
        return time.perf_counter() - self._own_time

    def follow(self, source: str, plan: Iterable[None] = ()) -> None:
        self.discard()
        self.source, self._plan, self._unprofiled = source, iter(plan), []

    def _cycle_boundary(self, framework: str) -> None:
        if self.source == "marks" or (
            self.recording is not None and self.recording.thread != threading.get_ident()
        ):
            return
        if self.source != "cycle":
            if self.status.fields.get("done"):
                return
            self.follow("cycle", self._cycles(framework))
        next(self._plan, None)

    def _steps(self, source: str, framework: str) -> Plan:
        profiler = self.profiler_for(framework)
        while not self.may_start():
            yield
        # Ranks wait for each other, so all must start and stop at the same step: none goes by its clock.
        alone = profiler.rank() is None or os.environ.get("WORLD_SIZE") == "1"
        enough = ENOUGH_SECONDS if alone else float("inf")
        if alone and source == "optimizer" and self.options.warmup and "trace" in self.status.fields:
            yield from self._keep_the_pause()
        if source == "module" and profiler.too_early():  # perhaps only a trial call, as the model is built
            yield from self._skip(self.options.warmup - 1)
        elif self.options.warmup > 1:  # the step that has just ended was the first
            recording = self.begin(profiler, source, draft=True)
            for index in range(self.options.warmup - 1):
                if self.recording is recording:
                    recording.begin_step()
                yield
                recording.end_step()
                if index == DRAFT_STEPS - 1:
                    self.save(*self._burst_notes(source))
            self.save(*self._burst_notes(source))
        yield from self._skip(self.prefetched)
        timed = self._in_rounds(TIMED_STEPS)
        if self.options.warmup:
            began = time.monotonic()
            yield from self._time(profiler, timed, enough)
            for _ in range(FAST_ROUNDS if alone else 0):
                if time.monotonic() - began < FAST_SECONDS:
                    yield from self._time(profiler, timed, enough)
        while alone and self._awaits_optimizer(source, SHORT_WAIT_FOR_OPTIMIZER):
            yield from self._time(profiler, timed, enough)
        recording = self.begin(profiler, source)
        # The first step pays for the profiler's start, during which a loader filled its queue.
        if self.options.warmup:
            yield from self._skip(1 + self.prefetched)
        count = self.options.steps or self._in_rounds(RECORDED_STEPS)
        least = 0.0
        if alone and not self.options.steps:
            least = GPU_SECONDS if profiler.has_gpu() else CPU_SECONDS
        began = time.monotonic()
        while len(recording.steps) < count or time.monotonic() - began < least:
            recording.begin_step()
            yield
            recording.end_step()
            if not self.options.steps and time.monotonic() - began > enough:
                break
        self.save(*self._burst_notes(source))
        while source == "optimizer" and self.rhythm.worth_watching(self._now()):
            yield
        while self._awaits_optimizer(source, WAIT_FOR_OPTIMIZER):
            yield
        self.finish()

    def _cycles(self, framework: str) -> Plan:
        """Cycles are few and long, so the first is recorded, and the one after it is timed."""
        while not self.may_start():
            yield
        recording = self.begin(self.profiler_for(framework), "cycle")
        for _ in range(self.options.steps or 1):
            recording.begin_step()
            yield
            recording.end_step()
        self.save()
        yield from self._time(recording.profiler, 1, 0.0)
        self.status.update(trace={**self.status.fields["trace"], "unprofiled_step_ns": self._unprofiled})
        self.finish()

    def _keep_the_pause(self) -> Plan:
        """While most of the time has gone into model calls with no step, the recording of those says more."""
        while self.rhythm.pause_dominates():
            if self.rhythm.burst > 1 and caveats.NO_BURST not in self.status.fields["trace_notes"]:
                self.status.update(
                    trace_notes=[*self.status.fields["trace_notes"], caveats.NO_BURST], done=False
                )
            yield

    def _in_rounds(self, steps: int) -> int:
        """A loader's workers recording turns, so only whole rounds of them are a fair sample."""
        workers = max(1, self.rhythm.workers)
        return -(-steps // workers) * workers

    def _skip(self, count: int) -> Plan:
        for _ in range(count):
            yield

    def _time(self, profiler: Profiler, count: int, enough: float) -> Plan:
        profiler.wait_for_gpu()
        began, times = time.monotonic(), []
        for _ in range(count):
            before = time.perf_counter_ns()
            yield
            times.append(time.perf_counter_ns() - before)
            if time.monotonic() - began > enough:
                break
        # A host that never waits runs steps ahead of its GPU, until the queue is full. Its clock alone
        # would make these steps look quicker than the recorded ones, and the profiler would get the blame.
        before = time.perf_counter_ns()
        profiler.wait_for_gpu()
        backlog, total = time.perf_counter_ns() - before, sum(times)
        if backlog > BACKLOG * total:
            times = [(total + backlog) // len(times)] * len(times)
        self._unprofiled = times

    def _awaits_optimizer(self, source: str, seconds: float) -> bool:
        made = self.optimizer_made
        return source == "module" and made is not None and time.monotonic() - made < seconds

    def _burst_notes(self, source: str) -> list[dict[str, str]]:
        return [caveats.NO_PAUSE] if source == "optimizer" and self.rhythm.expects_pause() else []
