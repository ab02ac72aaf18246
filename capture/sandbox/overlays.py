"""Builds the files that a run sees: the user's own at their own paths, under overlays that take each change.

The run's root is the sandbox's tree, and whatever is put into that is an overlay or is read-only. So a place
that this code does not know of is missing, and never unguarded.
"""

from __future__ import annotations

import contextlib
import errno
import os
import re
import socket
import stat
from pathlib import Path
from typing import Sequence

from . import files, linux, namespaces, network, news
from .calls import ALTER, ALTER_LINK, ASK, CREATE, LINK, OPEN, REMOVE, RENAME, WRITE
from .changes import Change, Guard, StopRun, check_room_to_copy, refuse
from .settings import SHARED_MEMORY, Sandbox, is_kernels, is_within


class Overlays(Guard):
    reported = (OPEN, WRITE, CREATE, REMOVE, RENAME, LINK, ALTER, ALTER_LINK, ASK)

    def __init__(self, sandbox: Sandbox, shared: str, data_folders: Sequence[str]) -> None:
        """Returns inside the sandbox. `shared` is the one folder that the run writes to for real."""
        self._sandbox, self._shared = sandbox, shared
        self._sockets = network.open_sockets(sandbox.network)  # a new namespace lists none
        namespaces.enter(sandbox.network)
        self._root = os.path.join(sandbox.of_run, "root")
        self._mounts = _mount_points()
        # No overlay can be put on these, so their entries are placed one by one.
        self._above_mounts = {each for path in self._mounts for each in files.folders_down_to(path)[:-1]}
        self._overlaid: set[str] = set()
        self._bound_files: set[str] = set()  # read-only, until the program changes one
        self._bound_data: set[str] = set()  # the same for large folders, which are quicker to read so
        self._unwritable: list[str] = []  # their file systems take no overlay
        self._copied_up: set[str] = set()
        self._unknown_id = int(Path("/proc/sys/kernel/overflowuid").read_text())
        self._build(data_folders)

    # Before the program starts.

    def _build(self, data_folders: Sequence[str]) -> None:
        sandbox, root = self._sandbox, self._root
        os.mkdir(root)
        linux.mount(sandbox.tree, root, linux.BIND)
        self._place("/")
        self._overlay_shared_memory()
        if is_within(sandbox.project, *self._unwritable):
            raise OSError(errno.EINVAL, f"{sandbox.project} is on a file system that takes no overlay")
        for folder in data_folders:
            if is_within(folder, *self._overlaid) and not is_within(folder, *self._bound_data):
                self._bind_read_only(folder)
                self._bound_data.add(folder)
        for path in self._sockets:
            with contextlib.suppress(OSError):  # through an overlay, a socket leads nowhere
                self._bind_socket(os.path.realpath(path))
        if not sandbox.network:
            self._name_this_machine()
        linux.mount(self._shared, root + self._shared, linux.BIND)
        linux.mount("tmpfs", root + sandbox.of_run, 0, "tmpfs", "size=4k")  # hides the layers
        linux.mount("proc", f"{root}/proc", linux.RESTRICTIONS, "proc")
        os.chdir(root)
        linux.mount(".", "/", linux.MOVE)
        os.chroot(".")

    def _place(self, path: str) -> None:
        mode, upper = os.lstat(path).st_mode, self._sandbox.in_tree(path)
        if stat.S_ISLNK(mode):
            os.symlink(os.readlink(path), upper)
        elif stat.S_ISREG(mode) and not os.path.lexists(upper):
            Path(upper).touch()
            self._bind_read_only(path)
            self._bound_files.add(path)
        elif stat.S_ISDIR(mode):
            files.make_folder_like(path, upper)
            if is_kernels(path):
                linux.mount(path, self._root + path, linux.BIND | linux.RECURSIVE)
            elif path in self._above_mounts or self._mounts.get(path) == "autofs":
                for entry in self._entries_of(path):
                    with contextlib.suppress(OSError):  # it is gone, or the user may not see it
                        self._place(entry)
            elif os.statvfs(path).f_flag & os.ST_RDONLY:
                self._bind_read_only(path)
            elif os.access(path, os.X_OK):
                files.copy_times(path, upper)
                self._overlay_or_bind(path, upper, self._sandbox.of_run)

    def _entries_of(self, folder: str) -> set[str]:
        """A user may pass through a folder without being allowed to list it, as through some `/home`s."""
        known = [*self._mounts, self._sandbox.project, self._sandbox.scratch, os.path.expanduser("~")]
        below = (files.folders_down_to(path) for path in known if is_within(os.path.dirname(path), folder))
        depth = len(files.folders_down_to(folder))
        on_the_way = {folders[depth] for folders in below if folders[depth:]}
        if self._mounts.get(folder) == "autofs":  # a look at each entry would mount every user's home
            return on_the_way
        return on_the_way | {entry.path for entry in files.entries(folder)}

    def _overlay_or_bind(self, path: str, upper: str, space: str) -> None:
        work = os.path.join(space, f"work-{len(self._overlaid) + len(self._unwritable)}")
        os.mkdir(work)
        # A path could hold a comma or a colon, which an option cannot.
        layers = [os.open(each, os.O_PATH) for each in (path, upper, work)]
        options = "lowerdir=/proc/self/fd/{},upperdir=/proc/self/fd/{},workdir=/proc/self/fd/{},userxattr"
        try:
            linux.mount("overlay", self._root + path, 0, "overlay", options.format(*layers))
            self._overlaid.add(path)
        except OSError:
            self._unwritable.append(path)
            self._bind_read_only(path)
        finally:
            for descriptor in layers:
                os.close(descriptor)

    def _bind_read_only(self, path: str) -> None:
        restrictions = os.statvfs(path).f_flag & linux.RESTRICTIONS  # we may not lift those
        linux.mount(path, self._root + path, linux.BIND)
        try:
            linux.mount(None, self._root + path, linux.BIND | linux.REMOUNT | linux.READ_ONLY | restrictions)
        except OSError as error:
            raise RuntimeError(f"{path} cannot be made read-only: {error.strerror}") from error

    def _overlay_shared_memory(self) -> None:
        """A loader's batches pass through it, so its changes stay in memory, and have the same limit."""
        if os.path.isdir(SHARED_MEMORY) and not os.path.islink(SHARED_MEMORY):
            space, real = os.path.join(self._sandbox.of_run, "memory"), os.statvfs(SHARED_MEMORY)
            os.mkdir(space)
            linux.mount("tmpfs", space, 0, "tmpfs", f"size={real.f_bavail * real.f_frsize + 1}")
            files.make_folder_like(SHARED_MEMORY, f"{space}/upper")
            self._overlay_or_bind(SHARED_MEMORY, f"{space}/upper", space)

    def _bind_socket(self, path: str) -> None:
        if stat.S_ISSOCK(os.stat(path).st_mode) and not is_kernels(path):
            if os.path.dirname(path) in self._above_mounts:
                Path(self._root + path).touch()
            self._bind_read_only(path)

    def _name_this_machine(self) -> None:
        """torchrun's ranks meet at the machine's name, and no name server can be asked for it."""
        hosts, own = os.path.realpath("/etc/hosts"), Path(self._sandbox.of_run, "hosts")
        with contextlib.suppress(OSError):
            own.write_bytes(
                f"127.0.0.1 localhost {socket.gethostname()}\n".encode() + Path(hosts).read_bytes()
            )
            linux.mount(str(own), self._root + hosts, linux.BIND)

    # While it runs.

    def do_without_watcher(self, error: OSError) -> None:
        for folder in self._bound_data:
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
        if is_within(path, *self._unwritable):
            raise refuse(change, path)
        if path in self._bound_files:
            self._copy_bound_file(change)
        elif path in self._overlaid and change.action in (REMOVE, RENAME) and not any(files.entries(path)):
            self._unmount_empty_folder(path)
        elif is_within(path, *self._overlaid):
            self._copy_up(change)

    def _uncover_data(self, change: Change) -> None:
        for folder in [each for each in self._bound_data if is_within(change.path, each)]:
            if change.is_optional:
                return
            try:
                linux.unmount(folder)
            except OSError:  # the program has something open in it
                raise StopRun(news.START_AGAIN, folder) from None
            self._bound_data.remove(folder)

    def _copy_bound_file(self, change: Change) -> None:
        needs_content = change.keeps_content and change.action != REMOVE
        if needs_content:
            check_room_to_copy(change.path, change.path, "/")
        draft = files.draft_beside(change.path)
        files.copy_over(change.path, draft, needs_content)
        linux.unmount(change.path, linux.DETACH)
        os.replace(draft, change.path)
        self._bound_files.remove(change.path)

    def _unmount_empty_folder(self, path: str) -> None:
        linux.unmount(path, linux.DETACH)
        self._overlaid.remove(path)
        for name in os.listdir(path):  # the overlay's notes of what was deleted
            files.remove(f"{path}/{name}")

    def _copy_up(self, change: Change) -> None:
        """An overlay copies a file and its folders before it changes them, with their owners.

        In an ordinary user's namespace it fails to, if the owner or the group is another than theirs.
        """
        path, is_there = change.path, os.path.lexists(change.path)
        changes_folder = change.action in (ALTER, WRITE) and os.path.isdir(path)
        folder = path if changes_folder or path in self._overlaid else os.path.dirname(path)
        if folder not in self._copied_up:
            if not os.access(folder, os.W_OK) and not (is_there and os.access(path, os.W_OK)):
                return  # it fails as it would outside
            if not _can_copy_up(folder):
                raise refuse(change, path) if change.is_optional else StopRun(news.START_AGAIN, folder)
            self._copied_up.add(folder)
        if not is_there or change.action == REMOVE or not stat.S_ISREG((found := os.lstat(path)).st_mode):
            return
        if change.keeps_content and found.st_size > files.RESERVE and change.action != RENAME:
            check_room_to_copy(path, path, "/")
        is_foreign = self._unknown_id in (found.st_uid, found.st_gid)
        if is_foreign and (change.action == RENAME or os.access(path, os.W_OK)) and not _can_copy_up(path):
            files.copy_over(path, path, change.keeps_content)


def _can_copy_up(path: str) -> bool:
    try:
        os.chown(path, -1, -1)  # it changes nothing, but the overlay does not know that
    except OSError as error:
        return error.errno != errno.EOVERFLOW
    return True


def _mount_points() -> dict[str, str]:
    """The kind of file system that is seen at each."""
    found = {}
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        point = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), line.split(b" ")[4])
        found[os.fsdecode(point)] = line.partition(b" - ")[2].split()[0].decode()
    return found
