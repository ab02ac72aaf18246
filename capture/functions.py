"""The program's Python functions, and stacks of them."""

from __future__ import annotations

import sys
from types import CodeType, FrameType
from typing import Sequence, Tuple

from .owners import OURS, USER, as_traced, from_package, owner_of
from .snapshot import Position

MOST_REMEMBERED = 50_000  # a program may make new code for ever

_IMPORTS = "<frozen importlib"


class Function:
    __slots__ = ("code", "name", "owner", "path")

    def __init__(self, code: CodeType) -> None:
        self.code = code
        self.name = code.co_name
        self.path = from_package(code.co_filename)
        self.owner = owner_of(code.co_filename)

    def label(self, line: int | None = None) -> str:
        """The function's name in a trace, which gives its first line unless `line` is given."""
        return f"{as_traced(self.code.co_filename)}({line or self.code.co_firstlineno}): {self.name}"

    def is_in(self, packages: tuple[str, ...]) -> bool:
        return self.owner != USER and any(self.path.startswith(f"/{package}/") for package in packages)


Stack = Tuple[Tuple[Function, int], ...]  # each function with its running line, outermost first

_known: dict[int, Function] = {}  # by id, as equal code may come from two files


def function_of(code: CodeType) -> Function:
    function = _known.get(id(code))
    if function is None:
        if len(_known) > MOST_REMEMBERED:
            _known.clear()
        function = _known[id(code)] = Function(code)
    return function


def stack_of(positions: Sequence[Position]) -> Stack:
    """Our own frames are left out. The positions have the innermost frame first."""
    found = [(function_of(code), line or 0) for code, line, _ in reversed(positions)]
    return tuple(frame for frame in found if frame[0].owner != OURS)


def frames_from(frame: FrameType | None) -> list[FrameType]:
    """A frame of the calling thread, and its callers. Another thread's frames may go while they are read."""
    found = []
    while frame is not None:
        found.append(frame)
        frame = frame.f_back
    return found


def callers() -> Stack:
    return stack_of([Position(f.f_code, f.f_lineno, f.f_lasti) for f in frames_from(sys._getframe(1))])


def is_importing(stack: Stack) -> bool:
    return any(function.path.startswith(_IMPORTS) for function, _ in stack)


def without_imported_libraries(stack: Stack) -> Stack:
    """The frames of an import are many and all different, and say no more than its line does."""
    first = None
    for depth, (function, _) in enumerate(stack):
        if function.owner == USER:
            first = None
        elif first is None and function.path.startswith(_IMPORTS):
            first = depth
    return stack if first is None else stack[: first + 1]
