"""A few seconds of samples in their order. They stand in for a trace if the profiler never runs."""

from __future__ import annotations

from collections import deque
from typing import Any

from ...functions import Function, Stack, is_importing

MOST_SAMPLES, MOST_STEPS = 400, 2000


class Timeline:
    """Before any step it keeps the latest samples; from the first step on, the earliest."""

    def __init__(self) -> None:
        self._samples: deque[tuple[int, int, Stack]] = deque(maxlen=MOST_SAMPLES)
        self._step_ends: list[int] = []

    def add_sample(self, now: int, weight: int, stack: Stack) -> None:
        if not self._is_full() and (self._step_ends or not is_importing(stack)):
            self._samples.append((now - weight, now, stack))

    def add_step(self, now: int, first: bool) -> None:
        if first:
            self._samples.clear()
            self._step_ends = []
        if not self._is_full():
            self._step_ends.append(now)

    def describe(self) -> dict[str, Any]:
        numbers: dict[Function, int] = {}
        samples = [
            [began, ended, [numbers.setdefault(function, len(numbers)) for function, _ in stack]]
            for began, ended, stack in self._samples
        ]
        names = [function.label() for function in numbers]
        return {"names": names, "samples": samples, "step_ends": list(self._step_ends)}

    def _is_full(self) -> bool:
        steps = len(self._step_ends)
        return steps >= MOST_STEPS or (steps > 0 and len(self._samples) >= MOST_SAMPLES)
