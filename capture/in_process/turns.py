"""Finds a moment between steps at which a profiler can start or stop."""

from __future__ import annotations

import ctypes
import threading
import time
from typing import Callable

from ..frameworks.interface import Framework
from .whole_run.sampler import ThreadSample

ASK_EVERY = 0.1  # seconds
PATIENCE_WITH_MAIN_THREAD = 1.0

_add_pending_call = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.py_object)(
    ("Py_AddPendingCall", ctypes.pythonapi)
)


class _MainThreadCall:
    """Runs on the main thread between two of its instructions, with no signal that the program could notice.

    Python calls a C function there. A ctypes callback would swallow what a signal handler of the program's
    raises. `PyObject_IsTrue` has the right form, and passes an exception on; it calls our `__bool__`.
    """

    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action
        self.is_pending = False

    def request(self) -> None:
        self.is_pending = True
        if _add_pending_call(ctypes.pythonapi["PyObject_IsTrue"], self) != 0:
            self.is_pending = False

    def __bool__(self) -> bool:
        self.is_pending = False
        self._action()
        return False  # which Python takes for success


class Turns:
    def __init__(self, take_turn: Callable[[], None]) -> None:
        self._take_turn = take_turn
        self._on_main_thread = _MainThreadCall(take_turn)
        self._wanted_since: float | None = None
        self._asked_at = 0.0

    def none_wanted(self) -> None:
        self._wanted_since = None

    def ask(self, samples: list[ThreadSample], framework: Framework, any_thread: bool) -> None:
        """Called on the watcher's thread with a fresh sample, for as long as a turn is wanted."""
        now = time.monotonic()
        self._wanted_since = self._wanted_since or now
        frames = [function for sample in samples for function, _ in sample.stack]
        if now - self._asked_at < ASK_EVERY or any(
            function.is_in(framework.compilers) for function in frames
        ):
            return
        if self._on_main_thread.is_pending:
            # The main thread is blocked, perhaps until its workers end.
            if any_thread and now - self._asked_at > PATIENCE_WITH_MAIN_THREAD:
                self._take_turn()
            return
        # Inside the framework, Python may have been called by an op, which restores the thread's profiler
        # state when it returns. So a place outside is better, if one comes soon.
        main = [sample.stack for sample in samples if sample.ident == threading.main_thread().ident]
        inside = any(stack[-1][0].is_in(framework.packages) for stack in main)
        if not inside or now - self._wanted_since > PATIENCE_WITH_MAIN_THREAD:
            self._asked_at = now
            self._on_main_thread.request()
