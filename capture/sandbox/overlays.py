"""The sandbox of a machine that allows user namespaces. It steps in where an overlay would fail a change."""

from __future__ import annotations

import errno
import os
import stat
from pathlib import Path
from typing import Sequence

from . import files, linux, namespaces, network, news
from .calls import ALTER, ASK, CHANGES, CREATE, REMOVE, RENAME, WRITE
from .changes import Change, Guard, StopRun, check_room_to_copy, refuse
from .mounts import Mounts
from .settings import Sandbox, is_kernels, is_within


class Overlays(Guard):
    reported = (*CHANGES, ASK)

    def __init__(
        self, sandbox: Sandbox, shared: str, data_folders: Sequence[str], edited: Sequence[str]
    ) -> None:
        """Returns inside the sandbox. `shared` is the one folder that the run writes to for real."""
        self._shared = shared
        self._copied_up: set[str] = set()
        self._unknown_id = int(Path("/proc/sys/kernel/overflowuid").read_text())
        sockets = network.open_sockets(sandbox.network)  # a new namespace lists none
        namespaces.enter(sandbox.network)
        self._mounts = Mounts(sandbox, shared)
        self._mounts.enter(data_folders, sockets, edited)

    def do_without_watcher(self, error: OSError) -> None:
        for folder in self._mounts.bound_data:
            linux.unmount(folder)

    def is_free(self, action: str, path: str) -> bool:
        return action in (CREATE, REMOVE)

    def prepare(self, change: Change) -> None:
        path = change.path
        if is_kernels(path) or is_within(path, self._shared):
            return
        self._uncover_data(change)
        if change.action == ASK:
            return
        if is_within(path, *self._mounts.unwritable):
            raise refuse(change, path)
        if path in self._mounts.bound_files:
            self._copy_bound_file(change)
        elif (
            path in self._mounts.overlaid
            and change.action in (REMOVE, RENAME)
            and not any(files.entries(path))
        ):
            self._unmount_empty_folder(path)
        elif is_within(path, *self._mounts.overlaid):
            self._copy_up(change)

    def _uncover_data(self, change: Change) -> None:
        for folder in [each for each in self._mounts.bound_data if is_within(change.path, each)]:
            if change.is_optional:
                return
            try:
                linux.unmount(folder)
            except OSError:  # the program has something open in it
                raise StopRun(news.START_AGAIN, folder) from None
            self._mounts.bound_data.remove(folder)

    def _copy_bound_file(self, change: Change) -> None:
        needs_content = change.keeps_content and change.action != REMOVE
        if needs_content:
            check_room_to_copy(change.path, "/")
        draft = files.draft_beside(change.path)
        files.copy_over(change.path, draft, needs_content)
        linux.unmount(change.path, linux.DETACH)
        os.replace(draft, change.path)
        self._mounts.bound_files.remove(change.path)

    def _unmount_empty_folder(self, path: str) -> None:
        linux.unmount(path, linux.DETACH)
        self._mounts.overlaid.remove(path)
        for name in os.listdir(path):  # the overlay's notes of what was deleted
            files.remove(f"{path}/{name}")

    def _copy_up(self, change: Change) -> None:
        """An overlay copies a file and its folders before it changes them, with their owners.

        In an ordinary user's namespace it fails to, if the owner or the group is another than theirs.
        """
        path, is_there = change.path, os.path.lexists(change.path)
        changes_folder = change.action in (ALTER, WRITE) and os.path.isdir(path)
        folder = path if changes_folder or path in self._mounts.overlaid else os.path.dirname(path)
        if folder not in self._copied_up:
            if not os.access(folder, os.W_OK) and not (is_there and os.access(path, os.W_OK)):
                return  # it fails as it would outside
            if not _can_copy_up(folder):
                raise refuse(change, path) if change.is_optional else StopRun(news.START_AGAIN, folder)
            self._copied_up.add(folder)
        if not is_there or change.action == REMOVE or not stat.S_ISREG((found := os.lstat(path)).st_mode):
            return
        if change.keeps_content and found.st_size > files.RESERVE and change.action != RENAME:
            check_room_to_copy(path, "/")
        is_foreign = self._unknown_id in (found.st_uid, found.st_gid)
        if is_foreign and (change.action == RENAME or os.access(path, os.W_OK)) and not _can_copy_up(path):
            files.copy_over(path, path, change.keeps_content)


def _can_copy_up(path: str) -> bool:
    try:
        os.chown(path, -1, -1)  # it changes nothing, but the overlay does not know that
    except OSError as error:
        return error.errno != errno.EOVERFLOW
    return True
