"""Works the profiler for the recorder: starts it, marks the steps, and saves its trace."""

from __future__ import annotations

import contextlib
import gc
import itertools
import os
import shutil
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, Iterator

from ..folder import cuda, machine, processes
from ..folder.files import PHASE, WORK
from ..folder.status import Status
from ..frameworks import FRAMEWORKS, likeliest
from ..frameworks.frames import Frames, is_our_hook
from ..frameworks.interface import End, Framework, Profiler
from ..marking import marks, ranges
from ..messages import Note
from . import exits, forks, other_tools, signals
from .nsys_profiler import NsysProfiler
from .ranks import Ranks
from .whole_run.run import RunLog

LONGEST = 120.0  # seconds
LONGEST_UNMEASURED = 20.0  # where we cannot see how much memory is left
CHECK_LIMITS_EVERY = 0.1
GROWTH_ON_SAVING = 10  # measured with torch 2.13 and stacks
_step_numbers = itertools.count()


class _Recording:
    """One stretch in which the profiler is loaded."""

    def __init__(self, tracer: Tracer, source: str, stacks: bool, all_threads: bool, work: Path) -> None:
        self.framework, self.profiler = tracer.framework, tracer.profiler
        self.source, self.stacks, self.all_threads = source, stacks, all_threads
        self.frames: Frames | None = None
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
        self, status: Status, run: RunLog, stacks: bool, under_nsys: bool, imported: list[str]
    ) -> None:
        """`imported` names the frameworks that the program has imported. The list may grow."""
        self._status, self._run, self._stacks = status, run, stacks
        self._under_nsys, self._imported = under_nsys, imported
        self.stepping_framework: str | None = None
        self._frameworks: dict[str | None, Framework] = {None: Framework()}
        self._recording: _Recording | None = None
        self._true_steps: list[int] = []
        self._timed_after_profiler = False
        self._has_profiled = False
        self._step_thread: int | None = None
        self._steps_change_thread = False
        self.was_rank = False
        self.batch_sizes: set[int | None] = set()  # of the program's loaders
        self.ranks = Ranks(status.folder)

    @property
    def framework(self) -> Framework:
        """The framework that is being recorded, or that makes the steps, or else the likeliest one."""
        if recording := self._recording:
            return recording.framework
        name = self.stepping_framework or likeliest(self._imported)
        if name is not None and name not in self._frameworks:
            self._frameworks[name] = FRAMEWORKS[name]()
        return self._frameworks[name]

    @property
    def profiler(self) -> Profiler:
        return NsysProfiler(self.framework) if self._under_nsys else self.framework

    def is_running(self) -> bool:
        return self._recording is not None

    def can_record(self) -> bool:
        return self._under_nsys or bool(self.stepping_framework or self._imported)

    def is_within_reach(self) -> bool:
        """Whether the calling thread can work the profiler."""
        recording = self._recording
        return recording is None or recording.all_threads or recording.thread == threading.get_native_id()

    def works_from_any_thread(self) -> bool:
        return self._recording.all_threads if self._recording else self.profiler.sees_all_threads()

    def note_stepping_thread(self) -> None:
        thread = threading.get_native_id()  # Python's own id for a thread is soon used again
        if thread != self._step_thread:
            self._steps_change_thread = self._step_thread is not None
            self._step_thread = thread

    def is_rank(self) -> bool:
        if self._recording is None:  # asking the framework now would put our calls in the trace
            self.was_rank = self.framework.rank() is not None and os.environ.get("WORLD_SIZE") != "1"
        return self.was_rank

    def wait_for_gpu(self) -> int:
        return self._run.wait_for_gpu(self.framework.wait_for_gpu)

    def cpu_time(self) -> int:
        return time.process_time_ns()

    def set_true_steps(self, steps: list[int]) -> None:
        self._true_steps = steps
        # On a GPU, a process stays slower after its first profile.
        self._timed_after_profiler = bool(steps) and self._has_profiled and self.framework.has_gpu()

    def prepare(self, source: str) -> None:
        """Load the profiler, which is the slow half of starting it."""
        with self._run.for_profiler():
            # Python ends a daemon thread without warning, so another must be able to stop its profile.
            wanted = source == "time" or self._steps_change_thread or _is_daemon_thread()
            stacks = self._stacks and not other_tools.has_python_profiler()
            all_threads = wanted and self.profiler.sees_all_threads()
            recording = _Recording(self, source, stacks, all_threads, self._status.folder / WORK)
            with signals.kept_from_new_threads():
                recording.profiler.prepare(stacks, all_threads, recording.scratch)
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
            self._recording.framework.after_fork()

    def start(self) -> None:
        recording = self._recording
        assert recording is not None
        with self._run.for_profiler():
            profiler, all_threads = recording.profiler, recording.all_threads
            recording.restart_meters()
            profiler.start()
            if recording.stacks and profiler.has_frames and (all_threads or not profiler.traces_python):
                recording.frames = Frames(profiler.begin_range, recording.framework, all_threads)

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

    @contextlib.contextmanager
    def _saving(self) -> Iterator[_Recording]:
        recording = self._recording
        assert recording is not None
        self.wait_for_gpu()  # kernels that have not run yet would be missing
        with self._run.for_profiler():
            try:
                yield recording
            finally:  # if the trace has filled the disk, the program needs that room back
                shutil.rmtree(recording.scratch, ignore_errors=True)

    def save_phase(self) -> str:
        """Returns the trace's name."""
        with self._saving() as recording:
            stem = recording.scratch / PHASE.format(self._status.id, len(self._run.phases))
            written = recording.profiler.export(stem, self._stop(recording))
            assert written is not None
            self._status.move_into_capture(written)
        return written.name

    def save(self, notes: list[Note]) -> None:
        with self._saving() as recording:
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
        threads = processes.thread_use(recording.cpu, time.monotonic() - recording.began)
        # One thread's steps are not those of all threads together, which were timed.
        comparable = not self._timed_after_profiler and (
            recording.all_threads or not self._steps_change_thread
        )
        return {
            **self.describe_process(),
            "stacks": recording.stacks and recording.profiler.has_frames,
            "step_source": recording.source if recording.steps or recording.limit else "time",
            "unprofiled_step_ns": self._true_steps if comparable else [],
            "profiled_step_ns": list(recording.steps.values()),
            "all_threads": recording.all_threads,
            "threads": threads,
            "step_samples": list(marks.counts)[-len(recording.steps) :],
            "batch_sizes": list(self.batch_sizes),
        }

    def describe_process(self) -> dict[str, Any]:
        facts = {**self.framework.facts(), "python.automatic_gc": None if gc.isenabled() else "off"}
        return {"rank": self.framework.rank(), "machine": machine.process_facts(facts)}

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
        if recording.frames is not None:
            recording.frames.stop()
        recording.profiler.stop()
        if callable(hook) and not is_our_hook(hook):  # torch has removed a hook that the program set
            sys.setprofile(hook)
        return unfinished


def _is_daemon_thread() -> bool:
    """A thread that C code started counts too. `current_thread()` would add it to the program's list."""
    own = [thread for thread in threading.enumerate() if thread.ident == threading.get_ident()]
    return not own or own[0].daemon
