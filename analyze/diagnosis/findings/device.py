"""The device is held up by something outside the trace, or is not used at all."""

import numpy as np

from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Candidate, KnownFault, amount, rate
from whyidle.analyze.diagnosis.findings.host_code import idle_event_loop
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.results import Example
from whyidle.analyze.results.wording import count, duration

# The driver gives each process the GPU for one to a few milliseconds at a time.
SHORTEST_SLICE_NS = 500_000
# Slices fall on any kernel and are all about as long. Inputs of varying size lengthen kernels by varying
# amounts.
MIN_SLICES = 8
MIN_KERNEL_NAMES = 3
SLICE_SPREAD = 1.25
# With this share of the time in its layers' arithmetic, a model is computing on the CPU.
CPU_ARITHMETIC_SHARE = 0.2


def shared_gpu(evidence: Evidence) -> Candidate | None:
    if (evidence.window.steps or 0) < 2 or (evidence.activity_ns >= SHORTEST_SLICE_NS).sum() < MIN_SLICES:
        return None
    rows = evidence.db.columns("diagnosis/findings/device.stretched_kernels", least_ns=SHORTEST_SLICE_NS)
    if len(rows["name"]) < MIN_SLICES or len(set(rows["name"].tolist())) < MIN_KERNEL_NAMES:
        return None
    low, usual, high = np.quantile(rows["extra_ns"], [0.25, 0.5, 0.75])
    extra = evidence.for_activities(rows)["extra_ns"]
    edit = Edit(activities=1 - extra / evidence.activity_ns.clip(1))
    if high > SLICE_SPREAD * low:
        return None
    worst = np.argmax(extra / evidence.activity_ns.clip(1))
    start, ns = int(evidence.activities["start_ns"][worst]), int(evidence.activity_ns[worst])
    caption = f"This kernel takes {duration(ns)}, and in another step {duration(ns - extra[worst])}."
    others = evidence.facts.get("machine.nvidia_smi.other_processes")
    witness = (
        "nvidia-smi did show another process." if others else "This trace cannot see that process itself."
    )
    return KnownFault(
        "shared_gpu",
        "Another process uses this GPU",
        f"{rate(evidence, len(rows['name']), 'kernel')} last about {duration(usual)} longer than they do in "
        f"other steps. That is how it looks when the GPU is handed to another process by turns. {witness}",
        ["stop_other_job", "free_gpu"],
        "outside this program",
        edit,
        "If every kernel ran undisturbed.",
        "device_wait",
        f"another process {'takes' if others else 'seems to take'} turns with it on this GPU",
        example=Example(start, ns, caption),
    )


def device_wait(evidence: Evidence) -> Candidate | None:
    lost = evidence.losses["device_wait"]
    if lost < max(evidence.losses.values()) / 2 or not evidence.matters("device_wait"):
        return None
    gaps = evidence.device_waits
    summary = f"The GPU is idle for {amount(evidence, lost)} although its next work is already launched"
    if lost - evidence.recorded.parts.get("device_wait", 0) + gaps["short_ns"] > lost / 2:
        summary += ", in short pauses between kernels."
        fixes = ["fuse_kernels", "larger_batch"]
    else:
        summary += (
            f", for up to {duration(gaps['longest_ns'])} at a time. The trace does not show what it waits "
            "for."
        )
        fixes = ["look_outside"]
    where, basis = evidence.idle_in("device_wait"), "At most: if launched work always started at once."
    return Candidate(
        "device_wait",
        "Idle with work queued",
        summary,
        fixes,
        where,
        basis=basis,
        saving_ns=evidence.gain("device_wait"),
    )


def left_on_cpu(evidence: Evidence) -> Candidate | None:
    """A trace may just not have recorded the GPU, so the arithmetic must be seen on the CPU."""
    gpus = len(evidence.unused_devices) or "machine.gpu" in evidence.facts
    uses_gpu = evidence.has_device or evidence.lost_device_events or evidence.gpu_memory_bytes
    if uses_gpu or not gpus or "torch" not in evidence.audiences:
        return None
    stacks = evidence.stacks
    layers = stacks.named(r"aten::(linear|matmul|b?mm|addmm|\w*conv|lstm|gru)")
    arithmetic = evidence.idle["host_code"] * stacks.under(layers)
    if evidence.share(arithmetic.sum()) < CPU_ARITHMETIC_SHARE:
        return None
    return KnownFault(
        "model_on_cpu",
        "The model runs on the CPU",
        f"The machine has a GPU, but the model's matrix products and convolutions run on the CPU, for "
        f"{amount(evidence, arithmetic.sum())}.",
        ["move_to_gpu"],
        evidence.spread(arithmetic),
        "host_code",
        "At most: if the GPU did the long ops in no time.",
        "host_code",
        "the model was never moved to it, and computes on the CPU",
    )


def unused_devices(evidence: Evidence) -> Candidate | None:
    if not (unused := evidence.unused_devices):
        return None
    where = ", ".join(f"GPU {device.device}" for device in unused)
    if not evidence.has_device and (evidence.gpu_memory_bytes or idle_event_loop(evidence)):
        return None  # it uses one at other times; or it is a server's front process, which has no model
    if not evidence.has_device:
        summary = f"The machine has {count(len(unused), 'GPU')}, but this trace shows no work there."
        return Candidate("unused_device", "No work on the GPU", summary, ["check_model_device"], where)
    return Candidate(
        "unused_device",
        "Unused GPUs",
        f"This program uses {count(len(evidence.devices), 'GPU')}, and ran nothing on {len(unused):,} more "
        "that it could see. Memory reserved on a GPU is not work.",
        ["separate_jobs", "all_gpus" if evidence.devices[1:] else "more_gpus"],
        where,
    )
