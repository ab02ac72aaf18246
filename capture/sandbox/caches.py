"""Carries what is costly to make again from one run to the next, within the scratch space.

Only new files are carried, so each run finds the user's own as they really are.
"""

from __future__ import annotations

import contextlib
import os
import re
from typing import Callable, Mapping

from . import files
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
# These may hold checkpoints too, from which the next run must not resume. So they count up to the first step.
_NAMED_AS_CACHE = re.compile(r"cache|download|/hub/|\.keras/|tensorflow_datasets", re.IGNORECASE)
_VARIABLE_OF_CACHE = re.compile(r"CACHE|^(HF|KERAS)_HOME$|^TFDS_DATA_DIR$")


def _kept(sandbox: Sandbox) -> str:
    return os.path.join(sandbox.scratch, "kept")


def keep(sandbox: Sandbox, environment: Mapping[str, str], started_ns: int) -> None:
    """After a run, take them out of its tree. `started_ns` is when the program's start-up was over."""

    def folders(is_wanted: Callable[[str], object]) -> list[str]:
        values = (value for name, value in environment.items() if value and is_wanted(name))
        found = (os.path.realpath(os.path.join(sandbox.project, value)) for value in values)
        return [folder for folder in found if not is_within(sandbox.project, folder)]

    of_tools, named = folders(_FOLDERS_OF_TOOLS.__contains__), folders(_VARIABLE_OF_CACHE.search)
    at_any_time, at_start, changed_later = [], [], set()
    for entry in files.entries_below(sandbox.tree):
        real = sandbox.real(entry.path)
        # The project's own place says nothing, even if it is in a folder named `cache`.
        telling = "/" + os.path.relpath(real, sandbox.project).replace(os.sep, "/")
        if _OF_A_TOOL.search(telling) or is_within(real, *of_tools):
            if _was_made(entry, real):
                at_any_time.append(real)
        elif (_NAMED_AS_CACHE.search(telling) or is_within(real, *named)) and _was_made(entry, real):
            if entry.stat(follow_symlinks=False).st_mtime_ns < started_ns:
                at_start.append(real)
            else:
                changed_later.add(os.path.dirname(real))  # its neighbours may be of no use without it
    for real in at_any_time + [each for each in at_start if os.path.dirname(each) not in changed_later]:
        target = _kept(sandbox) + sandbox.in_tree(real)[len(sandbox.tree) :]
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.rename(sandbox.in_tree(real), target)


def _was_made(entry: os.DirEntry[str], real: str) -> bool:
    """A lock is left out: its holder was killed, and the next run would wait for it."""
    is_file = entry.is_file(follow_symlinks=False) or entry.is_symlink()
    return is_file and not os.path.lexists(real) and entry.name.rpartition(".")[2] != "lock"


def put_back(sandbox: Sandbox, make_folder: Callable[[str], None]) -> None:
    """Before a run. `make_folder` gives a real folder's place in the tree a folder of its own."""
    kept = _kept(sandbox)
    for entry in list(files.entries_below(kept)):
        real = sandbox.real(sandbox.tree + entry.path[len(kept) :])
        with contextlib.suppress(OSError):
            if entry.is_dir(follow_symlinks=False):
                make_folder(real)
            elif is_within(os.path.realpath(os.path.dirname(sandbox.in_tree(real))), sandbox.tree):
                os.rename(entry.path, sandbox.in_tree(real))
    files.remove(kept)
