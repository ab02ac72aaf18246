"""Looks at the stacks of the program's threads, from a thread of our own."""

from __future__ import annotations

import math
import opcode
import operator
import sys
import time
from _thread import get_ident
from time import sleep  # now, since a program may put a function of its own in that place
from typing import NamedTuple

from ...folder import processes
from ...functions import Stack, stack_of, without_imported_libraries
from ...snapshot import Call, Position, Snapshot, in_one_go, later, later_if, without_collections
from .. import collector

# Python hands its lock to a waiting thread only after 5 ms, unless a C call gives it up first. So a plain
# sampler never sees a shorter stretch of Python code, and blames the op that follows it. We shorten that
# interval just before each sample.
SHORT_SWITCH = 50e-6
CALM_SAMPLES = 10  # we do so only after this many samples with one busy thread: it changes how threads run
_BETWEEN_CALLS = {number for name, number in opcode.opmap.items() if "JUMP" in name or name == "RESUME"}


class ThreadSample(NamedTuple):
    ident: int
    stack: Stack
    computes: bool  # whether it was in Python code, and not inside a call that may only be waiting
    cpu_percent: int | None = None  # of a core, since the sample before; 0 only if it never woke


class Sampler:
    def __init__(self) -> None:
        self._last: dict[int, Stack] = {}
        self._cpu_at: tuple[int, dict[int, int]] = (0, {})
        self._calm = 0
        self._usual_switch = sys.getswitchinterval()
        self._short_switch: float | None = None  # SHORT_SWITCH, as Python has rounded it

    def sample_after(self, seconds: float) -> list[ThreadSample]:
        due = time.perf_counter() + seconds
        usual = sys.getswitchinterval()
        if self._calm >= CALM_SAMPLES and SHORT_SWITCH < usual < seconds:
            _sleep(seconds - 1.2 * usual, then=[])
            self._shorten_switch()
        snapshot = Snapshot()
        # If no time is left, a long call has held the lock, and its thread is still on that line.
        _sleep(due - time.perf_counter(), then=[self._restoring_switch(), *snapshot.calls()])
        stacks = snapshot.stacks()
        stacks.pop(get_ident(), None)
        used = self._cpu_use()
        samples = [
            ThreadSample(ident, without_imported_libraries(stack_of(at)), _computes(at[0]), used.get(ident))
            for ident, at in stacks.items()
        ]
        moved = sum(sample.stack != self._last.get(sample.ident) for sample in samples)
        self._last = {sample.ident: sample.stack for sample in samples}
        busy = max(moved, sum(sample.computes for sample in samples))
        self._calm = self._calm + 1 if busy <= 1 else 0
        return [sample for sample in samples if sample.stack]

    def _cpu_use(self) -> dict[int, int]:
        (then, before), self._cpu_at = self._cpu_at, (time.perf_counter_ns(), processes.python_thread_times())
        now, after = self._cpu_at
        both = before.keys() & after.keys()
        return {ident: math.ceil(100 * max(after[ident] - before[ident], 0) / (now - then)) for ident in both}

    def restore_switch(self) -> None:
        in_one_go([self._restoring_switch()])

    def _restoring_switch(self) -> Call:
        """An interval that the program has set in the meantime stays."""
        is_ours = map(operator.eq, later(sys.getswitchinterval), [self._short_switch])
        return later_if(is_ours, sys.setswitchinterval, self._usual_switch + 1e-7)  # Python rounds it down

    def _shorten_switch(self) -> None:
        if sys.getswitchinterval() != self._short_switch:
            self._usual_switch = sys.getswitchinterval()
        sys.setswitchinterval(SHORT_SWITCH)
        self._short_switch = sys.getswitchinterval()


def _sleep(seconds: float, then: list[Call]) -> None:
    """The program's garbage is collected while our thread sleeps, and only then."""
    on_waking = without_collections([*collector.postpone(), *then])
    asleep = [collector.resume(), later(sleep, seconds)] if seconds > 0 else []
    in_one_go([*asleep, *on_waking])


def _computes(position: Position) -> bool:
    return position.instruction >= 0 and position.code.co_code[position.instruction] in _BETWEEN_CALLS
