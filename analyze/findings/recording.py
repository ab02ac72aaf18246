"""What the recording holds besides steady work, what it lacks, and what a timer would get wrong."""

from whyidle.analyze import intervals, thresholds
from whyidle.analyze.evidence import Evidence
from whyidle.analyze.places import Spread
from whyidle.analyze.results import Finding
from whyidle.analyze.wording import count, duration

SKIP_IT = "It happens once a run, so leave the first steps out of any timing or recording."


def missing_device_events(evidence: Evidence) -> Finding | None:
    missing, launches = evidence.missing_launches
    if not missing or missing < thresholds.MISSING_SHARE * launches:
        return None
    return evidence.finding(
        "device_events_missing",
        "GPU events are missing",
        f"{missing:,} of {count(launches, 'kernel launch', 'kernel launches')} have no kernel in the trace. "
        "That is missing data, not an idle GPU.",
        "Run `whyidle doctor` where you record. Usual causes: a file cut short, a profiler stopped before "
        "the GPU finished, CUPTI absent or taken by another profiler, WSL2, or an old torch on Windows.",
        "the recording",
    )


def warmup(evidence: Evidence) -> Finding | None:
    window = evidence.window
    before = _startup(evidence)
    if evidence.share(evidence.parts.get("compute", 0)) < thresholds.HEALTHY_SHARE and evidence.matters(
        "warmup"
    ):
        summary = (
            f"{evidence.waits(evidence.losses['warmup'])} on first-time work: creating the context, loading "
            "kernels, compiling or tuning."
        )
        fix = f"{SKIP_IT} Record again after a few warm-up steps."
        later = sum(step.parts.get("warmup", 0) for step in evidence.steps[1:])
        if evidence.worthwhile(later):
            summary += " It comes back after the first step, so something is compiled or tuned again."
            fix = (
                "Keep input shapes fixed, or pad them to a few sizes. TORCH_LOGS=recompiles says why "
                "torch.compile recompiles; with varying shapes, turn cudnn.benchmark off."
            )
        if before:
            summary += f" Another {duration(window.set_aside_ns)} before the window was set aside."
        spread, basis = evidence.idle_in("warmup"), "If all were loaded and compiled already."
        return evidence.finding("warmup", "Warm-up", summary, fix, spread, evidence.gain("warmup"), basis)
    if before:
        summary = (
            f"The {duration(window.set_aside_ns)} before the steady part were set aside as start-up, and "
            "are in no other figure here."
        )
        return evidence.finding(
            "warmup", "Start-up", summary, f"Nothing to fix in a long run. {SKIP_IT}", before
        )
    return None


def _startup(evidence: Evidence) -> Spread | None:
    """Where the time set aside went, if the device was idle in it for long enough to mention."""
    window = evidence.window
    since = window.start_ns - window.set_aside_ns
    [(busy,)] = evidence.db.ask("evidence.busy_before", since=since).fetchall()
    idle = window.set_aside_ns - busy
    # Before a repeat that we found, busy time may be a step that did not match. Marked steps were truly slow.
    lost = window.set_aside_ns if window.source in ("marks", "range") else idle * (idle >= busy)
    if not evidence.worthwhile(lost) or lost < (window.step_ns or 0):
        return None
    stack, _, length = evidence.host_time(since, window.start_ns)
    return Spread.of(evidence.stacks, intervals.totals(stack, length, len(evidence.stacks.all)))


def host_timing(evidence: Evidence) -> Finding | None:
    host, real = evidence.window.host_step_ns, evidence.window.step_ns
    if host is None or real is None or host >= thresholds.HOST_TIMING_RATIO * real:
        return None
    return evidence.finding(
        "host_timing",
        "A timer would miss the GPU's work",
        f"The host leaves a step after {duration(host)}, but the step really takes {duration(real)}: the GPU "
        "finishes it later. That is healthy, but misleads a timer.",
        "Call torch.cuda.synchronize() before reading the clock, or time with CUDA events.",
        "any timing of a step",
    )
