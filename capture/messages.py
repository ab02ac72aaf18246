"""What we tell the user: at once on standard error, or later as a note in the capture."""

from __future__ import annotations

import contextlib
import shlex
import subprocess
import sys
from typing import Sequence


def say(message: str) -> None:
    with contextlib.suppress(Exception):  # a closed standard error must not stop the job
        text = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in message)
        sys.stderr.write(f"whyidle: {text}\n")
        sys.stderr.flush()


def note(code: str, message: str) -> dict[str, str]:
    return {"code": code, "message": message}


def command_line(words: Sequence[str]) -> str:
    """The words as the user would type them."""
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
