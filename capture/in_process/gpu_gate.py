"""Keeps the profiler from loading until the program has started its GPU, however long that takes."""

from __future__ import annotations

from typing import Callable


class GpuGate:
    def __init__(self, would_start_gpu: Callable[[], bool], clock: Callable[[], int]) -> None:
        self._would_start_gpu, self._clock = would_start_gpu, clock
        self._shut_since: int | None = None
        self._has_opened = False
        self.waited_until = 0

    def is_open(self) -> bool:
        if self._would_start_gpu():
            # JAX shuts its back end down when the program ends, which is no wait for a start.
            if self._shut_since is None and not self._has_opened:
                self._shut_since = self._clock()
            return False
        if self._shut_since is not None:
            self._shut_since, self.waited_until = None, self._clock()
        self._has_opened = True
        return True

    def waiting_for(self) -> int | None:
        """How long the program has so far kept us waiting. None if it does not."""
        return None if self._shut_since is None else self._clock() - self._shut_since
