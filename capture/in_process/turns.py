"""Finds a moment between steps at which a profiler can start or stop."""

from __future__ import annotations

import _thread
import ctypes
import threading
import time
from typing import Callable

from ..frameworks.interface import Profiler
from .whole_run.sampler import ThreadSample

ASK_EVERY = 0.1  # seconds
PATIENCE_WITH_MAIN_THREAD = 1.0

_PendingCall = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)


class Turns:
    def __init__(self, take_turn: Callable[[], None]) -> None:
        self._take_turn = take_turn
        self._callback = _PendingCall(self._on_main_thread)
        self._wanted_since: float | None = None
        self._asked_at = 0.0
        self._pending = False

    def none_wanted(self) -> None:
        self._wanted_since = None

    def ask(self, samples: list[ThreadSample], profiler: Profiler, any_thread: bool) -> None:
        """Called on the watcher's thread with a fresh sample, for as long as a turn is wanted."""
        now = time.monotonic()
        self._wanted_since = self._wanted_since or now
        frames = [function for sample in samples for function, _ in sample.stack]
        if now - self._asked_at < ASK_EVERY or any(function.is_in(profiler.compilers) for function in frames):
            return
        if self._pending:
            # The main thread is blocked, perhaps until its workers end.
            if any_thread and now - self._asked_at > PATIENCE_WITH_MAIN_THREAD:
                self._take_turn()
            return
        # Inside the framework, Python may have been called by an op, which restores the thread's profiler
        # state when it returns. So a place outside is better, if one comes soon.
        main = [sample.stack for sample in samples if sample.ident == threading.main_thread().ident]
        inside = any(stack[-1][0].is_in(profiler.packages) for stack in main)
        if not inside or now - self._wanted_since > PATIENCE_WITH_MAIN_THREAD:
            # This runs us on the main thread, between two of its bytecodes, with no signal that the program
            # could notice.
            self._asked_at, self._pending = now, True
            if ctypes.pythonapi.Py_AddPendingCall(self._callback, None) != 0:
                self._pending = False

    def _on_main_thread(self, _: object) -> int:
        try:
            self._take_turn()
        except KeyboardInterrupt:  # it cannot pass through the callback, so raise it afresh
            threading.Timer(ASK_EVERY, _thread.interrupt_main).start()
        finally:
            self._pending = False
        return 0
