"""What limits the run. The first finding says so, and with none the largest loss does."""

from whyidle.analyze.diagnosis import no_help
from whyidle.analyze.diagnosis.balance import HEALTHY_SHARE, SYNC_RECOVERY
from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Aim, Candidate
from whyidle.analyze.diagnosis.loop import Loop
from whyidle.analyze.diagnosis.names import for_a_headline
from whyidle.analyze.diagnosis.places import WHOLE_SHARE
from whyidle.analyze.events.frames import TOP_LEVEL
from whyidle.analyze.results import TimeRow, Verdict
from whyidle.analyze.results.parts import LIMITS, PARTS, WAITING, WORK_CLASSES
from whyidle.analyze.results.wording import brief, percent, size


def decide(loop: Loop, ranked: list[Candidate], rows: list[TimeRow], notes: list[str]) -> Verdict:
    evidence, balance = loop.steps, loop.balance
    # Validation, say, blames no part, as it may well keep the GPU busy. Nor is a short pause worth an alarm.
    known = sum(row.ns for row in rows if row.state != "unprofiled")
    is_healthy = _computing_ns(rows) >= HEALTHY_SHARE * known
    blaming = (each for each in ranked if each.saving_ns and each.part)
    first = next((each for each in blaming if not (is_healthy and each.pause)), None)
    part = first.part if first and first.part and first.part != "compute" else balance.part
    if balance.weakness:
        label, headline = "inconclusive", f"This trace cannot say why the GPU is idle: {balance.weakness}"
    elif not evidence.has_device:
        label, headline = "no_gpu_activity", _without_gpu(evidence, ranked, rows)
    else:
        label = LIMITS[part].label
        blamed = _mostly_waiting(evidence, ranked, part) or (first if first and first.part == part else None)
        if outside := _outside_the_steps(evidence, ranked, part):
            steps = "is kept busy" if part == "compute" else f"waits because {_because(part, blamed)}"
            headline = f"{outside} In the rest, the GPU {steps}."
        elif part == "compute":
            headline = _busy(evidence, blamed, _computing_ns(rows))
        else:
            headline = _idle(evidence, part, balance.part, blamed, rows)
            if first and first.part == "compute" and first.because:
                headline += f" But there is more to gain while it computes, from {first.because}."
    if job := loop.job:
        is_the_answer = ranked and ranked[0].id == "late_rank"
        headline = job.headline if is_the_answer else f"{headline} {job.headline}"
    return Verdict(label, headline, evidence.device, no_help.sentences(loop, label), notes)


def _mostly_waiting(evidence: Evidence, ranked: list[Candidate], part: str) -> Candidate | None:
    """The finding of a wait for work within the steps, if that is most of this part."""
    waits = (each for each in ranked if each.id == WAITING.finding)
    return next(
        (each for each in waits if each.own_time.get(part, 0) > evidence.parts.get(part, 0) / 2), None
    )


def _computing_ns(rows: list[TimeRow]) -> int:
    return sum(row.ns for row in rows if row.part == "compute" and row.state == "busy")


def _outside_the_steps(evidence: Evidence, ranked: list[Candidate], part: str) -> str | None:
    """A sentence on a pause that the GPU's idle time is not blamed on, if it is the first thing to know."""
    for each in ranked:
        pause = each.pause
        if pause is None or each.part or pause.evidence:
            continue
        if (each is ranked[0] and each.saving_ns) or part == "compute" or pause.ns > evidence.loop_ns / 2:
            share = evidence.percent(pause.ns)
            if pause.kind is WAITING:
                return f"For {share} of the time the program waits for work, which is not slowness."
            doing = f"{pause.kind.name}{_at(each)}"
            return f"{share.capitalize()} of the time goes to {doing}, which was not profiled."
    return None


def _busy(evidence: Evidence, first: Candidate | None, compute: int) -> str:
    working = compute + evidence.parts.get("copy", 0)
    doing = f"computes {evidence.percent(compute)} of the time"
    if evidence.worthwhile(evidence.duration_ns - sum(evidence.losses.values()) - compute):
        doing = f"computes or copies {evidence.percent(working)} of the time"
    opening = f"The GPU is the limit: it {doing}"
    if first and first.because:
        return f"{opening}, but much of that is {first.because}."
    classes = evidence.gpu_work.classes if evidence.gpu_work else {}
    largest = next(iter(classes), "other")
    if largest == "other":
        return f"{opening}."
    return (
        f"{opening}, and {percent(classes[largest], sum(classes.values()))} of its work is "
        f"{WORK_CLASSES[largest]}."
    )


def _without_gpu(evidence: Evidence, ranked: list[Candidate], rows: list[TimeRow]) -> str:
    first = ranked[0] if ranked else None
    if first and first.id == "model_on_cpu":
        return f"The GPU does nothing: {first.because}."
    opening = "This trace has no GPU activity"
    if "truncated" in evidence.notice_codes:
        opening = "This file is cut short before any GPU activity"
    elif evidence.lost_device_events:
        opening = "The GPU was used, but its events are missing from this trace"
    elif evidence.gpu_use is not None:
        opening = (
            f"No kernels were recorded, but nvidia-smi shows the GPU in use {percent(evidence.gpu_use, 1)}"
        )
        if evidence.gpu_use >= HEALTHY_SHARE:
            return f"{opening} of the time, so it seldom waits for the CPU."
        opening += " of the time"
    elif evidence.has_only_samples:
        opening = "No profiler ran, so this capture does not show the GPU"
    elif held := evidence.gpu_memory_bytes:
        opening = f"The program holds {size(held)} on the GPU, but gave it no work while it was profiled"
    if not rows:
        return f"{opening}."
    if first and first.aim == Aim.KNOWN_FAULT and first.because:
        return f"{opening}. On the CPU, it is slow because {first.because}."
    if any(each.id == "unseen_gpu" for each in ranked):
        return f"{opening}, but the program waits for a GPU that it cannot show, such as Apple's."
    row = rows[0]
    if row.part == "host_code" and (waiting := _mostly_waiting(evidence, ranked, row.part)):
        return f"{opening}. For {evidence.percent(row.ns)} of the time, {waiting.because}."
    about_cause = (each for each in ranked if each.id == row.part and not each.own_time)
    found = next(about_cause, None) if row.finding is None else ranked[row.finding]
    is_function = found and found.stacks is not None
    title = PARTS[row.part].title if found and found.own_time and not is_function else row.title
    title = found.pause.kind.title if found and found.pause and not found.pause.evidence else title
    doing = title[0].lower() + title[1:] + ("" if is_function else _at(found))
    return f"{opening}; {evidence.percent(row.ns)} of the main thread's time goes to {doing}."


def _because(part: str, first: Candidate | None) -> str:
    if first and first.because:
        return first.because + (_at(first) if first.pause and not first.is_of_whole_run else "")
    return f"{LIMITS[part].because}{_at(first)}"


def _idle(evidence: Evidence, part: str, largest: str, first: Candidate | None, rows: list[TimeRow]) -> str:
    because = _because(part, first)
    is_pause = first is not None and first.pause is not None
    if largest == "compute" and first and not is_pause:
        loses = evidence.percent(first.saving_ns)
        return f"The GPU looks busy, but this program loses {loses} of its time because {because}."
    idle = sum(row.ns for row in rows if row.state == "idle")
    most = max((row.ns for row in rows if row.state == "idle"), default=0)
    is_main = (
        not first
        or first.share >= SYNC_RECOVERY * evidence.of_loop(most)
        or (part == largest and evidence.loop_ns == evidence.duration_ns)
    )
    reason = f"{'mainly' if is_main else 'in good part'} because {because}"
    state = f"is idle {evidence.percent(idle)}"
    if part in ("transfer", "communication"):
        state = f"computes only {evidence.percent(_computing_ns(rows))}"
    if not evidence.profiler_may_explain_idle:
        return f"The GPU {state} of the time, {reason}."
    removed = evidence.duration_ns - evidence.lightest.duration_ns
    least, as_recorded = max(idle - removed, 0) / (evidence.loop_ns - removed), evidence.of_loop(idle)
    if least > as_recorded / 2:
        slowdown = evidence.loop_ns / (evidence.loop_ns - removed)
        doubt = (
            f"The profiler may have made the program up to {slowdown:.1f} times as slow, but even without it "
            f"the GPU is idle {percent(least, 1)} or more."
        )
    else:
        doubt = (
            "But the profiler's own cost could be most of that idle time: without it, the GPU is idle "
            f"between {percent(least, 1)} and {percent(as_recorded, 1)}."
        )
    return (
        f"Under the profiler the GPU {state} of the time, {reason}. {doubt} To settle it, give the true "
        "step time with --step-time."
    )


def _at(found: Candidate | None) -> str:
    """The finding's place in a few words, if the fix is about that one place."""
    if not found or not (found.id in ("input", "host_code", "sync") or found.pause):
        return ""
    place = found.located.place
    # A script's top level says nothing, nor does an optimizer's closure; the sentence names the loader.
    code = None if place.function == TOP_LEVEL else place.code
    innermost = place.innermost if place.code else None
    names = (code, place.range, place.op, innermost)
    name = next((each for each in names if each and not each.startswith(("enumerate(", "Optimizer."))), None)
    much = "much of it " * (found.located.time.share_at_place < WHOLE_SHARE)
    if name == innermost and code is None and place.line:  # the user's line says more than a library's
        return f" ({much}at {brief(f'{place.file}:{place.line}', 70)})"
    if name is None or name.endswith(TOP_LEVEL):
        return ""
    return f" ({much}in {brief(for_a_headline(name), 70)})"
