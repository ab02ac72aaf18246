"""What a phase's samples show by themselves: for a pause, and for steps that no profiler recorded."""

import re
from collections import Counter
from collections.abc import Iterator

from whyidle.analyze.diagnosis.evidence import WORTHWHILE_SHARE, Evidence
from whyidle.analyze.diagnosis.findings import host_code, over_time, waits
from whyidle.analyze.diagnosis.findings.candidate import EXPLAINED_SHARE, Aim, Candidate, amount
from whyidle.analyze.diagnosis.loop import Phase
from whyidle.analyze.diagnosis.names import is_named_function
from whyidle.analyze.diagnosis.places import TimeByStack
from whyidle.analyze.replay.from_samples import by_cause
from whyidle.analyze.results import parts
from whyidle.analyze.results.wording import brief, count, duration
from whyidle.analyze.whole_run import activities
from whyidle.analyze.whole_run.waits import Wait, follow

# A pause that a few samples saw once is too little to go on.
SHORTEST_NS = 300_000_000
# The fixes, and the end of "The GPU is idle mainly because ...".
ADVICE = {
    parts.VALIDATION: (["validate_less", "validate_faster"], ""),
    parts.CHECKPOINTS: (["save_less", "save_in_background"], "the program stops to save checkpoints"),
    parts.COLLECTIONS: (["freeze_gc", "rarer_gc"], "Python keeps stopping to collect garbage"),
    parts.SLOW_BATCHES: (["deeper_prefetch", "persistent_workers"], "it waits for a slow batch now and then"),
    parts.OTHER_PAUSES: (["cheaper_code", "run_elsewhere"], "the program pauses between steps"),
    parts.SLOW_STEPS: (["cheaper_code", "run_elsewhere", "record_later"], ""),
}
# Samples do not see into these calls, so each is known by the text of its line: its finding, fixes and name.
NEEDLESS_CALLS = {
    r"(^|\bgc\.)collect\(": ("garbage_collection", ["no_gc_collect", "cheaper_collections"], "gc.collect()"),
    r"\bempty_cache\(": ("memory", ["no_empty_cache"], "empty_cache()"),
}
FROM_THE_CLOCK = "This is from the whole run's clock, spread over its steps, and not from a replay."


def find(steps: Evidence, phase: Phase, traced: list[Candidate] | None) -> list[Candidate]:
    """`traced` is what the phase's own trace gave, if it has one. Gains are in the time of `steps`."""
    if phase.kind is parts.STEPS:
        return [] if traced is not None else list(_in_steps(steps, phase))
    if not phase.kind.finding or phase.sampled.ns < SHORTEST_NS or steps.of_loop(phase.ns) < WORTHWHILE_SHARE:
        return []
    if phase.kind is parts.SLOW_STEPS and over_time.growing_steps(steps):  # that finding has this time
        return []
    if phase.kind is parts.WAITING:
        how = (
            "the program waits for requests or input from outside. Faster code would only shorten each answer"
        )
        return [host_code.waiting_for_work(steps, phase.ns, how, phase.time)]
    followed = follow(phase.sampled.moments).waits if traced is None else []
    followed = [wait for wait in followed if not (wait.side and wait.side.rests_on_single_samples)]
    found = [each for _, each in waits.explain(steps, followed, phase.ns)]
    for each in found:
        each.title += phase.kind.in_title
    gained = sum(each.share for each in traced or []) + steps.of_loop(sum(each.saving_ns for each in found))
    if gained >= EXPLAINED_SHARE * steps.of_loop(phase.ns):
        return found
    named = {steps.locate(each.where).place.function for each in traced or found if each.saving_ns}
    return found + list(_as_a_whole(steps, phase, named))


def _as_a_whole(steps: Evidence, pause: Phase, named: set[str | None]) -> Iterator[Candidate]:
    """`named` has the functions that closer findings blame."""
    kind, whole = pause.kind, pause.sampled
    fixes, because = ADVICE[kind]
    summary = (
        f"{count(whole.count or 1, 'pause')} between steps took {duration(whole.ns)} in all, which is "
        f"{steps.percent(pause.ns)} of the time."
    )
    what = "these pauses"
    if kind is parts.SLOW_STEPS:
        what = "that code"
        summary = f"Code that none of the recorded steps ran takes {amount(steps, pause.ns)}."
    if kind is parts.COLLECTIONS:
        summary += " Python starts them by itself, and the more objects it holds, the longer each takes."
    # The fix for other code is to change that code, so it gains what that one place takes.
    is_other_code = kind in (parts.OTHER_PAUSES, parts.SLOW_STEPS)
    for time in pause.time.by_place() if is_other_code else [pause.time]:
        found = Candidate(
            kind.finding,
            kind.title,
            summary,
            fixes,
            "Python's garbage collector" if kind is parts.COLLECTIONS else time,
            saving_ns=pause.ns,
            basis=f"If {what} took no time. {FROM_THE_CLOCK}",
            aim=Aim.GENERAL if named else Aim.CAUSE,
            part=None if pause.may_use_gpu else kind.cause,
            because=because,
        )
        if not is_other_code:
            yield found
        elif not (time.function and time.function.function in named):
            yield _narrowed(found, pause, time, "environments" in steps.audiences)


def _narrowed(found: Candidate, pause: Phase, time: TimeByStack, acts: bool) -> Candidate:
    if 0 < time.total < 0.99 * pause.time.total:
        found.saving_ns = pause.ns * time.total // pause.time.total
        found.summary += (
            f" This place took {duration(pause.sampled.ns * time.total / pause.time.total)} of that."
        )
        found.basis = f"If this place took no time. {FROM_THE_CLOCK}"
    if time.function and is_named_function(time.function):
        found.title += f", in {brief(time.function.function or '', 60)}()"
    if time.mostly(lambda label: label.role == "framework") and pause.may_use_gpu:
        found.fixes = ["more_environments" if acts else "more_inputs"]
    return _if_needless(found, time)


def _if_needless(found: Candidate, time: TimeByStack) -> Candidate:
    for pattern, (id, fixes, call) in NEEDLESS_CALLS.items():
        if re.search(pattern, (time.line and time.line.text) or ""):
            found.id, found.fixes, found.aim = id, list(fixes), Aim.KNOWN_FAULT
            found.title, found.because = f"{call} in the loop", f"the loop calls {call}"
    return found


def _in_steps(evidence: Evidence, phase: Phase) -> Iterator[Candidate]:
    scale = phase.ns / max(phase.sampled.stacks.total(), 1)
    explained: list[Wait] = []
    for wait, found in waits.explain(evidence, evidence.waits, phase.ns):
        found.own_time = {found.part or "host_code": found.saving_ns}
        explained.append(wait)
        if evidence.worthwhile(found.saving_ns):
            yield found
    left = phase.sampled.stacks - sum((wait.stacks for wait in explained), Counter())
    # Where a run has steps, its waits for work are a phase of their own.
    if not (evidence.run and evidence.run.rows) and not any(map(activities.trains, left)):
        idle = Counter({stack: ns for stack, ns in left.items() if activities.is_waiting(stack)})
        if evidence.worthwhile(ns := round(scale * idle.total())):
            how = "the program is blocked, and was not seen training, so it seems to wait for requests"
            yield host_code.waiting_for_work(evidence, ns, how, TimeByStack.of_samples(idle), in_steps=True)
            left -= idle
    unexplained = by_cause(left)
    for cause in ("input", "host_code"):
        # The model's own work is among the other code here, so no place may stand for the rest.
        for time in TimeByStack.of_samples(unexplained[cause]).by_place(whole_share=1):
            ns = evidence.parts.get(cause, 0) * time.total // max(evidence.sampled_in[cause].total(), 1)
            if evidence.worthwhile(ns):
                yield _if_needless(_code_at(evidence, cause, time, ns), time)


def _code_at(evidence: Evidence, cause: str, time: TimeByStack, ns: int) -> Candidate:
    if cause == "input":
        summary = f"The main thread spends {amount(evidence, ns)} on the next batch."
        found = Candidate("input", "Data loading", summary, ["load_ahead", "cheaper_samples"], time)
    else:
        found = host_code.at_place(evidence, time, ns)
        found.title = host_code.in_words(time)
    found.own_time, found.change = {found.id: ns}, None
    if found.fixes == ["record_ops"]:
        found.title = "The model's own work"
        found.summary += " Samples cannot tell launching from computing, or from waiting for a GPU."
    else:
        found.saving_ns, found.basis = ns, f"If that code took no time. {waits.FROM_SAMPLES}"
    return found
