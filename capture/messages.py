"""What we tell the user: at once on standard error, or later as a note in the capture."""

import contextlib
import shlex
import subprocess
import sys
from typing import Any, NamedTuple, Sequence

MOST_NAMED = 3


class Note(NamedTuple):
    """Something that the capture's reader must be told. `folder/notes.py` has the words for each name."""

    name: str
    detail: str = ""


def say(message: str) -> None:
    _write(sys.stderr, message)


def say_from_program(message: str) -> None:
    """The program may have put an object of its own in `sys.stderr`, which must not get our words."""
    _write(sys.__stderr__, message)


def _write(stream: Any, message: str) -> None:
    with contextlib.suppress(Exception):  # a closed standard error must not stop the job
        text = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in message)
        stream.write(f"whyidle: {text}\n")
        stream.flush()


def command_line(words: Sequence[str]) -> str:
    """The words as the user would type them."""
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


def some_of(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMED:,} more" if names[MOST_NAMED:] else ""
    return ", ".join(names[:MOST_NAMED]) + more
