"""Chooses among the rules' candidates, and puts the most useful first."""

from dataclasses import dataclass

import numpy as np

from whyidle.analyze.diagnosis import examples, lines
from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Aim, Candidate
from whyidle.analyze.events import intervals
from whyidle.analyze.parts import CAUSES
from whyidle.analyze.results import Finding, Place
from whyidle.analyze.storage.arrays import Array
from whyidle.analyze.wording import percent

# More would bury the first.
MAX_WITH_A_GAIN = 4
# A specific finding goes before a general one when it wins about half as much.
GENERAL_WEIGHT = 0.45
# A sync or a free that exposes the host's work is the cheaper thing to mend, so it goes first on a near tie.
DRAIN_WEIGHT = 1.35
# A finding says nothing new when closer ones remove this much of the time that it would, and gain this much
# too.
EXPLAINED_SHARE = 0.7
# Gains this near each other are the same gain.
SAME_GAIN = 0.85


@dataclass(eq=False)
class Ranked:
    finding: Finding
    candidate: Candidate

    @property
    def part(self) -> str | None:
        """What limits the run if this comes first."""
        return self.candidate.part or (self.finding.id if self.finding.id in CAUSES else None)


def rank(evidence: Evidence, candidates: list[Candidate], limit: str) -> list[Ranked]:
    """`limit` is the part that the figures alone blame."""
    found = [Ranked(_finding(evidence, candidate), candidate) for candidate in candidates]
    gaining = [each for each in found if each.finding.saving_ns]
    # A cause that lies in one function is named as that cause.
    causes = [each for each in gaining if each.candidate.aim == Aim.CAUSE and each.finding.id in CAUSES]
    distinct = [
        each
        for each in gaining
        if each.candidate.aim != Aim.FUNCTION or not any(_repeats(each, cause) for cause in causes)
    ]

    def usefulness(each: Ranked) -> float:
        # Code with no place is no more specific than small ops, and may well be the framework's own.
        is_general = each.candidate.aim == Aim.GENERAL and (each.part == "dispatch" or limit == "dispatch")
        weight = GENERAL_WEIGHT if is_general else 1
        if each.part == limit and limit in ("sync", "memory"):
            weight = DRAIN_WEIGHT
        return weight * each.finding.saving_ns

    ordered: list[Ranked] = []
    for each in sorted(_unexplained(evidence, distinct), key=usefulness, reverse=True):
        if not any(_repeats(each, earlier) for earlier in ordered):
            ordered.append(each)
    # While the GPU waits, quicker kernels are not the first thing to see to.
    if limit != "compute" and (idle := next((each for each in ordered if each.part != "compute"), None)):
        ordered.sort(key=lambda each: each is not idle)
    chosen = ordered[:MAX_WITH_A_GAIN] + [each for each in found if each not in gaining]
    for each in chosen:
        each.finding.example = examples.find(evidence, each.candidate.where, each.part)
    return chosen


def _repeats(later: Ranked, earlier: Ranked) -> bool:
    """Two causes in one place are two findings if their gains differ. A function covers all causes in it."""
    if earlier.candidate.is_alternative:
        return False
    covers = earlier.candidate.aim == Aim.FUNCTION or _says_as_much(later, earlier)
    return covers and _says_as_much(earlier, later)


def _says_as_much(one: Ranked, other: Ranked) -> bool:
    first, second = one.finding, other.finding
    in_one_function = first.place.function not in (None, "<module>") and first.place.code == second.place.code
    is_function = Aim.FUNCTION in (one.candidate.aim, other.candidate.aim)
    same_place = (first.where, first.place.stack) == (second.where, second.place.stack) or (
        is_function and in_one_function
    )
    return same_place and first.saving_ns >= SAME_GAIN * second.saving_ns


def _unexplained(evidence: Evidence, found: list[Ranked]) -> list[Ranked]:
    """Leave out each finding whose time closer ones claim: syncs in a hook, say, once the hook is named."""
    kept: list[tuple[Ranked, Array | None]] = []
    for each in sorted(found, key=lambda each: (-each.candidate.aim, -each.finding.saving_ns)):
        claim = _claim(evidence, each.candidate)
        if claim is not None and (claimed := evidence.host_ns(claim)):
            covered, gained = np.zeros(len(claim), bool), 0
            for closer, theirs in kept:
                if (
                    theirs is not None
                    and closer.candidate.aim > each.candidate.aim
                    and (theirs & claim).any()
                ):
                    covered |= theirs
                    gained += closer.finding.saving_ns
            share = evidence.host_ns(claim & covered) / claimed
            if share >= EXPLAINED_SHARE and gained >= EXPLAINED_SHARE * each.finding.saving_ns:
                continue
        kept.append((each, None if each.candidate.is_alternative else claim))
    return [each for each, _ in kept]


def _claim(evidence: Evidence, candidate: Candidate) -> Array | None:
    """The segments of the host's timeline that its fix would remove, or mostly remove."""
    if candidate.edit is None:
        return None
    parts = intervals.batches(len(evidence.foreground.cause))
    return np.concatenate([candidate.edit.host_factor(evidence.graph, part) < 0.5 for part in parts])


def _finding(evidence: Evidence, candidate: Candidate) -> Finding:
    where, saving, basis = candidate.where, candidate.saving_ns, candidate.basis
    exact_lines = "frames_are_call_sites" in evidence.facts
    place, line = (Place(), where) if isinstance(where, str) else where.place(exact_lines)
    if not isinstance(where, str) and lines.add_line(place, where, evidence.sampled_functions):
        line = lines.describe(place)
    loss = evidence.losses.get(candidate.id, saving)
    if saving and candidate.edit and evidence.replay_is_rough:
        # The replay has dropped waits that the program has, so it finds gains that the program would not.
        saving = min(saving, loss)
        basis += " Rough: the replay leaves out waits that this trace does not explain."
    elif candidate.id != "sync" and evidence.worthwhile(saving - loss):
        basis += " That is more than the wait itself, as the CPU could then run ahead and hide other work."
    if saving and candidate.edit and evidence.profiler_may_explain_idle:
        lightest = evidence.lightest
        least = percent(lightest.saving(candidate.edit), lightest.duration_ns)
        basis += f" This is the profiled run's gain; with a usual profiler's cost taken out, it is {least}."
    steps = evidence.window.steps
    return Finding(
        id=candidate.id,
        title=candidate.title,
        summary=candidate.summary,
        where=line,
        fix=candidate.fix,
        saving_ns=saving,
        saving_per_step_ns=saving // steps if steps else None,
        basis=basis.strip(),
        place=place,
        share=round(evidence.share(saving), 4),
    )
