"""A copy of the project for one run, in which whatever is large is only a link to the user's own.

It lies in the sandbox's tree, among links to all that is around the project. So `../data` is found.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import stat
import sys
from dataclasses import dataclass
from typing import Mapping, Sequence

from . import files
from .crowds import Crowds, is_crowded
from .lessons import Lessons
from .settings import LANDLOCK, Sandbox, is_kernels, is_within

SMALL_FILE = 10**6  # bytes
MOST_ENTRIES = 20_000  # in a copy that may take its time


@dataclass
class Allowance:
    """What may still be copied. The rest is linked."""

    entries: int
    bytes: int
    largest_file: int


def _allowance_for(sandbox: Sandbox, is_deep: bool) -> Allowance:
    """Under Landlock a link is replaced when it is written to. With no guard, only a copy is safe."""
    if sandbox.kind == LANDLOCK:
        return Allowance(MOST_ENTRIES if is_deep else files.LARGE_FOLDER, 30 * SMALL_FILE, SMALL_FILE)
    size = min(4 * 10**9, files.room_in(sandbox.scratch) // 2)
    return Allowance(MOST_ENTRIES, size, size)


class PrivateCopy:
    def __init__(
        self, sandbox: Sandbox, lessons: Lessons | None = None, crowds: Crowds | None = None
    ) -> None:
        self._sandbox, self._lessons, self._crowds = sandbox, lessons or Lessons(), crowds
        self.folder = sandbox.in_tree(sandbox.project)
        self.linked: list[str] = []  # the project's files and folders that were too large to copy
        self.always_redirected: set[str] = set()

    def make(self, nearby: Sequence[str] = ()) -> None:
        """If links hinder the program, few folders are linked in the project, beside it or `nearby`."""
        *above, project = files.folders_down_to(self._sandbox.project)
        is_deep = self._lessons.links_hinder
        mirrored = [*above[-1:], *nearby] if is_deep else []
        for folder in above:
            self.open_up(folder, folder in mirrored)
        self._make_folder(project)
        self.fill(project, self.folder, _allowance_for(self._sandbox, is_deep))
        for folder in filter(os.path.isdir, sorted([*mirrored, *self._lessons.written])):
            self.open_down_to(folder, mirrored)

    def open_down_to(self, real: str, mirrored: Sequence[str] = ()) -> None:
        for folder in files.folders_down_to(real):
            self.open_up(folder, folder in mirrored)

    def open_up(self, real: str, with_folders: bool = False) -> None:
        """Make the copy of this folder a real one, with a link for each entry, or only for each file."""
        if self._make_folder(real):
            self.fill(real, self._sandbox.in_tree(real), Allowance(MOST_ENTRIES * with_folders, 0, 0))

    def _make_folder(self, real: str) -> bool:
        """Put an empty folder in the place of a link. Returns False if there is a folder already."""
        copy = self._sandbox.in_tree(real)
        if not is_within(os.path.realpath(os.path.dirname(copy)), self._sandbox.of_run):
            raise OSError(f"{copy} leads out of the copy")
        if files.is_link(copy):
            files.remove(copy)
        is_new = not os.path.lexists(copy)
        files.make_folder_like(real, copy)
        return is_new

    def fill(self, real: str, copy: str, allowance: Allowance) -> None:
        if self._crowds and is_crowded(real, beyond=allowance.entries):
            only_scripts = Allowance(-1, 0, allowance.largest_file)
            self._crowds.fill(real, copy, lambda name: self._place(real, copy, name, only_scripts))
        else:
            found = list(files.entries(real))
            allowance.entries -= len(found)
            if allowance.entries > 0:
                found.sort(key=_files_and_small_folders_first)
            for entry in found:
                self._place(real, copy, entry.name, allowance)
        files.copy_times(real, copy)

    def _place(self, real: str, copy: str, name: str, allowance: Allowance) -> None:
        path, target = os.path.join(real, name), os.path.join(copy, name)
        if path in (self._sandbox.scratch, self._sandbox.project):
            return
        with contextlib.suppress(FileNotFoundError, PermissionError):  # another job may delete it
            found = os.lstat(path)
            if stat.S_ISDIR(found.st_mode) and _is_worth_copying(path, allowance):
                files.make_folder_like(path, target)
                self.fill(path, target, allowance)
            elif stat.S_ISREG(found.st_mode) and _take(name, found.st_size, allowance):
                shutil.copy2(path, target)
            elif stat.S_ISLNK(found.st_mode):
                # A link of the user's own leads to the copy of its target, so that both names show a change.
                points_to = os.readlink(path)
                is_redirected = os.path.isabs(points_to) and not is_kernels(points_to)
                self._link(path, target, self._sandbox.in_tree(points_to) if is_redirected else points_to)
            else:
                self._link(path, target, path)
                if is_within(path, self._sandbox.project):
                    self.linked.append(path)

    def _link(self, path: str, target: str, points_to: str) -> None:
        if sys.platform != "win32":
            os.symlink(points_to, target)
        elif os.path.isdir(path):  # on Windows only an administrator may make a symbolic link
            __import__("_winapi").CreateJunction(path, target)
        elif is_within(target, self.folder) or os.path.getsize(path) < SMALL_FILE:
            shutil.copy2(path, target)

    def redirect(self, word: str) -> str:
        """Point a word of the command, or a variable's value, at the copy of the path that it names."""
        path = files.path_in(word)
        if path is None:
            return word
        real = os.path.realpath(path)
        there = [each for each in files.folders_down_to(real) if os.path.exists(each)]
        if len(there) < 2 and not is_within(real, *self._lessons.written):
            return word  # such as `/api/v1`, which is no path
        if is_within(path, "/dev", "/proc") or is_within(real, self._sandbox.scratch):
            return word
        if os.path.isfile(real) and os.path.islink(path):
            return word  # such as the `python` of an environment, which is known by its own place
        is_program = os.path.isfile(real) and os.access(real, os.X_OK) and not real.endswith(".py")
        may_be_written = self._sandbox.kind == LANDLOCK and os.access(there[-1], os.W_OK) and not is_program
        if not may_be_written and not is_within(real, self._sandbox.project, *self.always_redirected):
            return word
        return word[: -len(path)] + self._sandbox.in_tree(real) + os.sep * path.endswith(os.sep)

    def environment_for(self, environment: Mapping[str, str]) -> dict[str, str]:
        changed = {name: self.redirect(value) for name, value in environment.items()}
        if "PYTHONPATH" in environment:
            changed["PYTHONPATH"] = os.pathsep.join(
                map(self.redirect, environment["PYTHONPATH"].split(os.pathsep))
            )
        return changed


def _is_worth_copying(folder: str, allowance: Allowance) -> bool:
    """Code looks for its outputs beside itself, so a package is copied even if large data lie below it."""
    if allowance.entries <= 0:
        return False
    is_package = os.path.exists(os.path.join(folder, "__init__.py"))
    found = files.entries(folder) if is_package else files.entries_below(folder)
    return len(list(itertools.islice(found, allowance.entries))) < allowance.entries


def _take(name: str, size: int, allowance: Allowance) -> bool:
    """Python would take a linked script's real folder for its own, so scripts are always copied."""
    if not allowance.largest_file or name.endswith(".py"):
        return bool(allowance.largest_file)
    if allowance.entries < 0 or size > min(allowance.bytes, allowance.largest_file):
        return False
    allowance.bytes -= size
    return True


def _files_and_small_folders_first(entry: os.DirEntry[str]) -> tuple[int, str]:
    """This order keeps one folder of data from using up the room that the code and the outputs need."""
    return files.count_below(entry.path, 100) if entry.is_dir(follow_symlinks=False) else -1, entry.name
