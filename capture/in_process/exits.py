"""Saves what there is however the process, or the recorded thread, comes to its end."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import os
import signal
import sys
import threading
from typing import Any, Callable, Iterator

EXIT, SIGNAL, THREAD_END = "exit", "signal", "thread_end"

_FATAL = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_save: Callable[[str], None] | None = None
_thread = threading.local()
_real_exit = os._exit
_get_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
# The C function behind every handler that is written in Python.
_pythons_handler = _get_handler(signal.SIGINT) if callable(signal.getsignal(signal.SIGINT)) else None


class _AtThreadEnd:
    def __del__(self) -> None:
        if sys is not None and not sys.is_finalizing():
            _run(THREAD_END)


def on_end(save: Callable[[str], None] | None) -> Callable[[str], None] | None:
    """Have `save` called with the kind of end. Returns the one that it replaces."""
    global _save
    earlier, _save = _save, save
    atexit.unregister(_run)
    if save is not None:
        atexit.register(_run)
    return earlier


def catch_os_exit() -> None:
    """That is how the children of multiprocessing end."""
    if os._exit is _real_exit:
        os._exit = _exit  # type: ignore[assignment]


def release_os_exit() -> None:
    if os._exit is _exit:
        os._exit = _real_exit


def catch_sudden_ends(thread_too: bool) -> None:
    """While a profiler runs. `undisturbed` undoes it."""
    global _pythons_handler
    on_end(_save)  # exit handlers run newest first, and the frameworks' own must come after ours
    if _on_main_thread():
        for number in _FATAL:
            if _is_default(number):
                signal.signal(number, _on_signal)
                _pythons_handler = _get_handler(number)
    elif thread_too and not hasattr(_thread, "end"):
        _thread.end = _AtThreadEnd()


def release_signals() -> None:
    for number in _FATAL if _on_main_thread() else ():
        if signal.getsignal(number) is _on_signal and _is_pythons(number):
            signal.signal(number, signal.SIG_DFL)


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """Saving can take a while. A Ctrl-C meanwhile reaches the program afterwards, and loses nothing."""
    release_signals()
    held: list[int] = []
    earlier = {}
    for number in (signal.SIGINT, *_FATAL) if _on_main_thread() else ():
        if _is_default(number) or _is_pythons(number):
            earlier[number] = signal.signal(number, lambda caught, _: held.append(caught))
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        for caught in dict.fromkeys(held):
            signal.raise_signal(caught)


def _on_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def _is_default(number: int) -> bool:
    """Python does not know of a handler that C code set later, so the system is asked too."""
    return signal.getsignal(number) is signal.SIG_DFL and _get_handler(number) is None


def _is_pythons(number: int) -> bool:
    return callable(signal.getsignal(number)) and _get_handler(number) == _pythons_handler


def _run(end: str = EXIT) -> None:
    if _save is not None:
        _save(end)


def _exit(status: int) -> None:
    try:
        _run()
    finally:
        _real_exit(status)


def _on_signal(number: int, _: Any) -> None:
    # A handler of the program's that chains to this one has chosen to go on.
    if signal.getsignal(number) is not _on_signal:
        return
    try:
        _run(SIGNAL)
    finally:
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)
