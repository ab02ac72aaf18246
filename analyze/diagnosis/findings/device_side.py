"""The device is held up by copies, other ranks or something outside the trace, or is not used at all."""

from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.phrases import amount, finding, rate
from whyidle.analyze.results import Finding
from whyidle.analyze.wording import count, duration, size


def transfers(evidence: Evidence) -> Finding | None:
    rows = evidence.transfers
    if not evidence.matters("transfer"):
        return None
    moved, calls = int(rows["bytes"].sum()), int(rows["calls"].sum())
    summary = (
        f"Copies between CPU and GPU take {amount(evidence, evidence.losses['transfer'])} with nothing "
        "computing"
    )
    if moved:
        direction = "from" if rows["to_host_bytes"].sum() > moved / 2 else "to"
        summary += (
            f": {rate(evidence, calls, 'copy', 'copies')} of {size(moved / calls)} on average, mostly "
            f"{direction} the GPU, at {size(moved * 1e9 / max(rows['ns'].sum(), 1))}/s"
        )
    fix = (
        "Copy less: keep data and weights on the GPU, send smaller types (uint8, bfloat16) and convert "
        "there, or copy the next batch on a second stream while this one computes."
    )
    if rows["pageable_bytes"].sum() > moved / 2:
        summary += ". The memory is pageable, so the driver first copies it to a buffer while the host waits"
        fix = f"Use pinned memory (pin_memory=True, cudaHostAlloc) and non_blocking=True. {fix}"
    time = evidence.by_stack(rows) if calls else evidence.idle_in("transfer")
    basis = "If the copies were gone or fully overlapped."
    return finding(
        evidence, "transfer", "Copying data", summary + ".", fix, time, evidence.gain("transfer"), basis
    )


def communication(evidence: Evidence) -> Finding | None:
    if not evidence.matters("communication"):
        return None
    rows = evidence.db.columns("diagnosis/findings/device_side.collectives")
    on_device = evidence.parts.get("collective", 0) > evidence.parts.get("communication", 0)
    summary = (
        f"Exchanging data with other ranks takes {amount(evidence, evidence.losses['communication'])} with "
        "nothing computing"
    )
    summary += f", in {rate(evidence, rows['calls'].sum(), 'collective')}." if on_device else "."
    return finding(
        evidence,
        "communication",
        "Waiting for other ranks",
        summary + " A collective also lasts as long as the slowest rank takes to arrive.",
        "Run `whyidle batch` on all ranks' traces to see whether one is late. If none is, exchange less: "
        "accumulate gradients under no_sync(), compress them to 16 bits, or use a larger batch per GPU.",
        evidence.by_stack(rows) if on_device else evidence.idle_in("communication"),
        evidence.gain("communication"),
        "If communication took no time, or was fully overlapped.",
    )


def device_wait(evidence: Evidence) -> Finding | None:
    lost = evidence.losses["device_wait"]
    if lost < max(evidence.losses.values()) / 2 or not evidence.worthwhile(lost):
        return None
    gaps = evidence.device_waits
    summary = f"The GPU is idle for {amount(evidence, lost)} although its next work is already launched"
    if gaps["short_ns"] > lost / 2:
        summary += f", in {rate(evidence, gaps['gaps'], 'short pause')} between kernels."
        fix = (
            "Fuse small kernels (torch.compile) or use a larger batch: each kernel costs the GPU a pause "
            "of its own."
        )
    else:
        summary += (
            f", for up to {duration(gaps['longest_ns'])} at a time. The trace does not show what it waits "
            "for."
        )
        fix = (
            "Look outside this program's host code: another process on this GPU (see nvidia-smi), an event "
            "from another GPU, work missing from the trace, or on Windows the driver's batching of "
            "launches."
        )
    basis = "The length of those pauses; an upper bound, not a replay."
    return finding(
        evidence,
        "device_wait",
        "Idle with work queued",
        summary,
        fix,
        evidence.idle_in("device_wait"),
        lost,
        basis,
    )


def unused_devices(evidence: Evidence) -> Finding | None:
    if not (unused := evidence.unused_devices):
        return None
    where = ", ".join(f"GPU {device.device}" for device in unused)
    if not evidence.has_device:
        summary = f"The machine has {count(len(unused), 'GPU')}, but this trace shows no work there."
        fix = (
            "Check that the model and its data are on the GPU, and with `whyidle doctor` that GPU work can "
            "be recorded."
        )
        return finding(evidence, "unused_device", "No work on the GPU", summary, fix, where)
    return finding(
        evidence,
        "unused_device",
        "Unused GPUs",
        f"This program ran nothing on {count(len(unused), 'GPU')} that it could see. Memory reserved on a "
        "GPU is not work.",
        "A program uses one GPU unless told otherwise (DistributedDataParallel, tf.distribute). More GPUs "
        "help only once the first is busy; until then, run separate jobs on them with CUDA_VISIBLE_DEVICES.",
        where,
    )
