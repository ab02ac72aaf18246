"""One step of each rank of a job, lined up so that the late one can be seen."""

from dataclasses import dataclass
from typing import NamedTuple

from whyidle.analyze.storage.database import Database

# A rank is summed up before the others are known, so it keeps a few steps to choose from.
KEPT_STEPS = 3
SLICES = 100
MAX_COLLECTIVES = 40


class Piece(NamedTuple):
    start_ns: int
    end_ns: int
    part: str


@dataclass
class DrawnStep:
    """A rank's step. Times count from its last collective's end, which ranks share whatever their clocks."""

    start_ns: int
    end_ns: int
    causes: list[Piece]
    collectives: list[Piece]


def last_steps(db: Database) -> list[DrawnStep]:
    """The last step comes first."""
    drawn = []
    for start, end in db.ask("jobs/ranks.last_steps", limit=KEPT_STEPS).fetchall():
        spans = db.ask("jobs/ranks.collectives_between", start=start, end=end).fetchall()
        zero = max((until for _, until in spans), default=end)
        longest = sorted(spans, key=lambda span: span[0] - span[1])[:MAX_COLLECTIVES]
        width = max(-(-(end - start) // SLICES), 1)
        causes: list[Piece] = []
        for number, cause in db.ask("jobs/ranks.causes", start=start, end=end, width=width).fetchall():
            since = start + number * width - zero
            until = min(since + width, end - zero)
            if causes and causes[-1][1:] == (since, cause):
                since = causes.pop().start_ns
            causes.append(Piece(since, until, cause))
        collectives = [Piece(since - zero, until - zero, "collective") for since, until in longest]
        drawn.append(DrawnStep(start - zero, max(end, zero) - zero, causes, collectives))
    return drawn
