"""Lets a forked child go on, and end, as it would have without us."""

import ctypes
import os
from typing import Callable


def around_each_fork(**hooks: Callable[[], None]) -> None:
    """Takes the hooks of `os.register_at_fork`, which Windows lacks."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


def skip_inherited_destructors() -> None:
    """A profiler's library starts threads, and its destructors wait for them. A child has none of them.

    So once Python has shut down, the child flushes C's files and leaves, with its exit code.

    Call this only as the child ends. It takes the lock of C's exit handlers, which a thread of the parent
    may have held at the fork. A child that ends with `os._exit` or `exec` never needs that lock.
    """
    c = ctypes.PyDLL(None)
    if hasattr(c, "on_exit"):  # in glibc; it passes the exit code to its handler
        c.on_exit(c["_exit"], None)
        c["__cxa_atexit"](c.fflush, None, None)
