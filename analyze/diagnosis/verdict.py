"""What limits the run, in a sentence, and what to bear in mind about that."""

from whyidle.analyze.diagnosis import notes
from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.parts import BUSY, CAUSES, PARTS, Limit
from whyidle.analyze.results import Finding, Verdict
from whyidle.analyze.wording import brief, count, duration, percent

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
# With this share of launches lacking their kernel, idle time is largely missing data.
MISSING_SHARE = 0.2
# A change that gains less than this is not worth its trouble.
NO_HELP_SHARE = 0.1

RECORD_AGAIN = "Record a few steady steps with `whyidle run -- COMMAND`."


def limit(evidence: Evidence) -> tuple[str, str]:
    """The verdict's label, and the limit or the reason that it stands for."""
    if not evidence.has_device:
        return "no_gpu_activity", ""
    losses = evidence.losses
    largest = max(losses, key=lambda name: losses[name])
    computing = evidence.share(evidence.window.duration_ns - sum(losses.values()))
    if computing >= HEALTHY_SHARE or (
        computing >= MOSTLY_COMPUTING_SHARE and evidence.share(losses[largest]) < LIMITING_SHARE
    ):
        return "gpu_bound", ""
    if reason := _weakness(evidence, largest):
        return "inconclusive", reason
    # Host work that the device could have overlapped is exposed by whatever drains its queue.
    if largest in ("dispatch", "host_code"):
        drains = max(["sync", "memory"] if evidence.spans.has("free") else ["sync"], key=evidence.gain)
        needed = SYNC_RECOVERY * evidence.gain(largest)
        if evidence.gain(drains) >= max(needed, LIMITING_SHARE * evidence.window.duration_ns):
            largest = drains
    return _limit(largest).label, largest


def _limit(cause: str) -> Limit:
    limit = CAUSES[cause].limit
    assert limit, "a trace that is mostly the profiler's work, or unexplained, is inconclusive"
    return limit


def _weakness(evidence: Evidence, largest: str) -> str | None:
    missing, launches = evidence.missing_launches
    [(activities,)] = evidence.db.ask("diagnosis/evidence.activities").fetchall()
    steps = evidence.window.steps or 0
    busy = sum(evidence.parts.get(part, 0) for part in BUSY)
    if missing >= MISSING_SHARE * launches > 0 and evidence.share(busy) < HEALTHY_SHARE:
        return (
            f"{percent(missing, launches)} of the launches have no kernel in it. Run `whyidle doctor` where "
            "you record."
        )
    if activities < MIN_ACTIVITIES and steps < MIN_STEPS and largest != "warmup":
        return (
            f"its window has too little GPU work ({count(activities, 'activity', 'activities')}). "
            f"{RECORD_AGAIN}"
        )
    if largest == "unknown":
        return f"it lacks the host calls that launched the GPU's work. {RECORD_AGAIN}"
    if largest == "profiler":
        return "most of the idle time is the profiler's own work. Record more steps, with stacks off."
    if evidence.profiler_distorts and evidence.profiler_slowdown and steps:
        before, during = evidence.profiler_slowdown
        if evidence.parts.get("compute", 0) / steps >= HEALTHY_SHARE * before:
            return (
                f"the profiler slowed a step from {duration(before)} to {duration(during)}, and without it "
                "the GPU would be nearly always busy. Record again with stacks off."
            )
    return None


def judge(evidence: Evidence, label: str, reason: str, findings: list[Finding]) -> Verdict:
    return Verdict(
        label=label,
        headline=_headline(evidence, label, reason, findings),
        device=evidence.device,
        will_not_help=_will_not_help(evidence, label),
        notes=notes.collect(evidence),
    )


def _headline(evidence: Evidence, label: str, reason: str, findings: list[Finding]) -> str:
    total, parts = evidence.window.duration_ns, evidence.parts
    if label == "inconclusive":
        return f"This trace cannot say why the GPU is idle: {reason}"
    if label == "gpu_bound":
        compute, working = parts.get("compute", 0), total - sum(evidence.losses.values())
        doing = f"computes {percent(compute, total)}"
        if evidence.worthwhile(working - compute):
            doing = f"computes, or copies within its own memory, {percent(working, total)}"
        return f"The GPU is the limit, as it should be: it {doing} of the time."
    if label == "no_gpu_activity":
        opening = (
            "The GPU was used, but its events are missing from this trace"
            if evidence.lost_device_events
            else "This trace has no GPU activity"
        )
        if not parts:
            return f"{opening}."
        reason = max(parts, key=lambda name: parts[name])
        return (
            f"{opening}; {percent(parts[reason], total)} of the main thread's time goes to "
            f"{PARTS[reason].name}{_at(reason, findings)}."
        )
    if reason in ("transfer", "communication"):
        state = f"computes only {percent(parts.get('compute', 0), total)}"
    else:
        state = f"is idle {percent(total - sum(parts.get(part, 0) for part in BUSY), total)}"
    return f"The GPU {state} of the time, mainly because {_limit(reason).because}{_at(reason, findings)}."


def _at(reason: str, findings: list[Finding]) -> str:
    place = next((finding.place for finding in findings if finding.id == reason), None)
    if not place or reason not in ("input", "host_code", "sync"):
        return ""
    # A script's top level says nothing, nor does an optimizer's closure; the sentence names the loader.
    names = (place.code, place.range, place.op, place.innermost if place.code else None)
    name = next(
        (
            n
            for n in names
            if n and not n.endswith("<module>") and not n.startswith(("enumerate(", "Optimizer."))
        ),
        None,
    )
    return f" (in {brief(name, 70)})" if name else ""


def _will_not_help(evidence: Evidence, label: str) -> list[str]:
    if label in ("no_gpu_activity", "inconclusive", "warmup") or evidence.replay_is_rough:
        return []
    total = evidence.window.duration_ns
    sentences = {
        "gpu_2x": (
            "Kernels twice as fast would gain {}: not TF32, not mixed precision, not a newer CUDA or GPU."
        ),
        "host_2x": "A CPU twice as fast would gain {}: not more loader workers, not faster Python.",
        "no_input_wait": "Faster data loading would gain {}.",
    }
    small = [name for name in sentences if evidence.share(evidence.what_if[name].saving_ns) < NO_HELP_SHARE]
    if label == "gpu_bound":
        sentences["gpu_2x"] = (
            "The host is close behind: kernels twice as fast would gain only {} before it is the limit."
        )
    # Unless the loader is in the trace, time spent in it would pass for other code.
    sees_input = evidence.spans.has("input")
    if "no_input_wait" in small and (
        "host_2x" in small or not sees_input or evidence.worthwhile(evidence.gain("input"))
    ):
        small.remove("no_input_wait")
    savings = {name: evidence.what_if[name].saving_ns for name in small}
    return [sentences[name].format(percent(ns, total) if ns else "nothing") for name, ns in savings.items()]
