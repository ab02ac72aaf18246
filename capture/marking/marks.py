"""Named ranges and step marks."""

from __future__ import annotations

import functools
from collections import deque
from threading import get_ident
from typing import Any, Callable, TypeVar, cast

from ..frameworks.interface import End
from ..frameworks.torch.ranges import compiling
from .ranges import STEP, begin, listening

Function = TypeVar("Function", bound=Callable[..., Any])

on_step: Callable[[], None] | None = None  # set while whyidle itself decides which steps to record
counts: deque[int] = deque(maxlen=1000)  # the samples of the latest steps
_open_steps: dict[int, End] = {}


class annotate:
    """A named range, as a context manager or a decorator. `input=True` says that it waits for data."""

    __slots__ = ("_name", "_open")

    def __init__(self, name: str, *, input: bool = False) -> None:
        if not isinstance(name, str):
            raise TypeError('annotate needs a name, as in @annotate("load")')
        self._name = "whyidle.input: " + name if input else name
        self._open: dict[int, list[End]] | None = None  # by thread: one object may be entered many times

    def __enter__(self) -> None:
        if listening():
            if self._open is None:
                self._open = {}
            self._open.setdefault(get_ident(), []).append(begin(self._name))

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if self._open is not None:
            ends = self._open.get(get_ident())
            if ends:
                ends.pop()()

    def __call__(self, function: Function) -> Function:
        name = self._name

        @functools.wraps(function)
        def annotated(*args: Any, **kwargs: Any) -> Any:
            if not listening():
                return function(*args, **kwargs)
            end = begin(name)
            try:
                return function(*args, **kwargs)
            finally:
                end()

        return cast(Function, annotated)


def step(samples: int | None = None) -> None:
    """Mark the boundary between two steps. Call it once in each turn of the loop, always at one place.

    `samples` is how many the step works on, such as its batch size.
    """
    if on_step is not None:
        if not compiling():
            counts.extend([samples] if isinstance(samples, int) else [])
            on_step()
        return
    if _open_steps and get_ident() in _open_steps:
        _open_steps.pop(get_ident())()
    if listening():  # to a profiler that the user started
        _open_steps[get_ident()] = begin(STEP, nested=False)
