"""Saves an open recording however the process, or the recorded thread, comes to its end."""

from __future__ import annotations

import atexit
import contextlib
import os
import signal
import sys
import threading
from typing import Any, Callable, Iterator

_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_save: Callable[[], None] | None = None
_thread = threading.local()
_real_exit = os._exit


class _AtThreadEnd:
    def __del__(self) -> None:
        if sys is not None and not sys.is_finalizing():
            _run()


def guard(save: Callable[[], None]) -> None:
    global _save
    _save = save
    # Handlers run newest first, and the frameworks' own must come after ours.
    atexit.unregister(_run)
    atexit.register(_run)
    os._exit = _exit  # type: ignore[assignment]  # how the children of multiprocessing end
    if threading.current_thread() is threading.main_thread():
        for number in _SIGNALS:
            if signal.getsignal(number) is signal.SIG_DFL:
                signal.signal(number, _on_signal)
    elif not hasattr(_thread, "end"):
        _thread.end = _AtThreadEnd()


def release() -> None:
    global _save
    _save = None
    if os._exit is _exit:
        os._exit = _real_exit
    if threading.current_thread() is threading.main_thread():
        for number in _SIGNALS:
            if signal.getsignal(number) is _on_signal:
                signal.signal(number, signal.SIG_DFL)


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """Saving can take a while. A Ctrl-C meanwhile reaches the program afterwards, and loses nothing."""
    release()
    held: list[int] = []
    earlier = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, *_SIGNALS):
            if signal.getsignal(number) not in (
                None,
                signal.SIG_IGN,
            ):  # None: set from C, and not ours to restore
                earlier[number] = signal.signal(number, lambda caught, _: held.append(caught))
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        for caught in dict.fromkeys(held):
            signal.raise_signal(caught)


def _run() -> None:
    if _save is not None:
        _save()


def _exit(status: int) -> None:
    try:
        _run()
    finally:
        _real_exit(status)


def _on_signal(number: int, _: Any) -> None:
    try:
        _run()
    finally:
        # A handler of the program's that chains to this one has chosen to go on.
        if signal.getsignal(number) in (_on_signal, signal.SIG_DFL):
            signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)
