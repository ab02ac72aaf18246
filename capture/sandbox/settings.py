"""Which sandbox the runs are in, and where it keeps what they write. It travels as JSON."""

from __future__ import annotations

import os
from typing import NamedTuple

OVERLAYS, LANDLOCK, UNGUARDED = "overlays", "landlock", "unguarded"


class Sandbox(NamedTuple):
    kind: str
    scratch: str  # whyidle's own folder, for all runs
    project: str  # the program's working folder
    network: bool = False  # whether the runs may reach other machines
    variant: int = 0  # runs of an edit that may prepare other data share no start-up's files with the rest

    @property
    def of_run(self) -> str:
        """This part of the scratch space is made anew for each run."""
        return os.path.join(self.scratch, "run")

    @property
    def tree(self) -> str:
        """The folder that is laid out like the machine's own files, and holds the run's version of them."""
        return os.path.join(self.of_run, "tree")

    def in_tree(self, path: str) -> str:
        """The place in the tree that stands for an absolute path."""
        return os.path.normpath(os.path.join(self.tree, os.path.splitdrive(path)[1].lstrip("\\/")))

    def real(self, path: str) -> str:
        """The path that a place in the tree stands for. Any other path stands for itself."""
        if not is_within(path, self.tree):
            return path
        return os.path.splitdrive(self.project)[0] + (path[len(self.tree) :] or os.sep)


def is_within(path: str, *folders: str) -> bool:
    """Whether the path is one of the folders, or lies below one."""
    return (path + os.sep).startswith(tuple([folder.rstrip(os.sep) + os.sep for folder in folders]))


def is_kernels(path: str) -> bool:
    """The kernel's paths are devices and settings, not anybody's files. CUDA writes below /dev and /proc."""
    return is_within(path, "/dev", "/proc", "/sys") and not is_within(path, SHARED_MEMORY)


SHARED_MEMORY = "/dev/shm"
