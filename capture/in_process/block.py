"""`profile()`: records one block of a script or a notebook."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from pathlib import Path
from typing import Callable, Iterator

from .. import owners
from ..errors import CaptureError
from ..folder import made
from ..folder.description import Folder, claim, move_aside
from ..folder.smi import Gpus
from ..folder.status import Status
from ..frameworks import FRAMEWORKS, likeliest
from ..functions import callers
from ..marking import marks, nvtx
from ..messages import Note, command_line, say
from . import agent, exits, signals
from .guard import Guard
from .tracer import Tracer
from .watcher import Watcher
from .whole_run.run import RunLog
from .whole_run.sampler import ThreadSample

SAMPLE_GPUS_EVERY = 0.3
_active = threading.Lock()


@contextlib.contextmanager
def record_block(path: str | os.PathLike[str] | None, stacks: bool, source: bool) -> Iterator[Path]:
    framework = likeliest(sys.modules)
    if framework is None and not nvtx.UNDER_NSYS:
        titles = ", ".join(each.title for each in FRAMEWORKS.values())
        raise CaptureError(f"profile() records with one of {titles}. Import it before the block.")
    if not _active.acquire(blocking=False):
        raise CaptureError("profile() is already recording. End that block before starting another.")
    try:
        with contextlib.ExitStack() as stack:
            under_nsys, gpus = framework is None, None
            command = agent.current
            if command is not None:
                command.blocks += 1
                stacks, source = stacks and command.options.stacks, source and command.options.source
            if command is not None and command.blocks == 1:
                # Under `whyidle run`, the block says what to record and the command says where.
                command.observer.withdraw()
                folder = command.folder
                under_nsys = under_nsys or command.options.engine == "nsys"
            else:
                own_folder = stack.enter_context(_own_folder(path))
                folder, gpus = own_folder.path, own_folder.gpus
                if command is not None:
                    say(f"the first profile() block is in {command.folder}; this one goes to {folder}.")
            status, run = Status(folder), RunLog(time.perf_counter_ns)
            tracer = Tracer(status, run, stacks, under_nsys, [framework] if framework else [])
            stack.enter_context(_Block(tracer, status, run, gpus, source).recording())
            yield folder
    finally:
        _active.release()


@contextlib.contextmanager
def _own_folder(path: str | os.PathLike[str] | None) -> Iterator[Folder]:
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)
    # A cell is run again and again, and the next cell reads the capture by the same name.
    if path is not None and get_shell() is not None and (earlier := move_aside(Path(path))):
        say(f"the earlier capture in {path} is now in {earlier}.")
    folder = Folder(claim(None if path is None else Path(path)))
    folder.made.update(made.of_this_process())
    try:
        yield folder
    finally:
        if folder.describe():
            say(f"recorded. For the report, run: {command_line(['whyidle', 'report', str(folder.path)])}")
        folder.close()


class _Block:
    def __init__(self, tracer: Tracer, status: Status, run: RunLog, gpus: Gpus | None, source: bool) -> None:
        """`gpus` are to be sampled, unless `whyidle run` does that from outside."""
        self._tracer, self._status, self._run, self._gpus, self._source = tracer, status, run, gpus, source
        self._sample_gpus_at = time.monotonic() + SAMPLE_GPUS_EVERY
        self._thread = threading.get_ident()
        self._notes: list[Note] = []
        self._guard = Guard(self._report_fault)

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        earlier_mark, earlier_end, watcher = marks.on_step, exits.on_end(self._on_end), None
        try:
            signals.while_held(self._start, finish=exits.update_fatal_signals)
            watcher = Watcher(self._on_sample, self._report_fault)
            marks.on_step = lambda: self._enter(self._mark)
            exits.catch_os_exit()
            yield
        finally:
            if watcher is not None:
                watcher.stop()
            marks.on_step = earlier_mark
            try:
                self._enter(self._save)
            finally:
                exits.release_os_exit()
                exits.on_end(earlier_end)

    def _start(self) -> None:
        self._status.update(stage="recording")  # else `whyidle run` would think that it is shut out
        try:
            self._tracer.prepare("marks")
            self._tracer.start()
        except RuntimeError as error:
            raise CaptureError(f"profile() cannot start: {error}.") from error

    def _on_end(self, _: str) -> None:
        self._enter(self._save)

    def _enter(self, action: Callable[[], None]) -> None:
        """A forked child inherits the block, but not its recording."""
        if os.getpid() == self._status.fields["pid"] and self._tracer.is_within_reach():
            self._guard.run(lambda: action() if self._tracer.is_running() else None)

    def _on_sample(self, samples: list[ThreadSample]) -> None:
        self._guard.run(self._add_sample, samples)
        if self._gpus is not None and time.monotonic() >= self._sample_gpus_at:
            self._gpus.sample()
            self._sample_gpus_at = time.monotonic() + SAMPLE_GPUS_EVERY

    def _add_sample(self, samples: list[ThreadSample]) -> None:
        self._run.add_sample(samples)
        packages = self._tracer.framework.packages
        for sample in samples:
            runs_model = any(f.name == "forward" and f.is_in(packages) for f, _ in sample.stack)
            if runs_model and sample.ident != self._thread:
                self._notes = [Note("threads_not_recorded.block")]

    def _mark(self) -> None:
        if threading.get_ident() == self._thread and self._tracer.framework.is_safe_here():
            self._tracer.end_step()
            self._run.end_step(callers)
            self._tracer.begin_step()

    def _save(self) -> None:
        self._tracer.save(self._notes)
        # A block is no whole run, so its entry has no `run`. Its samples still give the lines that ran.
        samples = self._run.describe(True, self._source)
        known = {"modules": owners.modules()}
        self._status.close(samples=samples, whole_run=known, stage="done", done=True, watched=True)

    def _report_fault(self, error: BaseException) -> None:
        """Our fault is only told, since the block's own result, or its own error, matters more."""
        say(f"the recording could not be saved: {type(error).__name__}: {error}")
