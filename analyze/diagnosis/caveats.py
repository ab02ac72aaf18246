"""What is wrong with a trace, and what it cannot tell."""

import math

from whyidle.analyze.diagnosis import notes
from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.loop import Loop
from whyidle.analyze.replay.program import MOST_STRETCH
from whyidle.analyze.results import Caveat, Pairs, caveats_of
from whyidle.analyze.results.wording import count, duration, percent

# A few launches at the recording's edges always lose their kernel. This is a share of them, or of the time.
MISSING_WARNING_SHARE = 0.05
# Fewer steps may all be unusual ones.
TYPICAL_STEPS = 3
# With less than this much of a core free, a program has to wait for one if other processes take the first
# share of them all; or the second share, while it gets fewer cores than it computes on.
NO_FREE_CORE, CROWDING_SHARE, SOME_SHARE = 0.3, 0.6, 0.25


def collect(loop: Loop) -> list[Caveat]:
    found = caveats_of("warning", loop.steps.events.notices, _warnings(loop))
    found += loop.warnings + caveats_of("note", notes.collect(loop))
    return found + caveats_of("cannot_tell", _limits(loop.steps))


def _warnings(loop: Loop) -> Pairs:
    evidence = loop.steps
    if early := sum(device.extent.early_kernels for device in evidence.devices):
        message = (
            f"{count(early, 'kernel')} seem to start before their launch: the CPU's and the GPU's clocks "
            "disagree. Busy and idle time hold; latencies and the causes of short gaps are off by the "
            "difference."
        )
        yield "clock_skew", message
    if missing := _missing_work(evidence):
        yield "device_events_missing", missing
    if evidence.profiler_may_explain_idle and loop.balance.part not in ("compute", ""):
        message = (
            "The profiler's own cost could have made the GPU wait over twice as long, so CPU times and gains "
            "may be too high. Time a step with no profiler and pass `--step-time`, or record with `whyidle "
            "run`."
        )
        yield "profiler_overhead", message
    if mismatch := _step_time_mismatch(evidence):
        yield "step_time_mismatch", mismatch
    if crowded := _busy_machine(evidence):
        yield "busy_machine", f"{crowded} So times on the CPU may be too long. Record again when it is quiet."
    since = evidence.window.start_ns if evidence.window.set_aside_ns else 0
    held = evidence.db.one("diagnosis/evidence.work_in_window", since=since)
    # A capture has chosen its steps itself.
    if held < 0.5 and evidence.window.source != "chosen" and "profiler.engine" not in evidence.facts:
        message = (
            f"The window holds only {percent(held, 1)} of the GPU's work, and this report is not about the "
            "rest. Choose another with --from and --to, or with --step."
        )
        yield "work_outside_window", message
    for pause in loop.pauses:
        if pause.fault:
            yield "samples_missing", f"The trace of {pause.kind.name} was left out: {pause.fault}"


def _busy_machine(evidence: Evidence) -> str | None:
    cores, trend = evidence.events.number("machine.usable_cores"), evidence.trend
    if not cores:
        return None
    if trend.free_cores is None:
        load = evidence.decimal("machine.load")
        is_busy = load > (evidence.events.number("machine.cores") or math.inf)
        return f"The machine was busy, with a load of {load:g} before the program began." if is_busy else None
    own = max(trend.own_cores, (evidence.events.number("capture.cpu_percent") or 0) / 100)
    others = cores - trend.free_cores - own * (evidence.events.number("world_size") or 1)
    lacks_cores = others >= CROWDING_SHARE * cores or (
        others >= SOME_SHARE * cores and trend.wanted_cores > 1.3 * own
    )
    if trend.free_cores >= NO_FREE_CORE or not lacks_cores:
        return None
    return f"The machine was busy: other processes used {others:.1f} of the program's {count(cores, 'core')}."


def _missing_work(evidence: Evidence) -> str | None:
    lost, unseen = evidence.lost_launches, evidence.recorded.unseen_ns
    shares = [evidence.unseen_share]
    if lost:
        lost_ns = evidence.db.one("diagnosis/evidence.lost_time") if evidence.has_device else 0
        shares += [lost_ns / max(evidence.length_ns, 1), lost / evidence.launches]
    if max(shares) < MISSING_WARNING_SHARE:
        return None
    message = "The GPU seems to run work that the trace lacks: its records were lost, or it came earlier."
    if lost:
        message = f"{lost:,} of {evidence.launches:,} kernel launches have no kernel in the trace."
    if unseen:
        message += (
            f" About {duration(unseen)} of the window therefore count as unexplained, not as the CPU's."
        )
    return message


def _step_time_mismatch(evidence: Evidence) -> str | None:
    true, window = evidence.true_step, evidence.window
    if true is None:
        return None
    if not window.steps:
        return (
            "The step time was not used, as the window has no steps. Name the range that is one with --step."
        )
    recorded = window.duration_ns / window.steps
    if evidence.unprofiled is None:
        return (
            f"The step time of {duration(true.ns)} was not used: the GPU's work in a recorded step "
            f"({duration(evidence.busy_ns / window.steps)}) does not fit in it. Is it the time of the same "
            "kind of step, and did its timer wait for the GPU?"
        )
    if true.ns > MOST_STRETCH * recorded and evidence.worthwhile(evidence.parts.get("unknown", 0)):
        return (
            f"The true step of {duration(true.ns)} is longer than a recorded one, of {duration(recorded)}. "
            "The trace does not show what the rest is, and counts it as unexplained."
        )
    return None


def _limits(evidence: Evidence) -> Pairs:
    kinds = {label.kind for label in evidence.spans.labels}
    window, length = evidence.window, evidence.length_ns
    if evidence.has_only_samples:
        yield "no_gpu_activity", "What the GPU did, and when: no profiler ran. `whyidle run` starts one."
    elif not (evidence.has_device or evidence.lost_device_events or "other_accelerator" in evidence.facts):
        yield (
            "no_gpu_activity",
            "Why there is no GPU activity. The model or its data may never have been moved to the GPU, the "
            "framework may be a CPU-only build, or the profiler may not have recorded the GPU. `whyidle "
            "doctor` checks the last two.",
        )
    if "python" not in kinds and "python" in evidence.audiences:
        yield ("no_stacks", "The line of code: it has no Python stacks. `whyidle run` records them.")
    elif "python" not in kinds:
        yield ("no_stacks", "The line of code: it has no call stacks. NVTX ranges would name the places.")
    if not evidence.unprofiled and not evidence.has_only_samples:
        yield (
            "no_true_step",
            "How much the profiler slowed the CPU. `whyidle run` measures that, and `--step-time` gives it.",
        )
    if "op" not in kinds:
        yield (
            "no_ops",
            "Which framework op launched what: it has no op ranges. Data loading may pass for other code.",
        )
    if evidence.run is None:
        yield (
            "no_run",
            "What the rest of the run does, such as validation and checkpoints: it covers only "
            f"{duration(length)}. `whyidle run` times the whole run.",
        )
    if window.steps is None and evidence.has_only_samples:
        yield "no_steps", "The time of one step, since samples miss short ones."
    elif window.steps is None:
        yield ("no_steps", "The time of one step. If a range marks your steps, name it with --step.")
    elif window.steps < TYPICAL_STEPS:
        yield ("few_steps", f"Whether this is typical: it has only {count(window.steps, 'step')}.")
    if window.source == "repetition":
        yield (
            "repetition",
            "Whether the repeat that was found is your step. To choose another, use --step, or --from and "
            "--to.",
        )
    if window.source != "chosen" and window.duration_ns + window.set_aside_ns < length / 2:
        yield (
            "short_window",
            f"What limits the rest: the window is {percent(window.duration_ns, length)} of the trace's "
            f"{duration(length)}.",
        )
    if evidence.worthwhile(unseen := evidence.program.unseen_ns):
        yield ("unseen", f"What the GPU did for {duration(unseen)}, for which its records are missing.")
    if evidence.worthwhile(unlinked := evidence.losses["unknown"] - unseen):
        yield (
            "unlinked",
            f"The cause of {duration(unlinked)} of idle time, before work whose launch it lacks.",
        )
    if evidence.replay_is_rough:
        yield (
            "rough",
            "What the GPU's long waits were for. The replay leaves them out, so its figures are rough.",
        )
    if (speeds := evidence.device_work.speeds) and not speeds.has_shapes:
        yield (
            "no_shapes",
            "How near its peak the GPU computes: that takes the ops' shapes, which `whyidle run` records "
            "for torch. Busy means that something was running, however small.",
        )
