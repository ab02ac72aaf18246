"""What to bear in mind about a verdict."""

from whyidle.analyze import selection
from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.parts import PARTS
from whyidle.analyze.results import Caveat, Device
from whyidle.analyze.wording import duration, percent

# GPUs whose busy shares are this far apart do not do the same work.
UNLIKE_SHARE = 0.1


def collect(evidence: Evidence) -> list[Caveat]:
    notes = {
        "corrected": _profiler(evidence),
        "batched_launches": _free_waits(evidence),
        "other_devices": _other_devices(evidence.attributed.busiest, evidence.devices),
        "outliers": _outliers(evidence),
        "nvidia_smi": _nvidia_smi(evidence),
        "one_rank": _one_rank(evidence),
    }
    return [Caveat("note", code, message) for code, messages in notes.items() for message in messages]


def _one_rank(evidence: Evidence) -> list[str]:
    if evidence.job is None:
        return []
    ranks = evidence.job.ranks
    return [f"This job has {len(ranks):,} traces. The figures below are those of rank {ranks[0].row.rank}."]


def _profiler(evidence: Evidence) -> list[str]:
    step, window = evidence.unprofiled, evidence.window
    if step is None or not window.steps:
        return []
    source = "as given" if step.source == "given" else "as the capture timed it"
    note = (
        "The figures are corrected for the profiler, from a recorded step of "
        f"{duration(window.duration_ns / window.steps)} to a true one of {duration(step.step_ns)}, {source}."
    )
    if step.rough:
        note += (
            " That time is rough, as a profiler had run before it was taken. If you know it, pass "
            "`--step-time`."
        )
    return [note]


def _free_waits(evidence: Evidence) -> list[str]:
    if not evidence.worthwhile(waits := evidence.recorded.displaced_ns):
        return []
    return [
        f"For {percent(waits, evidence.window.duration_ns)} of the recorded time, launched work waits to "
        "start, as when the driver on Windows submits launches in batches. Without that wait, the GPU would "
        "wait for the CPU instead, so the diagnosis counts that time by what the CPU was doing."
    ]


def _other_devices(main: Device | None, devices: list[Device]) -> list[str]:
    def busy(device: Device) -> float:
        return device.busy_ns / max(device.busy_ns + device.idle_ns, 1)

    if main is None or len(devices) < 2:
        return []
    unlike = [
        f"GPU {device.device} is busy {percent(busy(device), 1)}"
        + (f" (its largest idle cause: {PARTS[next(iter(device.causes))].name})" if device.idle_ns else "")
        for device in devices
        if abs(busy(device) - busy(main)) >= UNLIKE_SHARE or busy(device) < busy(main) / 2
    ]
    others = "; ".join(unlike[:4]) if unlike else "The others are about as busy"
    return [f"This is about GPU {main.device}, the busiest of {len(devices)}. {others}."]


def _outliers(evidence: Evidence) -> list[str]:
    if not (slow := selection.outliers(evidence.steps)):
        return []
    worst, grew = slow[0]
    return [
        f"{len(slow):,} of {len(evidence.steps):,} steps {'is' if len(slow) == 1 else 'are'} much slower "
        f"than the median. The slowest, step {worst.step}, takes {duration(worst.duration_ns)}; the extra "
        f"is mostly {PARTS[grew].name}."
    ]


def _nvidia_smi(evidence: Evidence) -> list[str]:
    seen = {
        key.rpartition(".")[2]: value
        for key, value in evidence.facts.items()
        if key.startswith("machine.nvidia_smi.")
    }
    notes = []
    if "utilization_percent" in seen:
        memory = f" and {seen['memory_used_mib']} MiB of memory" if "memory_used_mib" in seen else ""
        notes.append(
            f"nvidia-smi showed {seen['utilization_percent']}% use{memory}. Its use is the share of time in "
            "which any program's kernel ran; memory in use is reserved space, not work."
        )
    if "throttled_by" in seen:
        notes.append(f"The GPU lowered its clock during the recording: {seen['throttled_by']}.")
    if "other_processes" in seen:
        notes.append(
            f"{seen['other_processes']} other process(es) were on a GPU. Their work is not in this trace, "
            "but it can lengthen this program's kernels."
        )
    return notes
