"""What to bear in mind about a verdict."""

from whyidle.analyze.diagnosis.loop import Loop
from whyidle.analyze.results import Device, Pairs, Unprofiled, selection
from whyidle.analyze.results.parts import PARTS
from whyidle.analyze.results.wording import duration, percent

# GPUs whose busy shares are this far apart do not do the same work.
UNLIKE_SHARE = 0.1


def collect(loop: Loop) -> Pairs:
    evidence = loop.steps
    window, busiest = evidence.window, evidence.attributed.busiest
    if evidence.unprofiled and window.steps and not evidence.has_only_samples:
        yield "corrected", _correction(evidence.unprofiled, window.duration_ns / window.steps)
    if evidence.run and (early := evidence.run.first_pass):
        steps = f"The first {early.steps:,} steps took {duration(early.step_ns)} each, and count as start-up."
        yield "first_pass", steps + " The recorded steps are among them." * early.was_profiled
    if evidence.run and evidence.run.slowdown > 1:
        message = (
            f"After the profile, a step took {percent(evidence.run.slowdown - 1, 1)} longer: a process "
            "stays slower once it has profiled a GPU. That is taken out of these figures."
        )
        yield "after_effect", message
    if evidence.worthwhile(waits := evidence.recorded.displaced_ns):
        why = ", as when the driver on Windows submits launches in batches" * (
            "windows" in evidence.audiences
        )
        message = (
            f"For {percent(waits, window.duration_ns)} of the recorded time, launched work waits to start"
            f"{why}. Without that wait, the GPU would wait for the CPU instead, so the diagnosis counts that "
            "time by what the CPU was doing."
        )
        yield "batched_launches", message
    if evidence.sides_are_level and not evidence.replay_is_rough:
        message = (
            "The CPU and the GPU are nearly level: each takes about as long for its share of the work. So "
            "only a change that shortens both gains much, as compiling does."
        )
        yield "level", message + " That is with the profiler's cost on the CPU." * (not evidence.unprofiled)
    if busiest and evidence.devices[1:]:
        yield "other_devices", _other_devices(busiest, evidence.devices)
    if slow := selection.outliers(evidence.steps):
        worst, grew = slow[0]
        message = (
            f"{len(slow):,} of {len(evidence.steps):,} steps {'is' if len(slow) == 1 else 'are'} much slower "
            f"than the median. The slowest, step {worst.step}, takes {duration(worst.duration_ns)}; the "
            f"extra is mostly {PARTS[grew].name}."
        )
        yield "outliers", message
    yield from _nvidia_smi(evidence.events.facts_under("machine.nvidia_smi."))
    if loop.job:
        traces, first = len(loop.job.ranks), loop.job.ranks[0].row.rank
        yield "one_rank", f"This job has {traces:,} traces. The figures below are those of rank {first}."


def _correction(step: Unprofiled, recorded_ns: float) -> str:
    source = "as given" if step.source == "given" else "as the capture timed it"
    note = (
        f"The figures are corrected for the profiler, from a recorded step of {duration(recorded_ns)} to a "
        f"true one of {duration(step.step_ns)}, {source}."
    )
    rough = "That time is rough, as a profiler had run before it was taken. If you know it, pass"
    return f"{note} {rough} `--step-time`." if step.rough else note


def _other_devices(main: Device, devices: list[Device]) -> str:
    def busy(device: Device) -> float:
        return device.busy_ns / max(device.busy_ns + device.idle_ns, 1)

    unlike = [
        f"GPU {device.device} is busy {percent(busy(device), 1)}"
        + (f" (its largest idle cause: {PARTS[next(iter(device.causes))].name})" if device.idle_ns else "")
        for device in devices
        if abs(busy(device) - busy(main)) >= UNLIKE_SHARE or busy(device) < busy(main) / 2
    ]
    others = "; ".join(unlike[:4]) if unlike else "The others are about as busy"
    return f"This is about GPU {main.device}, the busiest of {len(devices)}. {others}."


def _nvidia_smi(seen: dict[str, str]) -> Pairs:
    if "utilization_percent" in seen:
        memory = f" and {seen['memory_used_mib']} MiB of memory" if "memory_used_mib" in seen else ""
        message = (
            f"nvidia-smi showed {seen['utilization_percent']}% use{memory}. Its use is the share of time in "
            "which any program's kernel ran; memory in use is reserved space, not work."
        )
        yield "nvidia_smi", message
    if "throttled_by" in seen:
        yield "nvidia_smi", f"The GPU lowered its clock during the recording: {seen['throttled_by']}."
    if "other_processes" in seen:
        message = (
            f"{seen['other_processes']} other process(es) were on a GPU. Their work is not in this trace, "
            "but it can lengthen this program's kernels."
        )
        yield "nvidia_smi", message
