"""Every way in from the program passes here. No fault of ours gets out, and none of the program's is kept."""

from __future__ import annotations

import contextlib
import threading
from typing import Any, Callable

from . import exits, signals

LONGEST_WAIT = 60.0  # seconds to wait while another thread saves a trace; this also ends a deadlock
_RAISED_WITHOUT_WORDS = (AssertionError, MemoryError, NotImplementedError, StopIteration)


def attempt(action: Callable[[], Any], on_fault: Callable[[BaseException], None]) -> Any:
    """Run code of ours, with the program's signals held. Returns None if it fails."""

    def run() -> Any:
        try:
            return action()
        except BaseException as error:
            with contextlib.suppress(Exception):  # the stack may be full, for one
                on_fault(error)
            if _is_programs(error):
                raise
            return None

    return signals.while_held(run, finish=exits.update_fatal_signals)


def _is_programs(error: BaseException) -> bool:
    """A thread can end another by throwing an exception class into it. That error has no arguments."""
    thrown_in = not error.args and not isinstance(error, _RAISED_WITHOUT_WORDS)
    return thrown_in or not isinstance(error, Exception)


class Guard:
    """Lets one thread at a time make an `attempt`."""

    def __init__(self, on_fault: Callable[[BaseException], None]) -> None:
        self._on_fault = on_fault
        self._lock = threading.RLock()
        self._busy = False

    def run(self, action: Callable[..., Any], *args: Any) -> Any:
        """Returns None, without running it, if this thread got here from inside our own code."""
        return signals.while_held(lambda: self._run_alone(action, args), finish=exits.update_fatal_signals)

    def _run_alone(self, action: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        if not self._lock.acquire(timeout=LONGEST_WAIT):
            return None
        try:
            if self._busy:
                return None
            self._busy = True
            try:
                return attempt(lambda: action(*args), self._on_fault)
            finally:
                self._busy = False
        finally:
            self._lock.release()
