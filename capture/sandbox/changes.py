"""A change that the program is about to make to a file, and what a sandbox must do about one."""

from __future__ import annotations

import errno
import os
from typing import Callable, NamedTuple

from . import files, news

MOST_LINKS = 40  # in one path, as in Linux


class Change(NamedTuple):
    action: str  # one of those in `calls.py`
    given: str  # the absolute path, with its links
    path: str  # where those lead
    pid: int
    follows_link: bool  # whether a link at the path's end is followed
    keeps_content: bool = True

    @property
    def is_optional(self) -> bool:
        """Python does without its compiled files if it cannot write them."""
        return "/__pycache__" in self.path


class StopRun(Exception):
    """The run cannot go on. The arguments are the news for the launcher."""


class Guard:
    """Keeps the user's files as they are. This one leaves all to the kernel."""

    reported: tuple[str, ...] = ()  # the actions that it wants to hear of
    is_only_defence = False  # whether the kernel would let some of them through

    def is_free(self, action: str, path: str) -> bool:
        """Whether this change to a file right in /dev/shm can go on with no closer look."""
        return False

    def prepare(self, change: Change) -> None:
        """Make the change possible inside the sandbox, or raise OSError to refuse it."""

    def do_without_watcher(self, error: OSError) -> None:
        """No change will be reported."""
        raise error

    def clear_up(self) -> None:
        """This is called once all of the run's processes have ended."""


def refuse(change: Change, path: str) -> OSError:
    if not change.is_optional:
        news.tell(news.REFUSED_WRITE, path)
    return OSError(errno.EROFS, os.strerror(errno.EROFS))


def check_room_to_copy(path: str, scratch: str) -> None:
    if os.path.getsize(path) > files.room_in(scratch):
        raise StopRun(news.NO_ROOM, path)


def resolve(path: str, pid: int, follows_link: bool, at_link: Callable[[str], None] | None = None) -> str:
    """Follow a path's links as that process would. `at_link` may put something else in a link's place."""
    reached, ahead, links = "", path.rstrip("/").split("/")[::-1], 0
    while ahead:
        name = ahead.pop()
        if name == "..":
            reached = reached.rpartition("/")[0]
        elif name not in ("", "."):
            is_itself = reached == "/proc" and name in ("self", "thread-self")
            step = f"{reached}/{pid if is_itself else name}"
            target = _target_of(step) if ahead or follows_link else None
            if target and at_link:
                at_link(step)
                target = _target_of(step)
            if target is None:
                reached = step
                continue
            if (links := links + 1) > MOST_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            reached = "" if target.startswith("/") else reached
            ahead += target.split("/")[::-1]
    return reached or "/"


def _target_of(path: str) -> str | None:
    try:
        return os.readlink(path)
    except OSError:
        return None
