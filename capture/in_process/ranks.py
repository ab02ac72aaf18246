"""Lets the ranks of a job agree, through the work folder, on which steps to time and to profile."""

import contextlib
import json
import math
import os
import tempfile
import zlib
from pathlib import Path
from typing import NamedTuple

from ..folder.files import WORK, leave_mark

MEET_EVERY, MOST_APART = 10, 5  # steps

_LOADER, _WATCHED = "loader-", "watched"
_JOB_VARIABLES = ("MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT")


class Plan(NamedTuple):
    warm_up: int  # steps before the timing begins, besides the prefetched ones
    workers: int  # of the loader
    prefetched: int  # batches that the loader makes ahead


def meeting_step(step: int) -> int:
    """After a wait, ranks go on from a round number, which the slowest of them has not passed yet."""
    return math.ceil((step + MOST_APART) / MEET_EVERY) * MEET_EVERY


class Ranks:
    def __init__(self, folder: Path) -> None:
        self._folder, self._work = folder, folder / WORK

    def tell_of_loader(self, workers: int, prefetched: int) -> None:
        """This rank's loader may be the only one in the job, and then sets the pace of all ranks."""
        leave_mark(self._folder, f"{_LOADER}{workers}-{prefetched}")

    def any_has_watched(self, has_watched: bool) -> bool:
        """The ranks' clocks differ, so all go by the first whose time to watch is over."""
        if has_watched:
            leave_mark(self._folder, _WATCHED)
        return has_watched or (self._work / _WATCHED).exists()

    def agree(self, turn: str, own: Plan) -> Plan:
        """Return the plan of the first rank that asked. No rank ever waits for another."""
        job = zlib.crc32(ascii([os.environ.get(name) for name in _JOB_VARIABLES]).encode())
        agreed = self._work / f"plan-{turn}-{job}"
        with contextlib.suppress(OSError):
            offer = Path(tempfile.mkdtemp(dir=self._work))
            (offer / "plan.json").write_text(json.dumps(self._with_largest_loader(own)))
            offer.rename(agreed)  # this fails if another rank's folder is there
        try:
            return Plan(*json.loads((agreed / "plan.json").read_text()))
        except OSError:
            return own

    def _with_largest_loader(self, own: Plan) -> Plan:
        loaders = [tuple(map(int, file.name.split("-")[1:])) for file in self._work.glob(f"{_LOADER}*")]
        return Plan(own.warm_up, *max([(own.workers, own.prefetched), *loaders]))
