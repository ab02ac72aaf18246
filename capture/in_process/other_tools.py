"""Notices the program's own Python profiler and debugger, which we must leave alone."""

from __future__ import annotations

import sys
import threading

from ..frameworks.frames import is_our_hook
from ..functions import Stack

_cprofile_was_used = False


def note_cprofile() -> None:
    """cProfile may run on a thread where we cannot see it, and torch's tracer would replace it there."""
    global _cprofile_was_used
    _cprofile_was_used = True


def has_python_profiler() -> bool:
    hooks = (sys.getprofile(), getattr(threading, "_profile_hook", None))
    return _cprofile_was_used or any(hook is not None and not is_our_hook(hook) for hook in hooks)


def is_in_debugger(stack: Stack) -> bool:
    return any(
        (function.name == "interaction" and function.path == "/pdb.py")
        or (function.name == "do_wait_suspend" and function.path.endswith("/pydevd.py"))
        for function, _ in stack
    )


def is_inside_tracer() -> bool:
    """Whether a tracer's callback is running on this thread, as it may be under a signal handler.

    Python traces nothing within such a callback, so a trace function of ours hears of no call.
    """
    heard: list[str] = []
    earlier = sys.gettrace()
    sys.settrace(lambda _frame, event, _argument: heard.append(event))
    (lambda: None)()
    sys.settrace(earlier)
    return not heard
