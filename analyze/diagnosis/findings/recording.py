"""What the recording holds besides steady work, what it lacks, and what a timer would get wrong."""

import numpy as np

from whyidle.analyze.diagnosis.balance import HEALTHY_SHARE
from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Candidate, waits
from whyidle.analyze.diagnosis.places import TimeByStack
from whyidle.analyze.host.causes import READS
from whyidle.analyze.results import Example
from whyidle.analyze.results.wording import count, duration

# With this share of the launches or of the time lacking its kernels, the recording needs mending.
LOST_KERNEL_SHARE = 0.2
# A few waits for the GIL, or for a core, may fall in a read too.
UNSEEN_GPU_SHARE = 0.2
# A timer around the step that misses this much misleads.
HOST_TIMING_RATIO = 0.8


def missing_device_events(evidence: Evidence) -> Candidate | None:
    missing = evidence.lost_launches
    if not missing or max(missing / evidence.launches, evidence.unseen_share) < LOST_KERNEL_SHARE:
        return None
    launches = evidence.launches
    return Candidate(
        "device_events_missing",
        "GPU events are missing",
        f"{missing:,} of {count(launches, 'kernel launch', 'kernel launches')} have no kernel in the trace. "
        "That is missing data, not an idle GPU.",
        ["check_profiler"],
        "the recording",
    )


def unseen_gpu(evidence: Evidence) -> Candidate | None:
    reads = evidence.stacks.labelled(lambda label: label.name in READS)
    ns = evidence.idle_under(reads)["sync"]
    if evidence.has_device or evidence.lost_device_events or evidence.share(ns) < UNSEEN_GPU_SHARE:
        return None
    return Candidate(
        "unseen_gpu",
        "A GPU that the trace does not show",
        f"{waits(evidence, ns)} in `.item()`. On a CPU that takes no time, so it waits there for a GPU: "
        "Apple's, or one that the profiler was not asked to record. That wait is the GPU's own work, and "
        "reading less often would only move it.",
        ["record_gpu"],
        evidence.spread(evidence.idle["sync"] * reads),
        part="sync",
    )


def _comes_back(evidence: Evidence) -> bool:
    """Whether first-time work is done in more than the first step."""
    if evidence.has_only_samples and evidence.moments:
        compiling = evidence.sampled_in["warmup"]
        return len({moment.step_row for moment in evidence.moments if moment.stack in compiling}) > 1
    return evidence.worthwhile(sum(step.parts.get("warmup", 0) for step in evidence.steps[1:]))


def warmup(evidence: Evidence) -> Candidate | None:
    window = evidence.window
    before = _startup(evidence)
    if evidence.share(evidence.parts.get("compute", 0)) < HEALTHY_SHARE and evidence.matters("warmup"):
        summary = (
            f"{waits(evidence, evidence.losses['warmup'])} on first-time work: creating the context, loading "
            "kernels, compiling or tuning."
        )
        fixes = ["skip_warm_up"]
        if _comes_back(evidence):
            summary += " It comes back after the first step, so something is compiled or tuned again."
            fixes = ["warm_up_shapes", "compile_once", "pad_shapes"]
        if before:
            summary += f" Another {duration(window.set_aside_ns)} before the window was set aside."
        time, basis = evidence.idle_in("warmup"), "If all were loaded and compiled already."
        return Candidate("warmup", "Warm-up", summary, fixes, time, "warmup", basis)
    if before:
        summary = (
            f"The {duration(window.set_aside_ns)} before the steady part were set aside as start-up, and "
            "are in no other figure here. In a long run, there is nothing to fix."
        )
        caption = "The start-up, before the window. Idle time has no cause here, and so no colour."
        example = Example(window.start_ns - window.set_aside_ns, window.set_aside_ns, caption)
        return Candidate("warmup", "Start-up", summary, ["skip_warm_up"], before, example=example)
    return None


def _startup(evidence: Evidence) -> TimeByStack | None:
    """Where the time set aside went, if the device was idle in it for long enough to mention."""
    window = evidence.window
    if not evidence.worthwhile(window.set_aside_ns):
        return None
    since = window.start_ns - window.set_aside_ns
    [(busy,)] = evidence.db.ask("diagnosis/findings/recording.busy_before", since=since).fetchall()
    idle = window.set_aside_ns - busy
    # Before a repeat that we found, busy time may be a step that did not match. Marked steps were truly slow.
    lost = window.set_aside_ns if window.source in ("marks", "range") else idle * (idle >= busy)
    if not evidence.worthwhile(lost) or lost < (window.step_ns or 0):
        return None
    timeline = evidence.foreground
    first, last = timeline.times.searchsorted([since, window.start_ns], "right")
    lengths = np.diff(timeline.times[first - 1 : last + 1].clip(since, window.start_ns))
    return evidence.by_stack(timeline.stack[first - 1 : last], lengths)


def host_timing(evidence: Evidence) -> Candidate | None:
    host, real = evidence.window.host_step_ns, evidence.window.step_ns
    if host is None or real is None or host >= HOST_TIMING_RATIO * real:
        return None
    return Candidate(
        "host_timing",
        "A timer would miss the GPU's work",
        f"The CPU leaves a step after {duration(host)}, but the step really takes {duration(real)}: the GPU "
        "finishes it later. That is healthy, but misleads a timer.",
        ["time_correctly"],
        "any timing of a step",
    )
