"""`profile()`: records one block of a script or a notebook."""

from __future__ import annotations

import contextlib
import os
import threading
from pathlib import Path
from typing import Iterator

from .. import frameworks
from ..errors import CaptureError
from ..folder.description import Folder, claim
from ..folder.status import Status
from ..frameworks.interface import Profiler
from ..marking import marks, nvtx, ranges
from ..messages import command_line, say
from . import agent, exits
from .recording import Recording

SAMPLE_EVERY = 0.3
_active = threading.Lock()


@contextlib.contextmanager
def record_block(path: str | os.PathLike[str] | None, stacks: bool) -> Iterator[Path]:
    imported = frameworks.imported()
    framework = imported.name if imported else ""
    if not framework and not nvtx.UNDER_NSYS:
        raise CaptureError("profile() records with torch or TensorFlow. Import one of them before the block.")
    if not _active.acquire(blocking=False):
        raise CaptureError("profile() is already recording. End that block before starting another.")
    try:
        run = agent.current
        if run is not None:  # under `whyidle run`, the block says what to record and the command says where
            run.recorder.guarded(run.recorder.discard)
            run.recorder.off = True
            profiler = agent.make_profiler(framework, run.options.engine == "nsys")
            with _recording(profiler, run.recorder.status, stacks and run.options.stacks):
                yield run.folder
        else:
            with _own_folder(path) as folder, _recording(
                agent.make_profiler(framework, not framework), Status(folder), stacks
            ):
                yield folder
    finally:
        _active.release()


@contextlib.contextmanager
def _own_folder(path: str | os.PathLike[str] | None) -> Iterator[Path]:
    folder = Folder(claim(None if path is None else Path(path)))
    ended = threading.Event()

    def sample() -> None:
        while not ended.wait(SAMPLE_EVERY):
            folder.gpus.sample()

    if folder.gpus.facts:
        threading.Thread(target=sample, name="whyidle", daemon=True).start()
    try:
        yield folder.path
    finally:
        ended.set()
        if folder.describe():
            say(f"recorded. For the report, run: {command_line(['whyidle', 'report', str(folder.path)])}")
        folder.close()


@contextlib.contextmanager
def _recording(profiler: Profiler, status: Status, stacks: bool) -> Iterator[None]:
    try:
        recording = Recording(profiler, status, "marks", stacks)
    except RuntimeError as error:
        raise CaptureError(f"profile() cannot start: {error}.") from error
    saved = False

    def mark() -> None:
        if threading.get_ident() == recording.thread and ranges.listening():
            recording.end_step()
            recording.begin_step()

    def save() -> None:
        nonlocal saved
        if saved or threading.get_ident() != recording.thread:
            return
        saved = True
        recording.source = "marks" if recording.steps else "time"
        try:
            recording.save([], [])
            status.update(done=True)
        except Exception as error:  # the block's own result, or its own error, matters more
            say(f"the recording could not be saved: {type(error).__name__}: {error}")

    earlier, marks.on_step = marks.on_step, mark
    exits.guard(save)
    try:
        yield
    finally:
        marks.on_step = earlier
        save()
