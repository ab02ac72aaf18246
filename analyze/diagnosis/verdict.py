"""What limits the run, in a sentence, and what to bear in mind about that."""

from dataclasses import dataclass

from whyidle.analyze.diagnosis import notes
from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Aim
from whyidle.analyze.diagnosis.places import in_plain_words
from whyidle.analyze.diagnosis.ranking import Ranked
from whyidle.analyze.parts import PARTS, WORK_CLASSES, Limit
from whyidle.analyze.replay.what_if import SCENARIOS
from whyidle.analyze.results import Finding, Verdict
from whyidle.analyze.wording import brief, count, percent

# At this share of time computing, no fix on the host is worth an alarm.
HEALTHY_SHARE = 0.85
# Below that, the device still limits the run if it mostly computes and no one loss is this large.
MOSTLY_COMPUTING_SHARE = 0.7
LIMITING_SHARE = 0.1
# Syncs are the limit when removing them wins back this much of what removing the largest cause would.
SYNC_RECOVERY = 0.75
# With fewer activities and fewer steps than these, one slow call decides everything.
MIN_ACTIVITIES = 8
MIN_STEPS = 3
# With the GPU's records missing for this share of the time, the rest may not be typical.
UNSEEN_SHARE = 0.2
# A cause that takes this many times as long limits the run, whatever the GPU did meanwhile.
SEEN_FACTOR = 2
# A change that gains less than this is not worth its trouble.
NO_HELP_SHARE = 0.1

RECORD_AGAIN = "Record a few steady steps with `whyidle run -- COMMAND`."


@dataclass
class Judgement:
    """What the figures alone say."""

    label: str
    part: str = ""  # the one that limits the run
    weakness: str = ""  # why the trace is inconclusive


def limit(evidence: Evidence) -> Judgement:
    other = evidence.facts.get("other_accelerator")
    # Its work may be listed as kernels, but no call of CUDA's or HIP's launches those.
    if other and not any(device.extent.linked_kernels for device in evidence.devices):
        return Judgement(
            "inconclusive", weakness=f"it is of {other}, and whyidle reads only NVIDIA's and AMD's GPUs."
        )
    if not evidence.has_device:
        return Judgement("no_gpu_activity")
    losses = evidence.losses
    largest = max(losses, key=lambda name: losses[name])
    computing = evidence.share(evidence.duration_ns - sum(losses.values()))
    if computing >= HEALTHY_SHARE or (
        computing >= MOSTLY_COMPUTING_SHARE and evidence.share(losses[largest]) < LIMITING_SHARE
    ):
        return Judgement("gpu_bound", "compute")
    # Pauses of the device cost nothing while it would wait for the host anyway.
    if largest == "device_wait":
        costs = losses | {largest: evidence.gain(largest)}
        largest = max(costs, key=lambda name: costs[name])
    if weakness := _weakness(evidence, largest):
        return Judgement("inconclusive", weakness=weakness)
    # Host work that the device could have overlapped is exposed by whatever drains its queue.
    if largest in ("dispatch", "host_code"):
        drains = max(["sync", "memory"] if evidence.spans.has("free") else ["sync"], key=evidence.gain)
        if evidence.gain(drains) >= max(
            SYNC_RECOVERY * evidence.gain(largest), LIMITING_SHARE * evidence.duration_ns
        ):
            largest = drains
    return Judgement(_limit(largest).label, largest)


def _limit(part: str) -> Limit:
    limit = PARTS[part].limit
    assert limit, "a trace that is mostly the profiler's work, or unexplained, is inconclusive"
    return limit


def _weakness(evidence: Evidence, largest: str) -> str | None:
    [(activities,)] = evidence.db.ask("diagnosis/evidence.activities").fetchall()
    steps = evidence.window.steps or 0
    unseen = evidence.program.unseen_ns
    if largest == "unknown":
        is_outweighed = unseen > evidence.losses[largest] / 2
    else:
        is_outweighed = (
            evidence.unseen_share >= UNSEEN_SHARE and evidence.losses[largest] < SEEN_FACTOR * unseen
        )
    if is_outweighed:
        seen_ns = evidence.window.duration_ns - evidence.recorded.unseen_ns
        return (
            f"it lacks the GPU's records for {percent(evidence.unseen_share, 1)} of the time. In the rest, "
            f"the GPU computes {percent(evidence.recorded.parts.get('compute', 0), seen_ns)}. {RECORD_AGAIN}"
        )
    if activities < MIN_ACTIVITIES and steps < MIN_STEPS and largest != "warmup":
        return (
            f"its window has too little GPU work ({count(activities, 'activity', 'activities')}). "
            f"{RECORD_AGAIN}"
        )
    if largest == "unknown" and evidence.duration_ns > evidence.window.duration_ns:
        return "its steps are much shorter than the true step. Record more of them, or check `--step-time`."
    if largest == "unknown":
        return f"it lacks the CPU calls that launched the GPU's work. {RECORD_AGAIN}"
    if largest == "profiler":
        return "most of the idle time is the profiler's own work. Record more steps, with stacks off."
    return None


def judge(evidence: Evidence, by_figures: Judgement, ranked: list[Ranked]) -> Verdict:
    """If the first finding is about another part than the figures alone blame, the verdict follows it."""
    first = ranked[0] if ranked and ranked[0].finding.saving_ns and ranked[0].part else None
    label, part = by_figures.label, by_figures.part
    if part and first and first.part and first.part != "compute":
        label, part = _limit(first.part).label, first.part
    if label == "inconclusive":
        headline = f"This trace cannot say why the GPU is idle: {by_figures.weakness}"
    elif label == "no_gpu_activity":
        headline = _without_gpu(evidence, ranked)
    elif label == "gpu_bound":
        headline = _busy(evidence, first)
    else:
        headline = _idle(evidence, part, by_figures.part, first if first and first.part == part else None)
    return Verdict(label, headline, evidence.device, _will_not_help(evidence, label), notes.collect(evidence))


def _busy(evidence: Evidence, first: Ranked | None) -> str:
    total, compute = evidence.duration_ns, evidence.parts.get("compute", 0)
    working = total - sum(evidence.losses.values())
    doing = f"computes {percent(compute, total)}"
    if evidence.worthwhile(working - compute):
        doing = f"computes, or copies within its own memory, {percent(working, total)}"
    opening = f"The GPU is the limit: it {doing} of the time"
    if first and first.candidate.because:
        return f"{opening}, but much of that is {first.candidate.because}."
    classes = evidence.gpu_work.classes if evidence.gpu_work else {}
    largest = next(iter(classes), "other")
    if largest == "other":
        return f"{opening}."
    return (
        f"{opening}, and {percent(classes[largest], sum(classes.values()))} of its work is "
        f"{WORK_CLASSES[largest]}."
    )


def _without_gpu(evidence: Evidence, ranked: list[Ranked]) -> str:
    if ranked and ranked[0].finding.id == "model_on_cpu":
        return f"The GPU does nothing: {ranked[0].candidate.because}."
    opening = "This trace has no GPU activity"
    if evidence.lost_device_events:
        opening = "The GPU was used, but its events are missing from this trace"
    elif evidence.facts.get("profiler.engine") == "samples":
        opening = "No profiler ran, so this capture does not show the GPU"
    if not (parts := evidence.parts):
        return f"{opening}."
    if ranked and ranked[0].candidate.aim == Aim.KNOWN_FAULT and ranked[0].candidate.because:
        return f"{opening}. On the CPU, it is slow because {ranked[0].candidate.because}."
    largest = max(parts, key=lambda name: parts[name])
    share = percent(parts[largest], evidence.duration_ns)
    found = next((each.finding for each in ranked if each.finding.id == largest), None)
    return f"{opening}; {share} of the main thread's time goes to {PARTS[largest].name}{_at(found)}."


def _idle(evidence: Evidence, part: str, largest: str, first: Ranked | None) -> str:
    total, busy = evidence.duration_ns, evidence.busy_ns + evidence.program.unseen_ns
    because = first.candidate.because if first else ""
    because = because or f"{_limit(part).because}{_at(first.finding if first else None)}"
    if largest == "compute" and first:
        return (
            f"The GPU looks busy, but this program loses {percent(first.finding.share, 1)} of its time "
            f"because {because}."
        )
    is_main = (
        not first or part == largest or first.finding.saving_ns >= SYNC_RECOVERY * evidence.losses[largest]
    )
    reason = f"{'mainly' if is_main else 'in good part'} because {because}"
    if part in ("transfer", "communication"):
        state = f"computes only {percent(evidence.parts.get('compute', 0), total)}"
    else:
        state = f"is idle {percent(total - busy, total)}"
    if not evidence.profiler_may_explain_idle:
        return f"The GPU {state} of the time, {reason}."
    least = evidence.lightest.duration_ns
    return (
        f"Under the profiler the GPU {state} of the time, {reason}. But the profiler's own cost could be "
        "most of that idle time: without it, the GPU is idle between "
        f"{percent(max(least - busy, 0), least)} and {percent(total - busy, total)}. To settle it, give the "
        "true step time with --step-time."
    )


def _at(finding: Finding | None) -> str:
    if not finding or finding.id not in ("input", "host_code", "sync"):
        return ""
    place = finding.place
    # A script's top level says nothing, nor does an optimizer's closure; the sentence names the loader.
    names = (place.code, place.range, place.op, place.innermost if place.code else None)
    telling = (
        n
        for n in names
        if n and not n.endswith("<module>") and not n.startswith(("enumerate(", "Optimizer."))
    )
    name = next(telling, None)
    return f" (in {brief(in_plain_words(name), 70)})" if name else ""


def _will_not_help(evidence: Evidence, label: str) -> list[str]:
    if label in ("no_gpu_activity", "inconclusive", "warmup") or evidence.replay_is_rough:
        return []

    def at_most(share: float) -> str:
        return f"at most {percent(max(share, 0.01), 1)}"

    sentences = []
    # The profiler makes any GPU look underused, so this must hold with as little host work as there may truly
    # be.
    faster_gpu = evidence.what_if["gpu_2x"].share
    if evidence.profiler_may_explain_idle:
        faster_gpu = 1
    elif faster_gpu < NO_HELP_SHARE:
        lightest = evidence.lightest
        faster_gpu = lightest.saving(SCENARIOS["gpu_2x"].edit) / max(lightest.duration_ns, 1)
    if faster_gpu < NO_HELP_SHARE and label == "gpu_bound":
        sentences.append(f"The CPU is close behind: kernels twice as fast would gain {at_most(faster_gpu)}.")
    elif faster_gpu < NO_HELP_SHARE:
        sentences.append(
            f"Kernels twice as fast would gain {at_most(faster_gpu)}, so TF32, mixed precision or a newer "
            "GPU will not help."
        )
    faster_cpu, faster_input = (evidence.what_if[name] for name in ("host_2x", "no_input_wait"))
    if faster_cpu.share < NO_HELP_SHARE:
        sentences.append(
            f"A CPU twice as fast would gain {at_most(faster_cpu.share)}, so more loader workers or faster "
            "Python will not help."
        )
    # Unless the loader is in the trace, time spent in it would pass for other code.
    elif evidence.spans.has("input") and not evidence.worthwhile(faster_input.saving_ns):
        sentences.append(f"Faster data loading would gain {at_most(faster_input.share)}.")
    return sentences
