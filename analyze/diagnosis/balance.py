"""Weighs the profiled steps: which part of them is the largest loss, or why the trace cannot say."""

from dataclasses import dataclass

from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.results.wording import count, duration, percent

# At this share of time computing, no fix on the host is worth an alarm.
HEALTHY_SHARE = 0.85
# Below that, the device still limits the run if it mostly computes and no one loss is this large.
MOSTLY_COMPUTING_SHARE = 0.7
LIMITING_SHARE = 0.1
# Copies are the device's own work, so it takes more of them.
LIMITING_COPY_SHARE = 0.2
# Syncs are the limit when removing them wins back this much of what removing the largest cause would.
SYNC_RECOVERY = 0.75
# With less GPU work, fewer activities and fewer steps than all of these, one slow call decides everything.
MIN_BUSY_NS = 100_000_000
MIN_ACTIVITIES = 8
MIN_STEPS = 3
# With the GPU's records missing for this share of the time, the rest may not be typical.
UNSEEN_SHARE = 0.2
# A cause that takes this many times as long limits the run, whatever the GPU did meanwhile.
SEEN_FACTOR = 2

APPLE_OPS = r"aten::(\w*_)?mps(_|$)"
RECORD_AGAIN = "Record a few steady steps with `whyidle run -- COMMAND`."


@dataclass(frozen=True)
class Balance:
    """The largest loss, which decides which rules run. With no GPU activity, both fields are empty."""

    part: str = ""  # compute, or the largest loss
    weakness: str = ""  # why the trace cannot say


def weigh(evidence: Evidence) -> Balance:
    other = evidence.facts.get("other_accelerator")
    # Its work may be listed as kernels, but no call of CUDA's or HIP's launches those.
    if other and not any(device.extent.linked_kernels for device in evidence.devices):
        return Balance(weakness=f"it is of {other}, and whyidle reads only NVIDIA's and AMD's GPUs.")
    if not evidence.has_device:
        if evidence.stacks.named(APPLE_OPS).any():
            return Balance(weakness="it is of an Apple GPU, whose work torch's profiler does not record.")
        return Balance()
    losses = evidence.losses
    largest = max(losses, key=lambda name: losses[name])
    computing = evidence.share(evidence.duration_ns - sum(losses.values()))
    is_copying = largest == "transfer" and evidence.parts.get("copy", 0) > losses[largest] / 2
    limiting = LIMITING_COPY_SHARE if is_copying else LIMITING_SHARE
    if computing >= HEALTHY_SHARE or (
        computing >= MOSTLY_COMPUTING_SHARE and evidence.share(losses[largest]) < limiting
    ):
        return Balance("compute")
    # Pauses of the device cost nothing while it would wait for the host anyway.
    if largest == "device_wait":
        costs = losses | {largest: evidence.gain(largest)}
        largest = max(costs, key=lambda name: costs[name])
    if weakness := _weakness(evidence, largest):
        return Balance(weakness=weakness)
    # Host work that the device could have overlapped is exposed by whatever drains its queue.
    if largest in ("dispatch", "host_code"):
        drains = max(["sync", "memory"] if evidence.spans.has("free") else ["sync"], key=evidence.gain)
        if evidence.gain(drains) >= max(
            SYNC_RECOVERY * evidence.gain(largest), LIMITING_SHARE * evidence.duration_ns
        ):
            largest = drains
    return Balance(largest)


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
    is_little = evidence.busy_ns < MIN_BUSY_NS and activities < MIN_ACTIVITIES and steps < MIN_STEPS
    if is_little and largest != "warmup":
        work = f"{duration(evidence.busy_ns)} in {count(activities, 'activity', 'activities')}"
        return f"its window has too little GPU work ({work}). {RECORD_AGAIN}"
    if largest == "unknown" and evidence.duration_ns > evidence.window.duration_ns:
        return "its steps are much shorter than the true step. Record more of them, or check `--step-time`."
    if largest == "unknown":
        return f"it lacks the CPU calls that launched the GPU's work. {RECORD_AGAIN}"
    if largest == "profiler":
        return "most of the idle time is the profiler's own work. Record more steps, with stacks off."
    return None
