"""Reads the stacks of all threads at one moment, while none of the program's code can run.

Python may switch threads, or start a garbage collection, between any two of its own instructions. A thread
that walked another's frames in a Python loop could so reach a frame that is gone. It could also be the last
to hold a frame, and would then run the finalizers of that frame's variables.

So the walk is a row of calls of C functions, which `list(chain(...))` makes with no Python code in between.
"""

from __future__ import annotations

import gc
import sys
from itertools import chain, compress, starmap
from operator import attrgetter
from types import CodeType, FrameType
from typing import Any, Callable, Iterable, Iterator, NamedTuple

Call = Iterator[Any]  # makes its call when it is iterated over, and gives the result

_caller_of = attrgetter("f_back")
_position_of = attrgetter("f_code", "f_lineno", "f_lasti")


class Position(NamedTuple):
    code: CodeType
    line: int | None
    instruction: int


def later(function: Callable[..., Any], *args: Any) -> Call:
    return starmap(function, [args])


def later_if(condition: Iterable[Any], function: Callable[..., Any], *args: Any) -> Call:
    """The call is made if the first item that `condition` then gives is true."""
    return starmap(function, compress([args], condition))


def without_collections(calls: Iterable[Call]) -> list[Call]:
    """No other thread runs in the meantime, so the program never finds its collector turned off."""
    was_enabled: list[bool] = []
    return [
        later(was_enabled.extend, later(gc.isenabled)),
        later(gc.disable),
        *calls,
        later_if(was_enabled, gc.enable),
    ]


def in_one_go(calls: Iterable[Call]) -> None:
    list(chain(*calls))


class Snapshot:
    def __init__(self) -> None:
        self._threads: list[int] = []
        self._positions: list[tuple[CodeType, int | None, int]] = []
        self._has_caller: list[bool] = []

    def calls(self) -> list[Call]:
        """Return the calls that take the snapshot. They must be made `without_collections`."""
        if not getattr(sys, "_is_gil_enabled", lambda: True)():
            return []  # in a free-threaded Python, nothing holds the other threads still
        innermost: dict[int, FrameType] = {}
        frames: list[FrameType] = []
        return [
            map(innermost.update, later(sys._current_frames)),
            later(self._threads.extend, innermost),
            later(frames.extend, innermost.values()),
            # The list grows while it is read, so it gets the callers, then their callers, and so on.
            later(frames.extend, filter(None, map(_caller_of, frames))),
            later(self._positions.extend, map(_position_of, frames)),
            later(self._has_caller.extend, map(bool, map(_caller_of, frames))),
            later(frames.clear),
            later(innermost.clear),
        ]

    def stacks(self) -> dict[int, list[Position]]:
        """Return each thread's stack, with the innermost frame first."""
        stacks: dict[int, list[Position]] = {thread: [] for thread in self._threads}
        thread_of_frame = list(self._threads)  # grows in the order in which the list of frames did
        for thread, position, has_caller in zip(thread_of_frame, self._positions, self._has_caller):
            stacks[thread].append(Position(*position))
            if has_caller:
                thread_of_frame.append(thread)
        return stacks


def all_stacks() -> dict[int, list[Position]]:
    snapshot = Snapshot()
    in_one_go(without_collections(snapshot.calls()))
    return snapshot.stacks()
