"""Records a time window when a program shows no steps, and ends a recording whose steps stopped coming."""

from __future__ import annotations

import _thread
import contextlib
import ctypes
import os
import sys
import threading
import time
from types import FrameType
from typing import Callable

from .recorder import WAIT_FOR_OPTIMIZER, Recorder
from .recording import Recording

POLL = 0.1
MOST_TRIES = 5  # to find the main thread outside the framework
DRAFT_AFTER = DRAFT_SECONDS = 0.5  # short, because most programs are only starting up then
WINDOW_AFTER = 10.0
WINDOW_SECONDS = 2.0
GIVE_UP_AFTER = 600.0  # on steps, when the window showed an idle GPU

_PendingCall = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
_INSIDE = tuple(f"{os.sep}{name}{os.sep}" for name in ("torch", "tensorflow"))
# Frames of processes that import torch, but only wait for the ranks or load data for one.
_HELPERS = {("api.py", "launch_agent"), ("spawn.py", "join"), ("worker.py", "_worker_loop")}


class Watcher:
    def __init__(self, recorder: Recorder, framework: Callable[[], str]) -> None:
        self.recorder, self._framework = recorder, framework
        self._stage = "none"  # then "draft", then "final"
        self._progress: list[int | None] = []
        self._asked = False
        self._tries = 0
        self._callback = _PendingCall(self._on_main_thread)

    def watch(self) -> None:
        threading.Thread(target=self._watch, name="whyidle", daemon=True).start()

    def _watch(self) -> None:
        while not self.recorder.off:
            time.sleep(POLL)
            due = False
            with contextlib.suppress(OSError):
                due = self._is_due()
            if due and not self._asked:
                # A profiler records the thread that starts it. This runs us on the main thread, between
                # two of its bytecodes, with no signal that the program could notice.
                self._asked = ctypes.pythonapi.Py_AddPendingCall(self._callback, None) == 0

    def _is_due(self) -> bool:
        recorder, recording = self.recorder, self.recorder.recording
        if recording is not None:
            recording.must_end = (
                recording.must_end
                or recording.limit_reached()
                or ("" if self._time_is_up(recording) else None)
            )
            on_main = recording.thread == threading.main_thread().ident
            return on_main and (recorder.overruled or recording.must_end is not None)
        if not recorder.started:
            recorder.last_activity = time.monotonic()
            return recorder.may_start() and recorder.options.seconds is not None
        if self._stage == "final" and recorder.source == "time" and not recorder.window_is_enough:
            return time.monotonic() - recorder.last_activity > GIVE_UP_AFTER
        return self._next_stage() is not None

    def _next_stage(self) -> str | None:
        recorder = self.recorder
        if self._stage == "final":
            return None
        if recorder.options.seconds is not None:
            return "final"
        if recorder.status.fields.get("trace", {}).get("step_source", "time") != "time":
            return None
        multiprocessing = sys.modules.get("multiprocessing")
        if multiprocessing is not None and multiprocessing.parent_process() is not None:
            return None
        quiet = time.monotonic() - recorder.last_activity
        if quiet > (WINDOW_AFTER if recorder.optimizer_made is None else WAIT_FOR_OPTIMIZER):
            return "final"
        starting = self._stage == "none" and recorder.optimizer_made is None
        return "draft" if starting and quiet > DRAFT_AFTER else None

    def _time_is_up(self, recording: Recording) -> bool:
        seconds = DRAFT_SECONDS if recording.draft else self.recorder.options.seconds or WINDOW_SECONDS
        return recording.source == "time" and time.monotonic() - recording.began > seconds

    def _on_main_thread(self, _: object) -> int:
        try:
            self.recorder.guarded(self._act, sys._getframe(1))
        except KeyboardInterrupt:  # it cannot pass through the callback, so raise it afresh
            threading.Timer(POLL, _thread.interrupt_main).start()
        finally:
            self._asked = False
        return 0

    def _act(self, frame: FrameType | None) -> None:
        if self._framework() and not self.recorder.profiler_for(self._framework()).is_safe_here():
            return
        files, helper = [], False
        while frame is not None:
            files.append(frame.f_code.co_filename)
            helper = helper or (os.path.basename(files[-1]), frame.f_code.co_name) in _HELPERS
            frame = frame.f_back
        recorder = self.recorder
        importing = any(file.startswith("<frozen importlib") for file in files)
        # Inside the framework, Python may have been called by an op, which restores the thread's
        # profiler state when it returns.
        inside = bool(files) and any(folder in files[0] for folder in _INSIDE)
        overdue = time.monotonic() - recorder.last_activity > WAIT_FOR_OPTIMIZER
        if recorder.recording is not None:
            self._tries += 1
            if not inside or self._tries > MOST_TRIES:
                self._tries = 0
                recorder.end_if_due()
        elif helper:
            recorder.last_activity = time.monotonic()
        elif recorder.options.seconds is not None:
            self.begin(wait_for_gpu=not overdue)
        elif self._stage == "final":
            if recorder.source == "time":
                recorder.window_is_enough = True
                recorder.finish()
        elif importing:
            recorder.last_activity = time.monotonic()
        elif not inside or overdue:
            self.begin(wait_for_gpu=not overdue)

    def begin(self, wait_for_gpu: bool = True) -> None:
        recorder, stage = self.recorder, self._next_stage()
        if stage is None or not recorder.started:
            return
        profiler = recorder.profiler_for(self._framework())
        if (wait_for_gpu or stage == "draft") and profiler.too_early():
            return
        if stage == "final" and recorder.options.seconds is None:
            self._progress = [*self._progress[-2:], profiler.gpu_progress()]
            recorder.window_is_enough = self._progress[-1] is None or len(set(self._progress)) == 3
            if wait_for_gpu and not recorder.window_is_enough:
                return
        self._stage = stage
        recorder.follow("time")
        recorder.begin(profiler, "time", draft=stage == "draft")
