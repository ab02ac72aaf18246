"""Works the profiler for the recorder: starts it, marks the steps, and saves its trace."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, Callable

from ..folder import cuda, machine, processes
from ..folder.files import WORK
from ..folder.status import Status
from ..frameworks.frames import is_our_hook
from ..frameworks.interface import End, Profiler
from ..marking import ranges
from ..messages import Note
from . import exits, forks, other_tools, signals
from .ranks import Plan, Ranks
from .whole_run.run import Run

LONGEST = 120.0  # seconds
LONGEST_UNMEASURED = 20.0  # where we cannot see how much memory is left
CHECK_LIMITS_EVERY = 0.1
GROWTH_ON_SAVING = 10  # measured with torch 2.13 and stacks
_step_numbers = itertools.count()


class _Recording:
    """One stretch in which the profiler is loaded."""

    def __init__(self, profiler: Profiler, source: str, stacks: bool, all_threads: bool, work: Path) -> None:
        self.profiler, self.source, self.stacks, self.all_threads = profiler, source, stacks, all_threads
        self.scratch = Path(tempfile.mkdtemp(dir=work))
        self.thread = threading.get_native_id()
        self.steps: dict[str, int] = {}
        self.open_step: tuple[str, int, End] | None = None
        self.limit: str | None = None
        self.restart_meters()

    def restart_meters(self) -> None:
        self.memory, self.cpu = machine.memory(), processes.thread_times()
        self.began = self.checked = time.monotonic()
        self.began_at = time.time()


class Tracer:
    def __init__(
        self, get_profiler: Callable[[], Profiler | None], status: Status, run: Run, stacks: bool
    ) -> None:
        self._get_profiler, self._status, self._run, self._stacks = get_profiler, status, run, stacks
        self._recording: _Recording | None = None
        self._true_steps: list[int] = []
        self._timed_after_profiler = False
        self._has_profiled = False
        self._step_thread: int | None = None
        self._steps_change_thread = False
        self._is_rank = False
        self._ranks = Ranks(status.folder)

    @property
    def profiler(self) -> Profiler:
        return self._recording.profiler if self._recording else self._get_profiler() or Profiler()

    def is_running(self) -> bool:
        return self._recording is not None

    def can_record(self) -> bool:
        return self._get_profiler() is not None

    def is_within_reach(self) -> bool:
        """Whether the calling thread can work the profiler."""
        recording = self._recording
        return recording is None or recording.all_threads or recording.thread == threading.get_native_id()

    def works_from_any_thread(self) -> bool:
        return self._recording.all_threads if self._recording else self.profiler.sees_all_threads()

    def note_stepping_thread(self) -> None:
        thread = threading.get_native_id()  # unlike Python's own number, it is not soon used again
        if thread != self._step_thread:
            self._steps_change_thread = self._step_thread is not None
            self._step_thread = thread

    def is_rank(self) -> bool:
        if self._recording is None:  # else the calls that ask would be in the trace
            self._is_rank = self.profiler.rank() is not None and os.environ.get("WORLD_SIZE") != "1"
        return self._is_rank

    def tell_ranks_of_loader(self, workers: int, prefetched: int) -> None:
        self._ranks.tell_of_loader(workers, prefetched)

    def agree_with_ranks(self, source: str, own: Plan) -> Plan:
        return self._ranks.agree(source, own)

    def would_start_gpu(self) -> bool:
        return self.profiler.would_start_gpu()

    def gpu_is_unused(self) -> bool:
        return self.profiler.gpu_is_unused()

    def gpu_progress(self) -> int | None:
        return self.profiler.gpu_progress()

    def wait_for_gpu(self) -> int:
        return self._run.wait_for_gpu(self.profiler.wait_for_gpu)

    def cpu_time(self) -> int:
        return time.process_time_ns()

    def set_true_steps(self, steps: list[int]) -> None:
        self._true_steps = steps
        # On a GPU, a process stays slower after its first profile.
        self._timed_after_profiler = bool(steps) and self._has_profiled and self.profiler.has_gpu()

    def prepare(self, source: str) -> None:
        """Load the profiler, which is the slow half of starting it."""
        with self._run.for_profiler():
            profiler = self.profiler
            # Python ends a daemon thread without warning, so another must be able to stop its profile.
            wanted = source == "time" or self._steps_change_thread or _is_daemon_thread()
            stacks = self._stacks and not other_tools.has_python_profiler()
            all_threads = wanted and profiler.sees_all_threads()
            recording = _Recording(profiler, source, stacks, all_threads, self._status.folder / WORK)
            with signals.kept_from_new_threads():
                profiler.prepare(stacks, recording.all_threads, recording.scratch)
            if not self._has_profiled:
                forks.around_each_fork(after_in_child=self._after_fork)
            self._recording, self._has_profiled = recording, True
            exits.profiler_started(thread_too=not recording.all_threads)
        self._run.set_profiling(True)

    def _after_fork(self) -> None:
        """A child inherits a running profiler, and can do nothing with it."""
        if self._recording is not None:
            if is_our_hook(sys.getprofile()):
                sys.setprofile(None)
            self._recording.profiler.after_fork()

    def start(self) -> None:
        assert self._recording is not None
        with self._run.for_profiler():
            self._recording.restart_meters()
            self._recording.profiler.start()

    def begin_step(self) -> None:
        assert self._recording is not None
        name = f"{ranges.STEP}#{next(_step_numbers)}"
        end = ranges.begin(name, nested=False)
        self._recording.open_step = (name, time.perf_counter_ns(), end)

    def end_step(self) -> None:
        recording = self._recording
        if recording is not None and recording.open_step is not None:
            name, began, end = recording.open_step
            recording.steps[name] = time.perf_counter_ns() - began
            recording.open_step = None
            end()

    def limit_reached(self) -> str | None:
        """Events pile up in the program's memory, and saving them takes many times as much again."""
        recording, now = self._recording, time.monotonic()
        if recording is None:
            return None
        if recording.limit is None and now - recording.checked > CHECK_LIMITS_EVERY:
            recording.checked = now
            longest = LONGEST if recording.memory or not recording.stacks else LONGEST_UNMEASURED
            if recording.source != "time" and now - recording.began > longest:
                recording.limit = f"The limit of {longest:g} s was reached"
            elif recording.memory is not None:
                held, available = recording.memory
                if (machine.memory_held() - held) * GROWTH_ON_SAVING > available / 2:
                    recording.limit = "Memory was running short (--no-stacks needs less)"
        return recording.limit

    def discard(self) -> None:
        recording = self._recording
        if recording is not None:
            with self._run.for_profiler():
                self._stop(recording)
                shutil.rmtree(recording.scratch, ignore_errors=True)

    def save(self, notes: list[Note]) -> None:
        recording = self._recording
        assert recording is not None
        self.wait_for_gpu()  # kernels that have not run yet would be missing
        try:
            self._save(recording, notes)
        finally:  # if it has filled the disk, the program needs that room back
            shutil.rmtree(recording.scratch, ignore_errors=True)

    def _save(self, recording: _Recording, notes: list[Note]) -> None:
        with self._run.for_profiler():
            trace = self._describe(recording)
            self._status.update(stage="saving", span=[recording.began_at, time.time()])
            unfinished = self._stop(recording)
            name = "trace" if trace["rank"] is None else f"rank{trace['rank']}"
            stem = recording.scratch / f"{name}-{self._status.id}"
            written = recording.profiler.export(stem, unfinished)
            if written is not None:
                trace["file"] = written.name
                self._status.move_into_capture(written)
            earlier = self._status.fields.get("trace", {}).get("file")
            self._status.update(
                source=recording.source,
                engine=recording.profiler.name,
                trace=trace,
                trace_notes=notes + self._notes(recording),
                step_names=list(recording.steps),
                gpus=cuda.gpus_in_use(),
            )
            if earlier and earlier != trace.get("file"):
                with contextlib.suppress(OSError):
                    (self._status.folder / earlier).unlink()

    def _describe(self, recording: _Recording) -> dict[str, Any]:
        profiler = recording.profiler
        threads = processes.thread_use(recording.cpu, time.monotonic() - recording.began)
        # One thread's steps are not those of all threads together, which were timed.
        comparable = not self._timed_after_profiler and (
            recording.all_threads or not self._steps_change_thread
        )
        return {
            "rank": profiler.rank(),
            "stacks": recording.stacks and profiler.has_frames,
            "step_source": recording.source if recording.steps or recording.limit else "time",
            "unprofiled_step_ns": self._true_steps if comparable else [],
            "profiled_step_ns": list(recording.steps.values()),
            "all_threads": recording.all_threads,
            "threads": threads,
            "machine": {**machine.process_facts(), **profiler.facts()},
        }

    def _notes(self, recording: _Recording) -> list[Note]:
        notes = recording.profiler.notes()
        if self._timed_after_profiler:
            notes.append(Note("not_timed"))
        if self._stacks and (not recording.stacks or other_tools.has_python_profiler()):
            notes.append(Note("python_profiler"))
        elsewhere = self._step_thread not in (None, recording.thread) or self._steps_change_thread
        unknown = recording.source == "time" and threading.active_count() > 1
        if not recording.all_threads and (elsewhere or unknown):
            notes.append(Note("threads_not_recorded"))
        return notes

    def _stop(self, recording: _Recording) -> str | None:
        """Returns the name of the step that was left unfinished."""
        self._recording = None
        exits.profiler_stopped()
        self._run.set_profiling(False)
        unfinished = None
        if recording.open_step is not None:
            unfinished, _, end = recording.open_step
            end()
        hook = sys.getprofile()
        recording.profiler.stop()
        if callable(hook) and not is_our_hook(hook):  # the program set it meanwhile, and torch removes it
            sys.setprofile(hook)
        return unfinished


def _is_daemon_thread() -> bool:
    """So is one that C code started. `threading.current_thread()` would add that to the program's list."""
    own = [thread for thread in threading.enumerate() if thread.ident == threading.get_ident()]
    return not own or own[0].daemon
