"""Looks at the stacks of the program's threads, from a thread of our own."""

from __future__ import annotations

import math
import opcode
import operator
import sys
import threading
import time
from _thread import get_ident
from collections import deque
from time import sleep  # now, since a program may put a function of its own in that place
from typing import NamedTuple

from ...folder import processes
from ...functions import Stack, stack_of, without_imported_libraries
from ...owners import USER
from ...snapshot import Call, Position, Snapshot, in_one_go, later, later_if, without_collections
from .. import collector

# Python hands its lock to a waiting thread only after 5 ms, unless a C call gives it up first. So a plain
# sampler never sees a shorter stretch of Python code, and blames the op that follows it. We shorten that
# interval. These are microseconds. With fewer, our thread would spin for as long as a C call holds the lock.
USUAL_SWITCH, SHORT_SWITCH = 5000, 50
# That would change how several threads run, so we do not if they did in over two of the last samples.
LAST_SAMPLES, MOST_CROWDED = 10, 2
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
        self._crowded: deque[bool] = deque(maxlen=LAST_SAMPLES)
        self._main = threading.main_thread().ident

    def sample_after(self, seconds: float) -> list[ThreadSample]:
        is_calm = sum(self._crowded) <= MOST_CROWDED
        snapshot, change = (
            Snapshot(),
            (USUAL_SWITCH, SHORT_SWITCH) if is_calm else (SHORT_SWITCH, USUAL_SWITCH),
        )
        # The program's garbage is collected while our thread sleeps, and only then.
        on_waking = without_collections([*collector.postpone(), *snapshot.calls()])
        in_one_go([_switching(*change), collector.resume(), later(sleep, seconds), *on_waking])
        stacks = snapshot.stacks()
        stacks.pop(get_ident(), None)
        used = self._cpu_use()
        samples = [
            ThreadSample(ident, without_imported_libraries(stack_of(at)), _computes(at[0]), used.get(ident))
            for ident, at in stacks.items()
        ]
        self._crowded.append(sum(map(self._wants_lock, samples)) > 1)
        self._last = {sample.ident: sample.stack for sample in samples}
        return [sample for sample in samples if sample.stack]

    def _wants_lock(self, sample: ThreadSample) -> bool:
        """A library's thread that only passes data on, as a queue's does, does not count."""
        has_run = bool(sample.cpu_percent) or sample.stack != self._last.get(sample.ident)
        is_programs = sample.ident == self._main or any(each.owner == USER for each, _ in sample.stack)
        return sample.computes or (has_run and is_programs)

    def _cpu_use(self) -> dict[int, int]:
        (then, before), self._cpu_at = self._cpu_at, (time.perf_counter_ns(), processes.python_thread_times())
        now, after = self._cpu_at
        both = before.keys() & after.keys()
        return {ident: math.ceil(100 * max(after[ident] - before[ident], 0) / (now - then)) for ident in both}


def restore_switch() -> None:
    in_one_go([_switching(SHORT_SWITCH, USUAL_SWITCH)])


def _switching(old: int, new: int) -> Call:
    """An interval that the program has set itself stays."""
    is_old = map(operator.eq, later(sys.getswitchinterval), [1e-6 * old])
    return later_if(is_old, sys.setswitchinterval, 1e-6 * new + 1e-7)  # Python rounds it down


def _computes(position: Position) -> bool:
    return position.instruction >= 0 and position.code.co_code[position.instruction] in _BETWEEN_CALLS
