"""Saves what there is however the process, or the recorded thread, comes to its end."""

from __future__ import annotations

import atexit
import ctypes
import functools
import os
import signal
import sys
import threading
from _thread import start_new_thread
from time import monotonic, sleep
from typing import Any, Callable

from ..functions import Stack, stack_of
from ..snapshot import all_stacks
from . import forks, signals
from .patches import StandIn

EXIT, SIGNAL, THREAD_END = "exit", "signal", "thread_end"
LONGEST_DYING = 20.0  # seconds for which saving may put off a fatal signal: the GPU may hang
LONGEST_SETTLING = 0.2  # seconds

_FATAL = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_save: Callable[[str], None] | None = None
_thread = threading.local()
_found_at_exit: dict[int, Stack] = {}
_real_exit = os._exit
_get_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_set_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
    ("PyOS_setsig", ctypes.pythonapi)
)


class _Fatal:
    wanted = False  # a profiler runs, whose trace a fatal signal would lose
    caught = False
    pythons_handler: int | None = None  # the C function behind every handler that is written in Python


class _AtThreadEnd:
    def __del__(self) -> None:
        if sys is not None and not sys.is_finalizing():
            _run(THREAD_END)


def on_end(save: Callable[[str], None] | None) -> Callable[[str], None] | None:
    """Have `save` called with the kind of end. Returns the function that it replaces."""
    global _save
    earlier, _save = _save, save
    atexit.unregister(_at_exit)
    if save is not None:
        atexit.register(_at_exit)
    return earlier


def catch_os_exit() -> None:
    """The children of multiprocessing end with `os._exit`, which runs no exit handlers."""
    if os._exit is _real_exit:
        os._exit = _exit_stand_in


def release_os_exit() -> None:
    if os._exit is _exit_stand_in:
        os._exit = _real_exit


def profiler_started(thread_too: bool) -> None:
    """With `thread_too`, the trace is also saved when the calling thread ends."""
    on_end(_save)  # exit handlers run newest first, and the frameworks' own must come after ours
    _Fatal.wanted = True
    _prepare_for_forks()
    if thread_too and not signals.on_main_thread() and not hasattr(_thread, "end"):
        _thread.end = _AtThreadEnd()


def profiler_stopped() -> None:
    _Fatal.wanted = False


@functools.lru_cache(maxsize=None)
def _prepare_for_forks() -> None:
    # Python forgets a signal that reaches a new child's handler, so a child must not start with ours.
    forks.around_each_fork(
        before=_release_fatal_signals, after_in_parent=update_fatal_signals, after_in_child=_in_child
    )


def _in_child() -> None:
    profiler_stopped()
    _release_fatal_signals()  # the signals are still caught if a thread other than the main one forked
    atexit.register(forks.skip_inherited_destructors)


def update_fatal_signals() -> None:
    """Catch the fatal signals that have no handler while a profiler runs. Only the main thread can."""
    if _Fatal.wanted and not _Fatal.caught and signals.on_main_thread():
        _Fatal.caught = True
        for number in _FATAL:
            # Python does not know of a handler that C code set later, so the system is asked too.
            if signal.getsignal(number) is signal.SIG_DFL and _get_handler(number) is None:
                signal.signal(number, _on_signal)
                _Fatal.pythons_handler = _get_handler(number)
    elif not _Fatal.wanted:
        _release_fatal_signals()


def awaits_main_thread() -> bool:
    """Another thread has stopped the profiler, and could not release the signals."""
    return _Fatal.caught and not _Fatal.wanted


def _release_fatal_signals() -> None:
    if _Fatal.caught and signals.on_main_thread():
        _Fatal.caught = False
        for number in _FATAL:
            if signal.getsignal(number) is _on_signal and _get_handler(number) == _Fatal.pythons_handler:
                signal.signal(number, signal.SIG_DFL)


def _at_exit() -> None:
    _found_at_exit.update(_lines_of_other_threads())
    _run()


@atexit.register  # as early as can be, so that it runs after all other exit handlers
def _wait_for_daemons() -> None:
    """Python ends a daemon thread wherever it is, and inside a call of torch's that aborts the process.

    Such threads ran on while we saved. So we wait for each to come back to the line at which we found it.
    """
    deadline = monotonic() + LONGEST_SETTLING
    while _found_at_exit and monotonic() < deadline:
        if all(_found_at_exit.get(thread, at) == at for thread, at in _lines_of_other_threads().items()):
            return
        sleep(0.001)


def _lines_of_other_threads() -> dict[int, Stack]:
    return {
        thread: stack_of(at)[-1:] for thread, at in all_stacks().items() if thread != threading.get_ident()
    }


def _run(end: str = EXIT) -> None:
    if _save is not None:
        _save(end)


def _exit(status: int) -> None:
    try:
        _run()
    finally:
        _real_exit(status)


_exit_stand_in = StandIn(os, "_exit", _exit)


def _on_signal(number: int, _: Any) -> None:
    # A handler of the program's that chains to this one has chosen to go on.
    if signal.getsignal(number) is not _on_signal:
        return
    try:
        start_new_thread(_die, (number, LONGEST_DYING))
        _run(SIGNAL)
    finally:
        _die(number, 0)


def _die(number: int, after: float) -> None:
    sleep(after)
    _set_handler(number, None)  # the default action; unlike `signal.signal`, this works on any thread
    os.kill(os.getpid(), number)
