"""What the keeper tells the launcher about a run, as one line of JSON for each event."""

from __future__ import annotations

import contextlib
import json
import os
from typing import Mapping, Sequence

News = Mapping[str, Sequence[str]]
BROKEN = "broken"  # the sandbox could not be made, for this reason
NOT_STARTED = "not started"  # nor could the program be started
REFUSED_WRITE = "refused write"  # to this path
REFUSED_ADDRESS = "refused address"
LOOKED_UP = "looked up"  # a name, in vain, at this time
REACHED = "reached"  # this address, which may have been refused while its server was still starting
NO_ROOM = "no room"  # for this file, if one is to blame
START_AGAIN = "start again"  # with this folder made ready for writing
WORTH_PREPARING = "worth preparing"  # a refused write might succeed with this folder made ready

_told: set[tuple[str, str]] = set()


def tell(event: str, detail: str = "") -> None:
    if (event, detail) not in _told:
        _told.add((event, detail))
        with contextlib.suppress(OSError):  # the disk may be full
            os.write(1, json.dumps([event, detail]).encode() + b"\n")


def read(path: str) -> dict[str, list[str]]:
    """The details of each event, in the order in which they came."""
    found: dict[str, list[str]] = {}
    with open(path, "rb") as lines:
        for event, detail in (json.loads(line) for line in lines if line.endswith(b"\n")):
            found.setdefault(event, []).append(detail)
    return found
