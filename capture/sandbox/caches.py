"""Carries what is costly to make again from one run to the next, within the scratch space.

Only new files are carried, so each run finds the user's own as they really are.
"""

from __future__ import annotations

import collections
import contextlib
import os
import re
from typing import Callable, Container, Iterable, Iterator, Mapping

from . import files
from .lessons import Lessons
from .settings import Sandbox, is_within

# Tools alone write to these folders, and each file appears whole.
_OF_A_TOOL = re.compile(
    r"/(__pycache__|torchinductor_[^/]*|torch_extensions|\.triton|ComputeCache|(models|datasets)--[^/]*)/"
)
_FOLDERS_OF_TOOLS = (
    "CUDA_CACHE_PATH",
    "JAX_COMPILATION_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
)
# Whatever else the program makes before its first step is a cache if it is large, or if its path says so.
# Later files may be checkpoints, from which the next run must not resume.
LARGE = 10**6  # bytes, in a new file or folder
_NAMED_AS_CACHE = re.compile(r"cache|download|/hub/|\.keras/|tensorflow_datasets", re.IGNORECASE)
_VARIABLE_OF_CACHE = re.compile(r"CACHE|^(HF|KERAS)_HOME$|^TFDS_DATA_DIR$")


def _shelves(sandbox: Sandbox) -> tuple[str, str]:
    """Where the tools' files wait for the next run, and where those of the program's start-up do."""
    return os.path.join(sandbox.scratch, "of-tools"), os.path.join(
        sandbox.scratch, f"of-start-up{sandbox.variant}"
    )


def has_start_up_files(sandbox: Sandbox) -> bool:
    return os.path.exists(_shelves(sandbox)[1])


def keep(
    sandbox: Sandbox,
    environment: Mapping[str, str],
    lessons: Lessons,
    started_ns: int,
    edited: Container[str],
) -> None:
    """Take the caches out of a finished run's tree. `started_ns` is when its start-up was over."""

    def folders(is_wanted: Callable[[str], object]) -> list[str]:
        values = (value for name, value in environment.items() if value and is_wanted(name))
        found = (os.path.realpath(os.path.join(sandbox.project, value)) for value in values)
        return [folder for folder in found if not is_within(sandbox.project, folder)]

    tool_folders, cache_folders = folders(_FOLDERS_OF_TOOLS.__contains__), folders(_VARIABLE_OF_CACHE.search)
    of_tools, named, others = [], {}, {}
    for entry in files.entries_below(sandbox.tree):
        real = sandbox.real(entry.path)
        if real in edited or not _was_made(entry, real):
            continue
        # The project's own place says nothing, even if it is in a folder named `cache`.
        telling = "/" + os.path.relpath(real, sandbox.project).replace(os.sep, "/")
        if _OF_A_TOOL.search(telling) or is_within(real, *tool_folders):
            of_tools.append(real)
        elif _NAMED_AS_CACHE.search(telling) or is_within(real, *cache_folders):
            named[real] = entry.stat(follow_symlinks=False)
        else:
            others[real] = entry.stat(follow_symlinks=False)
    for_tools, for_start_up = _shelves(sandbox)
    _shelve(sandbox, of_tools, for_tools)
    if lessons.bears_own_files is not False:
        _shelve(sandbox, _finished(named, os.path.dirname, started_ns), for_start_up)
        # Only those of the first run: a program may fill a new folder, named by the time, at each start.
        _shelve(sandbox, _finished(others, _outermost_new, lessons.first_step_ns, LARGE), for_start_up)


def _finished(
    made: Mapping[str, os.stat_result], group_of: Callable[[str], str], by_ns: int, least_size: int = 0
) -> Iterator[str]:
    """The files of each group that was finished by then. A file may be of no use without its neighbours."""
    groups = collections.defaultdict(list)
    for real in made:
        groups[group_of(real)].append(real)
    for group in groups.values():
        is_finished = all(made[real].st_mtime_ns < by_ns for real in group)
        if is_finished and sum(made[real].st_size for real in group) >= least_size:
            yield from group


def _outermost_new(real: str) -> str:
    folder = os.path.dirname(real)
    return real if os.path.lexists(folder) else _outermost_new(folder)


def _shelve(sandbox: Sandbox, paths: Iterable[str], shelf: str) -> None:
    for real in paths:
        target = shelf + sandbox.in_tree(real)[len(sandbox.tree) :]
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.rename(sandbox.in_tree(real), target)


def _was_made(entry: os.DirEntry[str], real: str) -> bool:
    """A lock is left out: its holder was killed, and the next run would wait for it."""
    is_file = entry.is_file(follow_symlinks=False) or entry.is_symlink()
    return is_file and not os.path.lexists(real) and entry.name.rpartition(".")[2] != "lock"


def put_back(sandbox: Sandbox, make_folder: Callable[[str], None]) -> None:
    """Put the kept caches into a new run's tree. `make_folder` gives a real folder its own place there."""
    for shelf in _shelves(sandbox):
        for entry in list(files.entries_below(shelf)):
            real = sandbox.real(sandbox.tree + entry.path[len(shelf) :])
            with contextlib.suppress(OSError):
                if entry.is_dir(follow_symlinks=False):
                    make_folder(real)
                elif is_within(os.path.realpath(os.path.dirname(sandbox.in_tree(real))), sandbox.tree):
                    os.rename(entry.path, sandbox.in_tree(real))
        files.remove(shelf)
