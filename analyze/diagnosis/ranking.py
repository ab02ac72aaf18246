"""Chooses among the rules' candidates, and puts the most useful first."""

from collections import Counter
from dataclasses import replace

import numpy as np

from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import EXPLAINED_SHARE, Aim, Candidate
from whyidle.analyze.diagnosis.fixes import look_up
from whyidle.analyze.diagnosis.loop import Loop
from whyidle.analyze.events import intervals
from whyidle.analyze.events.frames import TOP_LEVEL
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.results import Fix
from whyidle.analyze.results.parts import CAUSES
from whyidle.analyze.results.wording import size
from whyidle.analyze.storage.arrays import Array

# More would bury the first.
MAX_WITH_A_GAIN = 4
# The rules judge the steps alone, which may be a small part of the loop.
LEAST_OF_LOOP = 0.01
# A specific finding goes before a general one when it wins about half as much.
GENERAL_WEIGHT = 0.45
# Gains this near each other are the same gain.
SAME_GAIN = 0.85
# Fixes, by id, that must not stand in one report. The one of the later finding is left out.
OPPOSITE_FIXES = [{"use_cpu", "move_to_gpu"}]


def rank(loop: Loop, found: list[Candidate]) -> list[Candidate]:
    for each in found:
        evidence = each.evidence
        each.located = evidence.locate(each.where)
        fixes = look_up(each.fixes, evidence.audiences + each.known, evidence.words | each.words)
        each.advice = [_with_free_memory(evidence, fix) for fix in fixes]
        # A rough replay has dropped waits that the program has, so it finds gains that the program would not.
        if each.edit and evidence.replay_is_rough and not each.is_of_whole_run:
            own_ns = sum(each.own_time.values()) or evidence.losses.get(each.id, each.saving_ns)
            each.saving_ns = min(each.saving_ns, own_ns)
    gaining = [each for each in found if each.saving_ns]
    causes = [each for each in gaining if each.aim == Aim.CAUSE and each.id in CAUSES]
    distinct = [each for each in gaining if each.share >= LEAST_OF_LOOP and not _is_one_cause(each, causes)]

    def usefulness(each: Candidate) -> float:
        # Code with no place is no more specific than small ops, and may well be the framework's own.
        is_among_ops = "dispatch" in (each.part, loop.balance.part) or bool(each.pause)
        # The other findings are about one rank, which cannot go faster while it waits for a late one.
        is_general = (each.aim == Aim.GENERAL and is_among_ops) or (
            loop.has_late_ranks and each.id != "late_rank"
        )
        return each.share * (GENERAL_WEIGHT if is_general else 1)

    ordered: list[Candidate] = []
    for each in sorted(_unexplained(distinct), key=usefulness, reverse=True):
        if not any(_repeats(each, earlier) for earlier in ordered):
            ordered.append(each)
    # While the GPU waits, quicker kernels are not the first thing to see to, unless they gain far more.
    idle = next((each for each in ordered if each.part != "compute"), None)
    if loop.balance.part != "compute" and idle and idle.share >= ordered[0].share / 2:
        ordered.sort(key=lambda each: each is not idle)
    remarks = [each for each in found if each not in gaining and not _is_named_better(each, ordered)]
    return _without_clashes(ordered)[:MAX_WITH_A_GAIN] + remarks


def _is_named_better(remark: Candidate, ordered: list[Candidate]) -> bool:
    return remark.id == "host_code" and any(_in_one_function(remark, each) for each in ordered)


def _with_free_memory(evidence: Evidence, fix: Fix) -> Fix:
    used, total = (
        evidence.events.number(f"machine.nvidia_smi.memory_{key}_mib") for key in ("used", "total")
    )
    if fix.id not in ("larger_batch", "larger_micro_batch") or used is None or not total:
        return fix
    free = f"Of the GPU's {size(total << 20)} of memory, {size(max(total - used, 0) << 20)} are free."
    return replace(fix, requires=f"{fix.requires} {free}".strip())


def _is_one_cause(function: Candidate, causes: list[Candidate]) -> bool:
    """A function whose gain is that of one cause in it is named as that cause, line by line."""
    gains: Counter[str] = Counter()
    for cause in causes:
        gains[cause.id] += cause.saving_ns * (
            cause.phase is function.phase and _in_one_function(function, cause)
        )
    is_replayed_away = function.stacks is not None
    return is_replayed_away and max(gains.values(), default=0) >= SAME_GAIN * function.saving_ns


def _in_one_function(one: Candidate, other: Candidate) -> bool:
    first, second = ((each.located.place.file, each.located.place.function) for each in (one, other))
    return first == second and first[1] not in (None, TOP_LEVEL)


def _repeats(later: Candidate, earlier: Candidate) -> bool:
    """Two causes in one place are two findings if their gains differ. A function covers all causes in it."""
    if later.phase is not earlier.phase or later.part == earlier.part == "compute":
        return False
    # Where a library runs the loop, every fault is on the same line. Yet each needs its own fix.
    if later.aim == earlier.aim == Aim.KNOWN_FAULT and later.id != earlier.id:
        return False
    is_function = Aim.FUNCTION in (later.aim, earlier.aim)
    here, there = later.located, earlier.located
    same_place = (here.text, here.place.stack) == (there.text, there.place.stack)
    covers = earlier.aim == Aim.FUNCTION or later.share >= SAME_GAIN * earlier.share
    gains_as_much = earlier.share >= SAME_GAIN * later.share
    return (same_place or (is_function and _in_one_function(later, earlier))) and covers and gains_as_much


def _without_clashes(ordered: list[Candidate]) -> list[Candidate]:
    """Leave out a fix that undoes an earlier finding's, and a finding that reads like an earlier one."""
    kept: list[Candidate] = []
    for each in ordered:
        given = {fix.id for earlier in kept for fix in earlier.advice}
        each.advice = [fix for fix in each.advice if not any({fix.id, id} in OPPOSITE_FIXES for id in given)]
        reads = (each.title, each.advice)
        if each.advice and reads not in [(earlier.title, earlier.advice) for earlier in kept]:
            kept.append(each)
    return kept


def _unexplained(found: list[Candidate]) -> list[Candidate]:
    """Leave out each finding whose time closer ones claim: syncs in a hook, say, once the hook is named."""
    claims = {each: _claim(each.evidence, each.edit) for each in found if each.edit}
    kept: list[Candidate] = []
    for each in sorted(found, key=lambda each: (-each.aim, -each.share)):
        evidence, claim = each.evidence, claims.get(each)
        if claim is not None and (claimed := evidence.host_ns(claim)):
            covered, gained = np.zeros(len(claim), bool), 0
            for closer in (other for other in kept if other.evidence is evidence and other.aim > each.aim):
                if closer in claims and (claims[closer] & claim).any():
                    covered |= claims[closer]
                    gained += closer.saving_ns
            share = evidence.host_ns(claim & covered) / claimed
            if share >= EXPLAINED_SHARE and gained >= EXPLAINED_SHARE * each.saving_ns:
                continue
        kept.append(each)
    return kept


def _claim(evidence: Evidence, edit: Edit) -> Array:
    """The segments of the host's timeline that an edit would remove, or mostly remove."""
    parts = intervals.batches(len(evidence.foreground.cause))
    return np.concatenate([edit.host_factor(evidence.graph, part) < 0.5 for part in parts])
