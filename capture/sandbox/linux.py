"""Calls of Linux that Python lacks. Each raises OSError if it fails."""

from __future__ import annotations

import ctypes
import os
import signal
from typing import Any

_libc = ctypes.CDLL(None, use_errno=True)

READ_ONLY, REMOUNT, BIND, MOVE, RECURSIVE, PRIVATE = 0x1, 0x20, 0x1000, 0x2000, 0x4000, 0x40000
RESTRICTIONS = 0xE  # nosuid, nodev and noexec; `statvfs` gives them the same bits as `mount`
DETACH = 2
CURRENT_FOLDER = -100  # AT_FDCWD
_PARENT_DEATH_SIGNAL, _CHILD_SUBREAPER, _NO_NEW_PRIVILEGES = 1, 36, 38


def _call(function: Any, *arguments: Any) -> int:
    converted = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    converted = [os.fsencode(each) if isinstance(each, str) else each for each in converted]
    result = int(function(*converted))
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


def system_call(number: int, *arguments: Any) -> int:
    return _call(_libc.syscall, number, *arguments)


def unshare(flags: int) -> None:
    _call(_libc.unshare, flags)


def mount(source: str | None, target: str, flags: int, kind: str | None = None, options: str = "") -> None:
    _call(_libc.mount, source, target, kind, flags, options or None)


def unmount(target: str, flags: int = 0) -> None:
    _call(_libc.umount2, target, flags)


def watch_folder(path: str, events: int) -> int:
    """Returns a descriptor from which inotify's events are read, with no waiting."""
    descriptor = _call(_libc.inotify_init1, os.O_NONBLOCK | os.O_CLOEXEC)
    try:
        _call(_libc.inotify_add_watch, descriptor, path, events)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def die_with_parent() -> None:
    _call(_libc.prctl, _PARENT_DEATH_SIGNAL, int(signal.SIGKILL), 0, 0, 0)


def adopt_orphans() -> None:
    """A daemon that the program starts then stays among our descendants."""
    _call(_libc.prctl, _CHILD_SUBREAPER, 1, 0, 0, 0)


def gain_no_privileges() -> None:
    """Landlock and seccomp ask this of an ordinary user. It also keeps `sudo` from working."""
    _call(_libc.prctl, _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
