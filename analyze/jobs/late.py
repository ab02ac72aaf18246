"""Which ranks the others wait for, and where those spend the time.

A collective ends for all ranks at once, so the ones that join it last spend least time in it.
"""

import functools
import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from whyidle.analyze.jobs.side_by_side import DrawnStep
from whyidle.analyze.jobs.summary import Peer, Row
from whyidle.analyze.results import DAMAGE
from whyidle.analyze.results.parts import PARTS
from whyidle.analyze.results.wording import brief, duration, listing

# Late ranks must be the last to arrive in this share of the steps; ranks that take turns have no culprit.
USUALLY = 2 / 3
# Ranks whose collectives per step differ by more play different roles, as pipeline stages do.
SAME_COLLECTIVES = 0.9
# Ranks that do the same work still arrive this share of a step apart.
LATE_SHARE = 0.05
# A function explains a delay if it is longer by this much of it.
EXPLAINING_SHARE = 0.5
# Its callers are longer too. The innermost with this much of the largest excess is to blame.
OWN_SHARE = 0.8
# If a recorded step is this many times the true one, the headline says that its times are recorded ones.
SLOWED = 1.2
MAX_DRAWN = 32
CANNOT = "Cannot tell which rank the others wait for"


@dataclass(eq=False)
class Rank:
    file: Path
    row: Row
    parts: dict[str, int]  # as recorded
    peer: Peer
    program_parts: dict[str, int]  # as its report's breakdown has them

    @property
    def steps(self) -> int:
        return len(self.peer.collective_ns)

    @property
    def collective_ns(self) -> int:
        """The rank's time in collectives in its median step, so that one stall makes no late rank."""
        return round(statistics.median(self.peer.collective_ns))

    @property
    def step_ns(self) -> int:
        return self.row.step_ns or self.row.window_ns or 0


@dataclass
class Excess:
    """What a late rank spends longer on than the others, in each step."""

    name: str  # of a function or a range; or, with `is_part`, of a part of the time
    ns: float
    is_part: bool = False


@dataclass
class Job:
    ranks: list[Rank]
    headline: str
    causes: dict[Rank, Excess | None] = field(default_factory=dict)  # its keys are the late ranks
    delay_ns: int = 0
    number: int = 0  # among the jobs of a batch

    @property
    def one_step(self) -> dict[Rank, DrawnStep]:
        """Each rank's picture of the kept step in which the ranks differ as much as they usually do."""
        kept = _by_step(self.ranks)[: min(len(rank.peer.last_steps) for rank in self.ranks)]
        if not kept or _obstacle(self.ranks):
            return {}
        by_spread = sorted(range(len(kept)), key=lambda step: max(kept[step]) - min(kept[step]))
        shown = sorted(self.ranks, key=lambda rank: rank not in self.causes)[:MAX_DRAWN]
        return {rank: rank.peer.last_steps[by_spread[len(kept) // 2]] for rank in self.ranks if rank in shown}


def find_late_ranks(ranks: list[Rank]) -> Job:
    if obstacle := _obstacle(ranks):
        return Job(ranks, f"{CANNOT}: {obstacle}.")
    ordered = sorted(ranks, key=lambda rank: rank.collective_ns)
    waits = [rank.collective_ns for rank in ordered]
    split = max(range(1, len(waits)), key=lambda at: waits[at] - waits[at - 1])
    late, others = ordered[:split], ordered[split:]
    each, least = " a step" if late[0].row.steps else "", LATE_SHARE * late[0].step_ns
    extremes = f"between {duration(waits[0])} and {duration(waits[-1])}{each} in collectives"
    if duration(waits[0]) == duration(waits[-1]):
        extremes = f"{duration(waits[0])}{each} in collectives"
    if waits[-1] - waits[0] <= least and not _take_turns(ranks, least):
        if len(ranks) < (ranks[0].row.world_size or 0) and waits[0] > least:
            return Job(
                ranks, f"{CANNOT}: these each spend {extremes}, and may all wait for one that is not here."
            )
        return Job(ranks, f"These ranks are balanced: none waits for another, and each spends {extremes}.")
    if not _usually_last(late, others) or waits[-1] - waits[0] <= least:
        return Job(ranks, f"{CANNOT}: it is another rank from step to step.")
    if waits[split] - waits[split - 1] <= least:
        return Job(ranks, f"{CANNOT}: none stands out. They spend {extremes}.")

    delay = round(statistics.median(waits[split:])) - waits[0]

    @functools.cache
    def usual_ns(name: str) -> float:
        """What the ranks that are on time spend on it in a step."""
        return statistics.median(r.peer.costs.get(name, r.parts.get(name, 0)) / r.steps for r in others)

    by_rank = sorted(late, key=lambda rank: rank.row.rank or 0)
    causes = {rank: _excess_of(rank, waits[split] - rank.collective_ns, usual_ns) for rank in by_rank}
    spend = (
        f"it spends {duration(waits[0])}"
        if split == 1
        else f"they spend at most {duration(waits[split - 1])}"
    )
    against = "or more for the others" if others[1:] else f"for rank {others[0].row.rank}"
    if late[0].step_ns > SLOWED * (late[0].row.true_step_ns or math.inf):
        against += ", under the profiler"
    headline = (
        f"The others wait for {name_ranks(list(causes))}: {spend}{each} in collectives, against "
        f"{duration(waits[split])} {against}."
    )
    return Job(ranks, " ".join([headline, *_explain(causes, each)]), causes, delay)


def name_ranks(ranks: list[Rank]) -> str:
    return f"{'ranks' if ranks[1:] else 'rank'} {listing([str(rank.row.rank) for rank in ranks])}"


def _obstacle(ranks: list[Rank]) -> str | None:
    rates = [rank.peer.collectives / rank.steps for rank in ranks]
    if not max(rates):
        return "these traces record no collectives"
    warnings = {code for rank in ranks for code in (rank.row.warnings or "").split()}
    if not warnings.isdisjoint(DAMAGE):
        return "a trace has lost events"
    if "different_steps" in warnings:
        return "they were profiled over different steps"
    return "they do not make the same collectives" if min(rates) < SAME_COLLECTIVES * max(rates) else None


def _by_step(ranks: list[Rank]) -> list[tuple[int, ...]]:
    """Match the ranks' steps from the last one back, as each may have set aside other slow first steps."""
    return list(zip(*(reversed(rank.peer.collective_ns) for rank in ranks), strict=False))


def _usually_last(late: list[Rank], others: list[Rank]) -> bool:
    steps = _by_step(late + others)
    return sum(max(step[: len(late)]) < min(step[len(late) :]) for step in steps) >= USUALLY * len(steps)


def _take_turns(ranks: list[Rank], least_ns: float) -> bool:
    return statistics.median(max(step) - min(step) for step in _by_step(ranks)) > 2 * least_ns


def _excess_of(rank: Rank, delay_ns: int, usual_ns: Callable[[str], float]) -> Excess | None:
    parts = {part: ns for part, ns in rank.parts.items() if part not in ("collective", "communication")}
    for times in (rank.peer.costs, parts):
        extra = {name: ns / rank.steps - usual_ns(name) for name, ns in times.items()}
        most = max(extra.values(), default=0)
        if most > EXPLAINING_SHARE * delay_ns:
            name = min((name for name in times if extra[name] >= OWN_SHARE * most), key=times.__getitem__)
            return Excess(name, extra[name], is_part=times is parts)
    return None


def _explain(causes: dict[Rank, Excess | None], each: str) -> list[str]:
    by_name: dict[str, dict[Rank, float]] = {}
    for rank, cause in causes.items():
        if cause:
            name = PARTS[cause.name].name if cause.is_part else brief(cause.name)
            by_name.setdefault(name, {})[rank] = cause.ns
    return [
        f"{'There' if len(late) == len(causes) else 'On ' + name_ranks(list(late))}, the time in {name} is "
        f"{duration(statistics.median(late.values()))}{each} longer."
        for name, late in list(by_name.items())[:3]
    ]
