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
from typing import Iterable, Sequence

from . import files, linux
from .settings import SHARED_MEMORY, Sandbox, is_kernels, is_within


class Mounts:
    def __init__(self, sandbox: Sandbox, shared: str) -> None:
        """`shared` is the one folder that the run writes to for real."""
        self._sandbox, self._shared = sandbox, shared
        self._root = os.path.join(sandbox.of_run, "root")
        self._mounts = _mount_points()
        # No overlay can be put on these, so their entries are placed one by one.
        self._above_mounts = {each for path in self._mounts for each in files.folders_down_to(path)[:-1]}
        self.overlaid: set[str] = set()
        self.bound_files: set[str] = set()  # read-only, until the program changes one
        self.bound_data: set[str] = set()  # the same for large folders, which are quicker to read so
        self.unwritable: list[str] = []  # their file systems take no overlay

    def enter(self, data_folders: Sequence[str], sockets: Iterable[str], edited: Sequence[str]) -> None:
        """Make them, and take them for this process's root."""
        sandbox, root = self._sandbox, self._root
        os.mkdir(root)
        linux.mount(sandbox.tree, root, linux.BIND)
        self._place("/")
        self._overlay_shared_memory()
        if is_within(sandbox.project, *self.unwritable):
            raise OSError(errno.EINVAL, f"{sandbox.project} is on a file system that takes no overlay")
        for folder in data_folders:
            if is_within(folder, *self.overlaid) and not is_within(folder, *self.bound_data):
                self._bind_read_only(folder)
                self.bound_data.add(folder)
        for path in edited:  # only an overlay shows what lies in the tree
            if not is_within(path, *self.overlaid) and os.path.exists(root + path):
                linux.mount(sandbox.in_tree(path), root + path, linux.BIND)
        for path in sockets:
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
            self.bound_files.add(path)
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
        work = os.path.join(space, f"work-{len(self.overlaid) + len(self.unwritable)}")
        os.mkdir(work)
        # A path could hold a comma or a colon, which an option cannot.
        layers = [os.open(each, os.O_PATH) for each in (path, upper, work)]
        options = "lowerdir=/proc/self/fd/{},upperdir=/proc/self/fd/{},workdir=/proc/self/fd/{},userxattr"
        try:
            linux.mount("overlay", self._root + path, 0, "overlay", options.format(*layers))
            self.overlaid.add(path)
        except OSError:
            self.unwritable.append(path)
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


def _mount_points() -> dict[str, str]:
    """The kind of file system that is seen at each."""
    found = {}
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        point = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), line.split(b" ")[4])
        found[os.fsdecode(point)] = line.partition(b" - ")[2].split()[0].decode()
    return found
