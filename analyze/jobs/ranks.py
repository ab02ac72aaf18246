"""Groups the ranks of one job, and names the rank that the others wait for."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from whyidle.analyze.comparison.caveats import DAMAGE
from whyidle.analyze.jobs.summary import Peer, Row, Summary
from whyidle.analyze.parts import PARTS
from whyidle.analyze.readers import folder
from whyidle.analyze.wording import duration

# A late rank must be the last to arrive in this share of the steps; ranks that take turns have no culprit.
USUALLY = 2 / 3
# Ranks whose collectives per step differ by more play different roles, as pipeline stages do.
SAME_COLLECTIVES = 0.9
# Ranks that do the same work still arrive this share of a step apart.
LATE_SHARE = 0.05


@dataclass
class Rank:
    file: Path
    row: Row
    parts: dict[str, int]
    peer: Peer

    @property
    def steps(self) -> int:
        return len(self.peer.collective_ns)

    @property
    def collective_ns(self) -> int:
        """In the median step, so that one stall makes no late rank."""
        return round(statistics.median(self.peer.collective_ns))


@dataclass
class Job:
    number: int
    ranks: list[Rank]
    headline: str


def find_jobs(summaries: dict[Path, Summary]) -> list[Job]:
    """Also fills in the rows' `job` and `waited_for`."""
    ranks = [Rank(file, s.row, s.parts, s.peer) for file, s in summaries.items() if s.peer]
    groups = [
        sorted(group, key=lambda rank: rank.row.rank or 0) for group in _groups(ranks) if len(group) > 1
    ]
    jobs = []
    for number, group in enumerate(sorted(groups, key=lambda group: group[0].file), 1):
        late, headline = _late_rank(group)
        size = group[0].row.world_size or 0
        if len(group) < size:
            headline += (
                f" Only {len(group)} of the job's {size:,} ranks are here, and another may be later still."
            )
        for rank in group:
            rank.row.job, rank.row.waited_for = number, None if late is None else rank is late
        jobs.append(Job(number, group, headline))
    return jobs


def _groups(ranks: list[Rank]) -> Iterator[list[Rank]]:
    """One capture is one job. Otherwise ranks must be distinct, of one world size, and recorded together."""
    captured = [rank for rank in ranks if rank.peer.captured]
    yield from _by(captured, lambda rank: next(filter(folder.is_capture, rank.file.parents), rank.file))
    for same_size in _by(
        (rank for rank in ranks if not rank.peer.captured), lambda rank: rank.row.world_size
    ):
        alone = []
        for neighbours in _by(same_size, lambda rank: rank.file.parent):
            for group in _simultaneous(neighbours):
                if len(group) == 1:
                    alone += group
                elif _distinct(group):
                    yield group
        # A folder for each rank: with less to go on, they must also make the same collectives.
        for cousins in _by(alone, lambda rank: (rank.file.parent.parent, rank.peer.collectives, rank.steps)):
            if cousins[0].peer.collectives:
                yield from filter(_distinct, _simultaneous(cousins))


def _by(ranks: Iterable[Rank], key: Callable[[Rank], Hashable]) -> Iterable[list[Rank]]:
    groups = defaultdict(list)
    for rank in ranks:
        groups[key(rank)].append(rank)
    return groups.values()


def _simultaneous(ranks: list[Rank]) -> list[list[Rank]]:
    groups: list[list[Rank]] = []
    for rank in sorted(ranks, key=lambda rank: rank.peer.start_ns):
        if not groups or rank.peer.start_ns >= groups[-1][0].peer.end_ns:
            groups.append([])
        groups[-1].append(rank)
    return groups


def _distinct(ranks: list[Rank]) -> bool:
    return len({rank.row.rank for rank in ranks}) == len(ranks)


def _late_rank(ranks: list[Rank]) -> tuple[Rank | None, str]:
    """A collective ends for all at once, so the rank that joins last spends least time in it."""
    cannot = "Cannot tell which rank the others wait for"
    rates = [rank.peer.collectives / rank.steps for rank in ranks]
    if not max(rates):
        return None, f"{cannot}: these traces record no collectives."
    if any(code in DAMAGE for rank in ranks for code in (rank.row.warnings or "").split()):
        return None, f"{cannot}: a trace has lost events."
    if min(rates) < SAME_COLLECTIVES * max(rates):
        return None, f"{cannot}: they do not make the same collectives."
    late, *others = sorted(ranks, key=lambda rank: rank.collective_ns)
    each = " a step" if late.row.steps else ""
    figures = (
        f"{duration(late.collective_ns)}{each} in collectives, against {duration(others[0].collective_ns)} "
        f"{'or more for the others' if others[1:] else f'for rank {others[0].row.rank}'}"
    )
    step_ns = late.row.step_ns or late.row.window_ns or 0
    delay = others[0].collective_ns - late.collective_ns
    if delay <= LATE_SHARE * step_ns:
        return None, f"{cannot}: none stands out. Rank {late.row.rank} waits least, with {figures}."
    # From the last step back, as ranks may have set aside different numbers of slow first steps.
    steps = list(zip(*(reversed(rank.peer.collective_ns) for rank in (late, *others)), strict=False))
    if sum(own < min(rest) for own, *rest in steps) < USUALLY * len(steps):
        return None, f"{cannot}: it is another rank from step to step."
    headline = f"The others wait for rank {late.row.rank}: it spends {figures}."
    extra = {
        part: ns / late.steps - statistics.median(rank.parts.get(part, 0) / rank.steps for rank in others)
        for part, ns in late.parts.items()
        if part not in ("collective", "communication")
    }
    part = max(extra, key=lambda part: extra[part], default=None)
    if part and extra[part] > delay / 2:
        headline += f" There, the time in {PARTS[part].name} is {duration(extra[part])}{each} longer."
    return late, headline
