"""Groups the ranks of each job."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from pathlib import Path

from whyidle.analyze import results
from whyidle.analyze.jobs.late import Job, Rank, find_late_ranks, name_ranks
from whyidle.analyze.jobs.summary import Advice, Summary
from whyidle.analyze.readers import capture


def describe(job: Job, world_size: int | None) -> results.Job:
    times = [
        results.RankTimes(
            rank=rank.row.rank or 0,
            trace=rank.row.path,
            verdict=rank.row.verdict or "",
            step_ns=rank.step_ns,
            collective_ns=rank.collective_ns,
            waited_for=rank in job.causes,
            function=cause.name if (cause := job.causes.get(rank)) and not cause.is_part else None,
        )
        for rank in job.ranks
    ]
    late_ranks = [each.rank for each in times if each.waited_for]
    return results.Job(job.headline, world_size, late_ranks, job.delay_ns, times)


def find_jobs(summaries: dict[Path, Summary]) -> list[Job]:
    """Group ranks into jobs, fill in their `job` and `waited_for`, and correct waiting ranks' advice."""
    ranks = [Rank(file, s.row, s.parts, s.peer, s.program_parts) for file, s in summaries.items() if s.peer]
    groups = [
        sorted(group, key=lambda rank: rank.row.rank or 0) for group in _groups(ranks) if len(group) > 1
    ]
    jobs = [find_late_ranks(group) for group in sorted(groups, key=lambda group: Path(group[0].row.path))]
    for number, job in enumerate(jobs, 1):
        job.number, here, size = number, len(job.ranks), job.ranks[0].row.world_size or 0
        if here < size:
            job.headline += (
                f" Only {here} of the job's {size:,} ranks are here, and another may be later still."
            )
        for rank in job.ranks:
            rank.row.job, rank.row.waited_for = number, rank in job.causes if job.causes else None
            if job.causes and rank not in job.causes:
                _blame_the_late(rank, name_ranks(list(job.causes)))
    return jobs


def _blame_the_late(rank: Rank, who: str) -> None:
    """By itself, a rank that waits for another seems to spend that time on exchanging data."""
    waits = Advice(f"It waits for {who}", "", f"Speed up {who}. Exchanging less would not help.", "late_rank")
    rank.peer.findings = [waits if each.id == "communication" else each for each in rank.peer.findings]
    if rank.row.finding == "communication":
        rank.row.finding = waits.id


def _groups(ranks: list[Rank]) -> Iterator[list[Rank]]:
    """One capture is one job. Otherwise ranks must be distinct, of one world size, and recorded together."""
    captured = [rank for rank in ranks if rank.peer.captured]
    yield from _by(captured, lambda rank: next(filter(capture.is_capture, rank.file.parents), rank.file))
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
