"""Ways of handling the user's folders that stay quick however many files those hold."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import shutil
import stat
from typing import Iterator

LARGE_FOLDER = 1000  # entries, at any depth
RESERVE = 250 * 10**6  # bytes that a run must leave free, so that no other job finds the disk full
# A path as a word of its own, or as the value in `--out=PATH` and `OUT=PATH`.
_SETTING = re.compile(r"([\w.+-]+=)?(.+)")


def entries(folder: str) -> Iterator[os.DirEntry[str]]:
    """A folder that is gone, or that the user may not read, has none."""
    with contextlib.suppress(OSError), os.scandir(folder) as found:
        yield from found


def entries_below(folder: str) -> Iterator[os.DirEntry[str]]:
    """The entries at any depth, the shallowest first. No link is followed."""
    folders = [folder]
    for each in folders:  # the list grows meanwhile
        for entry in entries(each):
            yield entry
            if entry.is_dir(follow_symlinks=False) and not _is_junction(entry.path):
                folders.append(entry.path)


def count_below(folder: str, limit: int) -> int:
    return sum(1 for _ in itertools.islice(entries_below(folder), limit))


def folders_down_to(path: str) -> list[str]:
    """The folders on the way to a path: for `/a/b`, these are `/`, `/a` and `/a/b`."""
    parent = os.path.dirname(path)
    return [path] if parent == path else [*folders_down_to(parent), path]


def path_in(word: str) -> str | None:
    """The absolute path that a word of a command, or the value of a variable, ends with."""
    setting = _SETTING.fullmatch(word)
    return setting[2] if setting and os.path.isabs(setting[2]) and os.pathsep not in setting[2][2:] else None


def make_folder_like(real: str, copy: str) -> None:
    """We can always write in the copy, whoever owns the real folder."""
    if not os.path.lexists(copy):
        os.mkdir(copy)
        with contextlib.suppress(OSError):
            os.chmod(copy, stat.S_IMODE(os.stat(real).st_mode) | stat.S_IRWXU)


def copy_times(real: str, copy: str) -> None:
    """A program may resume from its newest checkpoint."""
    with contextlib.suppress(OSError):
        found = os.stat(real)
        os.utime(copy, ns=(found.st_atime_ns, found.st_mtime_ns))


def copy_over(source: str, target: str, with_content: bool = True) -> None:
    """Put a copy in the target's place. A reader finds the old file or the whole new one."""
    draft = draft_beside(target)
    if with_content:
        shutil.copyfile(source, draft)
    else:
        open(draft, "wb").close()
    os.chmod(draft, stat.S_IMODE(os.stat(source).st_mode) | stat.S_IWUSR)
    copy_times(source, draft)
    os.replace(draft, target)


def draft_beside(path: str) -> str:
    return os.path.join(os.path.dirname(path), f".whyidle-{os.urandom(4).hex()}")


def room_in(folder: str) -> int:
    return shutil.disk_usage(folder).free - RESERVE


def remove(path: str) -> None:
    """Delete all that can be deleted, whatever its permissions. No link is followed."""
    with contextlib.suppress(OSError):
        mode = os.lstat(path).st_mode
        if _is_junction(path):
            os.rmdir(path)
        elif stat.S_ISDIR(mode):
            os.chmod(path, stat.S_IRWXU)
            for name in os.listdir(path):
                remove(os.path.join(path, name))
            os.rmdir(path)
        else:
            if os.name == "nt" and not stat.S_ISLNK(mode):  # Windows deletes no read-only file
                os.chmod(path, stat.S_IWRITE)
            os.unlink(path)


def is_link(path: str) -> bool:
    return os.path.islink(path) or (os.path.lexists(path) and _is_junction(path))


def _is_junction(path: str) -> bool:
    """Windows's other kind of link to a folder, which Python takes for a folder."""
    if os.name != "nt":
        return False
    return getattr(os.lstat(path), "st_reparse_tag", 0) == getattr(stat, "IO_REPARSE_TAG_MOUNT_POINT", None)
