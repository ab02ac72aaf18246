"""Keeps the program's signal handlers from running inside our code.

Python runs a handler on the main thread, between any two instructions. An exception that it raised inside
our code would pass for a fault of ours, and leave a profiler half started. So a signal that comes while
we work is held, and handed to its handler when we are done.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` without its enums, which cost too much here
import contextlib
import ctypes
import os
import sys
import threading
from _thread import get_ident
from types import FrameType
from typing import Any, Callable, Iterator, TypeVar

from ..owners import OUR_FOLDER
from . import forks

Result = TypeVar("Result")

_NUMBERS = sorted(_signal.valid_signals())
_SIGACTION_BYTES = 256  # more than any system's `struct sigaction` has
_sigaction = (
    ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(
        ("sigaction", ctypes.PyDLL(None))
    )
    if os.name == "posix"
    else None
)


class _State:
    main_thread = threading.main_thread().ident
    holding = False


_handlers: dict[int, Any] = {}  # the program's handlers, for which `_hold` now stands in
_held: list[int] = []


def on_main_thread() -> bool:
    return get_ident() == _State.main_thread


@contextlib.contextmanager
def kept_from_new_threads() -> Iterator[None]:
    """A thread inherits the blocked signals of the one that starts it.

    A program may block a signal on its own threads, to fetch it with `sigwait`. It would then go to a thread
    of ours, or of the profiler's, and end the process.
    """
    if not hasattr(_signal, "pthread_sigmask"):  # on Windows
        yield
        return
    blocked = _signal.pthread_sigmask(_signal.SIG_BLOCK, [])
    try:
        faults = {_signal.SIGSEGV, _signal.SIGBUS, _signal.SIGFPE, _signal.SIGILL}  # a thread causes these
        _signal.pthread_sigmask(_signal.SIG_BLOCK, set(_NUMBERS) - faults)
        yield
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, blocked)


def send_to_this_process(number: int) -> None:
    if os.name == "nt":  # where `os.kill` would end it without calling a handler
        _signal.raise_signal(number)
    else:
        os.kill(os.getpid(), number)


def while_held(action: Callable[[], Result], finish: Callable[[], None]) -> Result:
    """Run `action`. `finish` runs when the handlers are back, before the held signals reach them."""
    if _State.holding or not on_main_thread():
        return action()
    try:
        _State.holding = True
        for number, handler in zip(_NUMBERS, map(_signal.getsignal, _NUMBERS)):
            if callable(handler) and handler is not _hold:
                _handlers[number] = handler
                _replace_handler(number, _hold)
        return action()
    finally:
        try:
            _give_handlers_back()
            finish()
        finally:
            _State.holding = False
            if _held:
                _deliver_held()


def _hold(number: int, frame: FrameType | None) -> None:
    if _State.holding:
        _held.append(number)
    else:  # another signal's handler raised while we gave the handlers back
        _handlers[number](number, frame)


def _give_handlers_back() -> None:
    for number, handler in list(_handlers.items()):
        if _signal.getsignal(number) is _hold:
            _replace_handler(number, handler)
        del _handlers[number]


def _replace_handler(number: int, handler: Any) -> None:
    """Change only Python's table. The system keeps the signal's flags, and any handler that C code set."""
    if _sigaction is None:
        _signal.signal(number, handler)
        return
    systems = ctypes.create_string_buffer(_SIGACTION_BYTES)
    _sigaction(number, None, systems)
    try:
        _signal.signal(number, handler)
    finally:
        _sigaction(number, systems, None)


def _deliver_held() -> None:
    """Each handler runs, even if the one before it has raised."""
    numbers = list(dict.fromkeys(_held))
    _held.clear()
    with contextlib.ExitStack() as deliveries:
        for number in reversed(numbers):
            deliveries.callback(_deliver, number)


def _deliver(number: int) -> None:
    handler = _signal.getsignal(number)
    if callable(handler):  # raising the signal again would also wake an event loop a second time
        handler(number, _programs_frame())
    else:
        _signal.raise_signal(number)


def _programs_frame() -> FrameType | None:
    """Return the frame of the program's that called into our code."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith((OUR_FOLDER, contextlib.__file__)):
        frame = frame.f_back
    return frame


def _after_fork() -> None:
    """The thread that forked is the child's main thread, and the parent's signals are not the child's."""
    _State.main_thread, _State.holding = get_ident(), False
    _held.clear()
    _give_handlers_back()


forks.around_each_fork(after_in_child=_after_fork)
