"""When a capture is made, of which command, and at which commit of the user's code."""

from __future__ import annotations

import datetime
import os
import sys
import zlib
from typing import Any, Sequence

from ..messages import command_line
from ..secrets import MASK, mask, mask_command, secrets_in
from .processes import output_of

GIT_SECONDS = 2
# With these options git writes nothing, and starts no daemon.
GIT_STATUS = "git --no-optional-locks -c core.fsmonitor=false status --porcelain=v2 --branch -uno"


def now() -> dict[str, Any]:
    return {"time": datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")}


def of_command(words: Sequence[str]) -> dict[str, Any]:
    """Code in a command, as after `python -c`, is source, so only its checksum is kept."""
    known = secrets_in(words, os.environ)
    shown = [
        f"{MASK}{zlib.crc32(ascii(masked).encode()):08x}"
        if before == "-c" and set(word) & set("(;\n")
        else masked
        for before, word, masked in zip(
            ["", *words], words, (mask(each, known) for each in mask_command(words))
        )
    ]
    return {"command": command_line(shown), **_of_git()}


def of_this_process() -> dict[str, Any]:
    if "IPython" in sys.modules and sys.modules["IPython"].get_ipython() is not None:
        return {"in_notebook": True, **_of_git()}
    return of_command(getattr(sys, "orig_argv", sys.argv))


def _of_git() -> dict[str, Any]:
    lines = output_of(GIT_STATUS.split(), GIT_SECONDS).splitlines()
    commits = [line.split()[-1] for line in lines if line.startswith("# branch.oid ") and "(" not in line]
    is_changed = any(not line.startswith("#") for line in lines)
    return {"git_commit": commits[0], "git_changed": is_changed} if commits else {}
