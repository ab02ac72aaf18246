"""What limits the run, in a sentence, and what to bear in mind about that."""

from whyidle.analyze import notes, thresholds
from whyidle.analyze.evidence import Evidence
from whyidle.analyze.results import Device, Finding, Verdict
from whyidle.analyze.stacks import BUSY_PARTS
from whyidle.analyze.wording import PART_NAMES, brief, count, duration, percent

# The limit, its verdict, and why the GPU does not compute.
LIMITS = {
    "input": ("input_bound", "it waits for data loading"),
    "dispatch": ("launch_bound", "the CPU takes longer to launch each op than the GPU takes to run it"),
    "sync": ("sync_bound", "the CPU keeps stopping for its results, and so cannot queue work ahead"),
    "host_code": ("host_code_bound", "the program is in other code, which gives it no work"),
    "transfer": ("transfer_bound", "it waits for copies between CPU and GPU"),
    "communication": ("communication_bound", "it waits on communication with other ranks"),
    "memory": ("memory_bound", "the CPU keeps allocating and freeing GPU memory"),
    "warmup": ("warmup", "this recording is mostly warm-up: loading, compiling and tuning"),
    "device_wait": (
        "device_wait",
        "work that is already launched does not start, which is not the host's doing",
    ),
}
RECORD_AGAIN = "Record a few steady steps with `whyidle run -- COMMAND`."


def limit(evidence: Evidence) -> tuple[str, str]:
    """The verdict's label, and the limit or the reason that it stands for."""
    if not evidence.has_device:
        return "no_gpu_activity", ""
    losses = evidence.losses
    largest = max(losses, key=lambda name: losses[name])
    computing = evidence.share(evidence.window.duration_ns - sum(losses.values()))
    if computing >= thresholds.HEALTHY_SHARE or (
        computing >= thresholds.MOSTLY_COMPUTING_SHARE
        and evidence.share(losses[largest]) < thresholds.LIMITING_SHARE
    ):
        return "gpu_bound", ""
    if reason := _weakness(evidence, largest):
        return "inconclusive", reason
    # Host work that the device could have overlapped is exposed by whatever drains its queue.
    if largest in ("dispatch", "host_code"):
        drains = max(["sync", "memory"] if evidence.spans.has("free") else ["sync"], key=evidence.gain)
        needed = thresholds.SYNC_RECOVERY * evidence.gain(largest)
        if evidence.gain(drains) >= max(needed, thresholds.LIMITING_SHARE * evidence.window.duration_ns):
            largest = drains
    return LIMITS[largest][0], largest


def _weakness(evidence: Evidence, largest: str) -> str | None:
    missing, launches = evidence.missing_launches
    [(activities,)] = evidence.db.ask("evidence.activities").fetchall()
    steps = evidence.window.steps or 0
    busy = sum(evidence.parts.get(part, 0) for part in BUSY_PARTS)
    if missing >= thresholds.MISSING_SHARE * launches > 0 and evidence.share(busy) < thresholds.HEALTHY_SHARE:
        return (
            f"{percent(missing, launches)} of the launches have no kernel in it. Run `whyidle doctor` where "
            "you record."
        )
    if activities < thresholds.MIN_ACTIVITIES and steps < thresholds.MIN_REPEATS and largest != "warmup":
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
        if evidence.parts.get("compute", 0) / steps >= thresholds.HEALTHY_SHARE * before:
            return (
                f"the profiler slowed a step from {duration(before)} to {duration(during)}, and without it "
                "the GPU would be nearly always busy. Record again with stacks off."
            )
    return None


def judge(
    evidence: Evidence,
    label: str,
    reason: str,
    findings: list[Finding],
    device: int | None,
    devices: list[Device],
) -> Verdict:
    return Verdict(
        label=label,
        headline=_headline(evidence, label, reason, findings),
        device=device,
        will_not_help=_will_not_help(evidence, label),
        notes=notes.collect(evidence, device, devices),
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
            f"{PART_NAMES[reason]}{_at(reason, findings)}."
        )
    if reason in ("transfer", "communication"):
        state = f"computes only {percent(parts.get('compute', 0), total)}"
    else:
        state = f"is idle {percent(total - sum(parts.get(part, 0) for part in BUSY_PARTS), total)}"
    return f"The GPU {state} of the time, mainly because {LIMITS[reason][1]}{_at(reason, findings)}."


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
    small = [
        name
        for name in sentences
        if evidence.share(evidence.what_if[name].saving_ns) < thresholds.LIMITING_SHARE
    ]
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
