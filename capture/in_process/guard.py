"""Every way in from the program passes here: one thread at a time, and no fault of ours gets out."""

from __future__ import annotations

import threading
from typing import Any, Callable

LONGEST_WAIT = 60.0  # seconds, for another thread to save a trace; so even a deadlock of ours would end


class Guard:
    def __init__(self, on_fault: Callable[[Exception], None]) -> None:
        self._on_fault = on_fault
        self._lock = threading.RLock()
        self._busy = False

    def run(self, action: Callable[..., Any], *args: Any) -> Any:
        """Returns None, without running it, if this thread got here from inside our own code."""
        if not self._lock.acquire(timeout=LONGEST_WAIT):
            return None
        try:
            if self._busy:
                return None
            self._busy = True
            try:
                return action(*args)
            except Exception as error:
                self._on_fault(error)
                return None
            finally:
                self._busy = False
        finally:
            self._lock.release()
