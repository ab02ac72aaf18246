"""Looks at the stacks of the program's threads, from a thread of our own."""

from __future__ import annotations

import gc
import opcode
import sys
import threading
import time
from types import FrameType
from typing import NamedTuple

from ...functions import Stack, read_stack, without_imported_libraries
from ...owners import STANDARD
from .activities import is_waiting

# Python hands its lock to a waiting thread only after 5 ms, unless a C call gives it up first. So a plain
# sampler never sees a shorter stretch of Python code, and blames the op that follows it. We shorten that
# interval just before each sample.
SHORT_SWITCH = 50e-6
CALM_SAMPLES = 10  # with at most one thread running, before we do; it would change how threads share time
MOST_THREADS = 64
_BETWEEN_CALLS = {number for name, number in opcode.opmap.items() if "JUMP" in name or name == "RESUME"}


class ThreadSample(NamedTuple):
    ident: int
    stack: Stack
    computes: bool  # stopped in Python code, and not inside a call that may only wait for the lock


class Sampler:
    def __init__(self) -> None:
        self._last: dict[int, Stack] = {}
        self._calm = 0
        self._usual_switch: float | None = None
        self._short_switch = 0.0

    def sample_after(self, seconds: float) -> list[ThreadSample]:
        due = time.perf_counter() + seconds
        usual = sys.getswitchinterval()
        if self._calm >= CALM_SAMPLES and SHORT_SWITCH < usual < seconds:
            time.sleep(max(0, seconds - 1.2 * usual))
            self._shorten_switch()
        left = due - time.perf_counter()
        if left > 0:  # else a long call has held the lock, and its thread is still on that line
            time.sleep(left)
        frames = _current_frames()
        self.restore_switch()
        frames.pop(threading.get_ident(), None)
        samples = [
            ThreadSample(ident, without_imported_libraries(read_stack(frame)), _computes(frame))
            for ident, frame in list(frames.items())[-MOST_THREADS:]
        ]
        moved = sum(sample.stack != self._last.get(sample.ident) for sample in samples)
        self._last = {sample.ident: sample.stack for sample in samples}
        busy = max(moved, sum(sample.computes for sample in samples))
        self._calm = self._calm + 1 if busy <= 1 else 0
        return [sample for sample in samples if sample.stack]

    def restore_switch(self) -> None:
        usual, self._usual_switch = self._usual_switch, None
        if usual is not None and sys.getswitchinterval() == self._short_switch:  # else the program set one
            sys.setswitchinterval(usual + 1e-7)  # it is cut to whole microseconds

    def _shorten_switch(self) -> None:
        self._usual_switch = sys.getswitchinterval()
        sys.setswitchinterval(SHORT_SWITCH)
        self._short_switch = sys.getswitchinterval()


def working_stacks(samples: list[ThreadSample], loop: Stack) -> list[Stack]:
    """The stacks of the threads that make steps, or else the main thread's."""
    root = next((function for function, _ in loop if function.owner != STANDARD), None)
    ours = [sample for sample in samples if any(function is root for function, _ in sample.stack)]
    busy = [sample for sample in ours if not is_waiting(sample.stack)]
    # While one computes in Python, the others mostly wait for the interpreter's lock.
    chosen = [sample for sample in busy if sample.computes] or busy
    main = [sample for sample in samples if sample.ident == threading.main_thread().ident]
    return [sample.stack for sample in chosen or ours[:1] or main]


def _current_frames() -> dict[int, FrameType]:
    if sys.version_info >= (3, 12) or not gc.isenabled():
        return sys._current_frames()
    gc.disable()  # a collection inside this call can deadlock Python 3.11
    try:
        return sys._current_frames()
    finally:
        gc.enable()


def _computes(frame: FrameType) -> bool:
    return frame.f_lasti >= 0 and frame.f_code.co_code[frame.f_lasti] in _BETWEEN_CALLS
