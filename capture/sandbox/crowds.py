"""Keeps the copy of a crowded folder from one run to the next, as a million links take seconds to make.

The kernel reports each entry of the copy that a run changes, and only those are made anew. It needs Linux.
"""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import json
import os
import struct
from pathlib import Path
from typing import Callable, NamedTuple

from . import files
from .settings import Sandbox

CROWD = 5000  # entries directly in one folder
_ANY_CHANGE = 0x3C4  # inotify's bits for an entry that is altered, moved, made or deleted
_TOO_MANY_EVENTS = 0x4000
_EVENT = struct.Struct("iIII")  # a watch, the bits, a cookie, and the length of the name that follows


def is_crowded(folder: str, beyond: int = 0) -> bool:
    return any(itertools.islice(files.entries(folder), max(CROWD, beyond), None))


class _Lent(NamedTuple):
    copy: str
    inode: int
    shelf: Path  # where it lies between runs
    events: int  # a descriptor
    real_changed_ns: int
    scripts: list[str]


class Crowds:
    """The crowded folders of one run."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._shelves = Path(sandbox.scratch, "crowds")
        self._lent: list[_Lent] = []

    def fill(self, real: str, copy: str, place: Callable[[str], None]) -> None:
        """`copy` is an empty folder. `place` is called with each name that it still lacks."""
        from . import linux

        shelf = self._shelves / hashlib.sha256(os.fsencode(real)).hexdigest()
        changed_ns, mode = os.stat(real).st_mtime_ns, os.stat(copy).st_mode
        if (shelf / "links").exists():
            notes = json.loads((shelf / "notes").read_bytes())
            os.rename(shelf / "links", copy)
            os.chmod(copy, mode)
            names = set(notes["missing"])
            if notes["real_changed_ns"] != changed_ns:
                names |= _outdated(real, copy)
            for name in names:
                files.remove(os.path.join(copy, name))
            wanted = [name for name in names if os.path.lexists(os.path.join(real, name))]
        else:
            wanted = os.listdir(real)
        for name in wanted:
            place(name)
        scripts = [name for name in wanted if name.endswith(".py")]  # these are copies, and so can go stale
        with contextlib.suppress(OSError):  # the user's watches are used up, so the copy serves this run only
            events = linux.watch_folder(copy, _ANY_CHANGE)
            self._lent.append(_Lent(copy, os.stat(copy).st_ino, shelf, events, changed_ns, scripts))

    def take_back(self) -> None:
        """After the run. What it has changed stays in the tree, where its caches are looked for."""
        while self._lent:
            lent = self._lent.pop()  # an inner folder before its outer one
            changed = _changed_names(lent.events)
            with contextlib.suppress(OSError):
                if changed is not None and os.lstat(lent.copy).st_ino == lent.inode:
                    _shelve(lent, changed | set(lent.scripts))


def _outdated(real: str, copy: str) -> set[str]:
    """Another job has changed the real folder. A link of the user's own may now lead elsewhere."""
    entries = list(files.entries(real))
    links = {entry.name for entry in entries if entry.is_symlink()}
    return links | ({entry.name for entry in entries} ^ set(os.listdir(copy)))


def _changed_names(events: int) -> set[str] | None:
    """None if the kernel has lost count."""
    names = set()
    with open(events, "rb") as queue:
        reported, at = queue.read() or b"", 0
    while at < len(reported):
        _, bits, _, length = _EVENT.unpack_from(reported, at)
        if bits & _TOO_MANY_EVENTS:
            return None
        at += _EVENT.size + length
        names.add(os.fsdecode(reported[at - length : at].rstrip(b"\0")))
    return names - {""}


def _shelve(lent: _Lent, missing: set[str]) -> None:
    lent.shelf.mkdir(parents=True, exist_ok=True)
    notes = {"real_changed_ns": lent.real_changed_ns, "missing": list(missing)}
    (lent.shelf / "notes").write_text(json.dumps(notes))
    os.rename(lent.copy, lent.shelf / "links")
    os.mkdir(lent.copy)
    for name in missing:
        with contextlib.suppress(FileNotFoundError):
            os.rename(lent.shelf / "links" / name, os.path.join(lent.copy, name))
