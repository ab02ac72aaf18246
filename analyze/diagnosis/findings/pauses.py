"""What the whole run shows that its few profiled steps do not: validation, checkpoints and other pauses."""

import re
from collections.abc import Iterator
from dataclasses import replace

from whyidle.analyze.diagnosis.evidence import WORTHWHILE_SHARE, Evidence
from whyidle.analyze.diagnosis.findings import waits
from whyidle.analyze.diagnosis.findings.candidate import Aim, Candidate
from whyidle.analyze.diagnosis.loop import Pause
from whyidle.analyze.diagnosis.names import is_named_function
from whyidle.analyze.diagnosis.places import TimeByStack
from whyidle.analyze.results.parts import (
    CHECKPOINTS,
    COLLECTIONS,
    OTHER_PAUSES,
    SLOW_BATCHES,
    VALIDATION,
    WAITING,
)
from whyidle.analyze.results.wording import brief, count, duration
from whyidle.analyze.whole_run.waits import follow

# A pause that a few samples saw once is too little to go on.
SHORTEST_NS = 300_000_000
# A pause needs no finding of its own once closer ones gain this share of it.
EXPLAINED_SHARE = 0.7
# The fixes, and the end of "The GPU is idle mainly because ...".
ADVICE = {
    VALIDATION: (["validate_less", "validate_faster"], ""),
    CHECKPOINTS: (["save_less", "save_in_background"], "the program stops to save checkpoints"),
    COLLECTIONS: (["freeze_gc", "rarer_gc"], "Python keeps stopping to collect garbage"),
    SLOW_BATCHES: (["deeper_prefetch", "persistent_workers"], "it waits for a slow batch now and then"),
    OTHER_PAUSES: (["cheaper_code", "run_elsewhere"], "the program pauses between steps"),
}
# Samples do not see into these calls, so they are known by the text of their line.
NEEDLESS_CALLS = {r"(^|\bgc\.)collect\(": "no_gc_collect", r"\bempty_cache\(": "no_empty_cache"}
FROM_THE_CLOCK = "This is from the whole run's clock, spread over its steps, and not from a replay."


def pauses(evidence: Evidence) -> Iterator[Candidate]:
    for pause in evidence.loop.pauses:
        if pause.part.ns < SHORTEST_NS or evidence.loop.share(pause.ns) < WORTHWHILE_SHARE:
            continue
        if pause.kind is WAITING:
            yield _waiting_for_work(evidence, pause)
            continue
        closer = [each for each in evidence.of_phases if each.pause is pause]
        if not pause.rows:
            followed = waits.explain(evidence, follow(pause.part.moments).waits, pause.ns)
            closer = [in_pause(each, pause, 1) for _, each in followed]
        closer = [each for each in closer if not 0 < evidence.loop.share(each.saving_ns) < WORTHWHILE_SHARE]
        yield from closer
        if sum(each.saving_ns for each in closer) < EXPLAINED_SHARE * pause.ns:
            yield from _as_a_whole(evidence, pause, closer)


def in_pause(found: Candidate, pause: Pause, scale: float) -> Candidate:
    """A candidate from a pause's own trace or samples, for the report on the whole loop."""
    validates = pause.kind is VALIDATION
    return replace(
        found,
        title=found.title + ", in validation" * validates,
        summary="This is in a phase between the training steps. " * (not validates) + found.summary,
        fixes=found.fixes + ["validate_less"] * (validates and found.saving_ns > 0),
        where=getattr(found, "located", found.where),
        change=None,
        own_time={},
        stacks=None,
        pause=pause,
        saving_ns=round(found.saving_ns * scale),
    )


def _as_a_whole(evidence: Evidence, pause: Pause, closer: list[Candidate]) -> Iterator[Candidate]:
    fixes, because = ADVICE[pause.kind]
    summary = (
        f"{count(pause.part.count or 1, 'pause')} between steps took {duration(pause.part.ns)} in all, "
        f"which is {evidence.percent(pause.ns)} of the time."
    )
    if pause.kind is COLLECTIONS:
        summary += " Python starts them by itself, and the more objects it holds, the longer each takes."
    named = {evidence.locate(each.where).place.function for each in closer if each.saving_ns}
    # The fix for other code is to change that code, so it gains what that one place takes.
    for time in pause.time.by_place() if pause.kind is OTHER_PAUSES else [pause.time]:
        found = Candidate(
            pause.kind.finding,
            pause.kind.title,
            summary,
            fixes,
            "Python's garbage collector" if pause.kind is COLLECTIONS else time,
            saving_ns=pause.ns,
            basis=f"If these pauses took no time. {FROM_THE_CLOCK}",
            aim=Aim.GENERAL if named else Aim.CAUSE,
            part=None if pause.may_use_gpu else pause.kind.cause,
            because=because,
            pause=pause,
        )
        if pause.kind is OTHER_PAUSES:
            _narrow_to_place(evidence, found, pause, time)
        is_named = pause.kind is OTHER_PAUSES and time.function and time.function.function in named
        if evidence.loop.share(found.saving_ns) >= WORTHWHILE_SHARE and not is_named:
            yield found


def _narrow_to_place(evidence: Evidence, found: Candidate, pause: Pause, time: TimeByStack) -> None:
    if 0 < time.total < 0.99 * pause.part.ns:
        found.saving_ns = pause.ns * time.total // pause.part.ns
        found.summary += f" This place took {duration(time.total)} of that."
        found.basis = f"If this place took no time. {FROM_THE_CLOCK}"
    if time.function and is_named_function(time.function):
        found.title += f", in {brief(time.function.function or '', 60)}()"
    if time.mostly(lambda label: label.role == "framework") and pause.may_use_gpu:
        found.fixes = ["fewer_model_calls"]
    line = evidence.locate(time).place.text or ""
    found.fixes = [fix for call, fix in NEEDLESS_CALLS.items() if re.search(call, line)] or found.fixes


def _waiting_for_work(evidence: Evidence, pause: Pause) -> Candidate:
    summary = (
        f"For {evidence.percent(pause.ns)} of the time the program waits for requests or input from outside, "
        "which is not slowness. Faster code would only shorten each answer."
    )
    return Candidate(WAITING.finding, WAITING.title, summary, ["more_requests"], pause.time, pause=pause)
