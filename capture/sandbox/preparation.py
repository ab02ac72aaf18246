"""Fills the sandbox's tree before a run, and says how the program is to be started in it."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import stat
import tempfile
from pathlib import Path
from typing import Any, Mapping, Optional, Sequence

from . import caches, files
from .crowds import Crowds
from .lessons import Lessons
from .private_copy import PrivateCopy
from .settings import LANDLOCK, OVERLAYS, SHARED_MEMORY, Sandbox, is_within

Edited = Mapping[str, Optional[bytes]]  # the files that the run is to find changed, or gone
MOST_FOLDERS = 30  # of the project's, that are looked into for large data


def prepare(
    sandbox: Sandbox,
    command: Sequence[str],
    environment: Mapping[str, str],
    edited: Edited,
    lessons: Lessons,
    crowds: Crowds,
) -> dict[str, Any]:
    """Returns those parts of the keeper's request that depend on the kind of sandbox."""
    files.remove(sandbox.of_run)
    os.mkdir(sandbox.of_run)
    if sandbox.kind == OVERLAYS:
        return _for_overlays(sandbox, command, environment, edited, lessons.written)
    copy = PrivateCopy(sandbox, lessons, crowds if sandbox.kind == LANDLOCK else None)
    copy.make(nearby=[os.path.realpath(os.path.expanduser("~")), *_named_in(command)])
    caches.put_back(sandbox, copy.open_up)
    for path in edited:
        copy.open_down_to(os.path.dirname(path))
        copy.always_redirected.add(path)
    _write(sandbox, edited)
    redirected = copy.environment_for({"PWD": sandbox.project, **environment})
    redirected["TMPDIR"] = _temporary_folder(sandbox, copy)
    if sandbox.kind == LANDLOCK:
        redirected["HOME"] = copy.redirect(environment.get("HOME") or os.path.expanduser("~"))
    return {"command": list(map(copy.redirect, command)), "environment": redirected, "folder": copy.folder}


def _write(sandbox: Sandbox, edited: Edited) -> None:
    for path, content in edited.items():
        copy = sandbox.in_tree(path)
        if not is_within(os.path.realpath(os.path.dirname(copy)), sandbox.tree):
            raise OSError(f"{copy} leads out of the copy")
        files.remove(copy)  # it may be a link to the user's own
        if content is not None:
            Path(copy).write_bytes(content)
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(path, copy)
        elif sandbox.kind == OVERLAYS:
            os.mknod(copy, stat.S_IFCHR)  # to an overlay, this marks a deleted file


def _named_in(command: Sequence[str]) -> list[str]:
    return [os.path.realpath(path) for path in map(files.path_in, command[1:]) if path]


def _temporary_folder(sandbox: Sandbox, copy: PrivateCopy) -> str:
    """The run's temporary folder gets a short name, since a socket's path may have only 107 bytes."""
    real, name = os.path.realpath(tempfile.gettempdir()), os.path.join(sandbox.scratch, "t")
    copy.open_down_to(real)
    if os.name == "nt":
        return sandbox.in_tree(real)
    if not os.path.lexists(name):
        os.symlink(sandbox.in_tree(real), name)
    return name


def _for_overlays(
    sandbox: Sandbox,
    command: Sequence[str],
    environment: Mapping[str, str],
    edited: Edited,
    written: Sequence[str],
) -> dict[str, Any]:
    made: set[str] = set()

    def make_folder(real: str) -> None:
        files.make_folder_like(real, sandbox.in_tree(real))
        made.add(real)

    named = _named_in(command)
    usual = [os.path.realpath(each) for each in (os.path.expanduser("~"), tempfile.gettempdir(), "/var/tmp")]
    # An overlay cannot copy up a folder of another owner or group, so those that may be needed are made here.
    for folder in [sandbox.project, *usual, *named, *written, *_foreign_below([sandbox.project, *written])]:
        for each in files.folders_down_to(folder):
            if os.path.isdir(each) and not is_within(each, "/dev", "/proc", "/sys"):
                make_folder(each)
    caches.put_back(sandbox, make_folder)
    for folder in (folder for path in edited for folder in files.folders_down_to(path)[:-1]):
        make_folder(folder)
    _write(sandbox, edited)
    for folder in made:
        files.copy_times(folder, sandbox.in_tree(folder))
    return {
        "command": list(command),
        "environment": dict(environment),
        "folder": sandbox.project,
        "edited": [path for path in edited if edited[path] is not None],
        "data": _data_folders(
            sandbox, named, [sandbox.project, sandbox.scratch, SHARED_MEMORY, *usual, *written]
        ),
    }


def _data_folders(sandbox: Sandbox, named: Sequence[str], written: Sequence[str]) -> list[str]:
    """The large folders in the project or in the command, as far as the run is not known to write to them."""
    first_entries = itertools.islice(files.entries(sandbox.project), files.LARGE_FOLDER)
    in_project = [os.path.realpath(each) for each in first_entries if each.is_dir() and each.name[0] != "."]
    found = []
    for folder in sorted({*in_project[:MOST_FOLDERS], *named}):
        has_changes = any(files.entries(sandbox.in_tree(folder)))
        is_written = has_changes or any(is_within(each, folder) for each in written)
        if not is_written and files.count_below(folder, files.LARGE_FOLDER) == files.LARGE_FOLDER:
            found.append(folder)
    return found


def _foreign_below(folders: Sequence[str]) -> list[str]:
    """The nearer folders below these that are not the user's alone, such as those of a team."""
    found = []
    for folder in folders if os.geteuid() else ():
        for entry in itertools.islice(files.entries_below(folder), 2 * files.LARGE_FOLDER):
            with contextlib.suppress(OSError):
                if entry.is_dir(follow_symlinks=False) and os.access(entry.path, os.W_OK):
                    is_own = (entry.stat().st_uid, entry.stat().st_gid) == (os.geteuid(), os.getegid())
                    found += [] if is_own else [entry.path]
    return found
