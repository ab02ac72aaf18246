"""What the whole run shows that its few profiled steps do not: validation, checkpoints and other pauses."""

from collections.abc import Iterator

from whyidle.analyze.diagnosis.evidence import WORTHWHILE_SHARE, Evidence
from whyidle.analyze.diagnosis.findings.candidate import Candidate
from whyidle.analyze.diagnosis.loop import Pause
from whyidle.analyze.diagnosis.names import is_named_function
from whyidle.analyze.parts import CHECKPOINTS, OTHER_PAUSES, SLOW_BATCHES, VALIDATION, WAITING
from whyidle.analyze.wording import brief, count, duration

# A pause that a few samples saw once is too little to go on.
SHORTEST_NS = 300_000_000
# The fixes, and the end of "The GPU is idle mainly because ...".
ADVICE = {
    VALIDATION: (["validate_less", "validate_faster"], ""),
    CHECKPOINTS: (["save_less", "save_in_background"], "the program stops to save checkpoints"),
    SLOW_BATCHES: (["persistent_workers"], "it waits for a slow batch now and then"),
    OTHER_PAUSES: (["cheaper_code", "run_elsewhere"], "the program pauses between steps"),
}
FROM_THE_CLOCK = "This is from the whole run's clock, spread over its steps, and not from a replay."


def pauses(evidence: Evidence) -> Iterator[Candidate]:
    for pause in evidence.loop.pauses:
        if pause.part.ns < SHORTEST_NS or evidence.loop.share(pause.ns) < WORTHWHILE_SHARE:
            continue
        if pause.kind is WAITING:
            yield _waiting_for_work(evidence, pause)
            continue
        fixes, because = ADVICE[pause.kind]
        summary = (
            f"{count(pause.part.count or 1, 'pause')} between steps took {duration(pause.part.ns)} in all, "
            f"which is {evidence.percent(pause.ns)} of the time."
        )
        # The fix for other code is to change that code, so it gains what that one place takes.
        for time in pause.time.by_place() if pause.kind is OTHER_PAUSES else [pause.time]:
            found = Candidate(
                pause.kind.finding,
                pause.kind.title,
                summary,
                fixes,
                time,
                saving_ns=pause.ns,
                basis=f"If these pauses took no time. {FROM_THE_CLOCK}",
                part=None if pause.may_use_gpu else pause.kind.cause,
                because=because,
                pause=pause,
            )
            if pause.kind is OTHER_PAUSES and 0 < time.total < 0.99 * pause.part.ns:
                found.saving_ns = pause.ns * time.total // pause.part.ns
                found.summary += f" This place took {duration(time.total)} of that."
                found.basis = f"If this place took no time. {FROM_THE_CLOCK}"
            if pause.kind is OTHER_PAUSES and time.function and is_named_function(time.function):
                found.title += f", in {brief(time.function.function or '', 60)}()"
            if evidence.loop.share(found.saving_ns) >= WORTHWHILE_SHARE:
                yield found


def _waiting_for_work(evidence: Evidence, pause: Pause) -> Candidate:
    summary = (
        f"For {evidence.percent(pause.ns)} of the time the program waits for requests or input from outside, "
        "which is not slowness. Faster code would only shorten each answer."
    )
    return Candidate(WAITING.finding, WAITING.title, summary, ["more_requests"], pause.time, pause=pause)
