"""Times the garbage collections that Python starts by itself.

A callback that is written in Python would run the program's signal handlers, and Python ignores what a
callback raises. So ours is made of C functions alone.
"""

from __future__ import annotations

import gc
from collections import deque
from functools import partial
from time import perf_counter_ns
from typing import Any, Callable

SHORTEST = 1_000_000  # ns; shorter collections count as part of the code that they interrupt

_log: deque[tuple[Any, ...]] = deque(maxlen=10_000)


def _logging(*readers: Callable[[], Any]) -> property:
    """A property that logs what the readers return, whenever it is read."""
    return property(partial(next, map(_log.append, zip(*(iter(reader, None) for reader in readers)))))


class _Phases:
    start = _logging(perf_counter_ns, gc.isenabled, gc.get_count, gc.get_threshold)
    stop = _logging(perf_counter_ns)


_callback = partial(getattr, _Phases())  # Python calls it with "start" or "stop", and one more argument


class Collections:
    def __init__(self) -> None:
        self._began: int | None = None

    def watch(self) -> None:
        if _callback not in gc.callbacks:
            gc.callbacks.append(_callback)

    def stop(self) -> None:
        if _callback in gc.callbacks:
            gc.callbacks.remove(_callback)
        _log.clear()

    def take(self, until: int) -> list[int]:
        """The lengths of those that have ended between the last call and that moment."""
        lengths = []
        while _log and _log[0][0] <= until:
            time, *state = _log.popleft()
            if state:
                is_enabled, counts, thresholds = state
                self._began = time if is_enabled and counts[0] > thresholds[0] else None  # else it was called
            elif self._began is not None and time - self._began >= SHORTEST:
                lengths.append(time - self._began)
        return lengths
