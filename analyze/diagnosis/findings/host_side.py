"""The host does something else while the device has no work."""

from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.phrases import finding, rate, waits
from whyidle.analyze.diagnosis.places import TimeByStack
from whyidle.analyze.results import Finding
from whyidle.analyze.wording import brief, percent

MOST = 0.5
SYNC_FIXES = {
    "nonzero": (
        "nonzero, boolean indexing and unique must tell the host their result's size: keep shapes fixed "
        "with torch.where or by multiplying with the mask."
    ),
    "__repr__": "Printing a GPU tensor waits for it: print every 100 steps or so.",
    "_tensor_str": "Printing a GPU tensor waits for it: print every 100 steps or so.",
    "_local_scalar_dense": (
        ".item(), float() and `if tensor:` wait for the GPU: keep running totals as tensors (total += "
        "loss.detach()) and read them every 100 steps or so."
    ),
    "aten::copy_": (
        ".cpu(), .numpy() and .to(device) wait for the GPU: collect results on the GPU and copy them once, "
        "create constants on the device, and pass non_blocking=True with pinned memory."
    ),
}


def slow_input(evidence: Evidence) -> Finding | None:
    if not evidence.matters("input"):
        return None
    time = evidence.idle_in("input")
    lost = waits(evidence, evidence.losses["input"])
    summary = f"{lost} {'for' if evidence.has_device else 'on'} the next batch."
    if time.share(lambda label: "SingleProcess" in label.name) > MOST:
        summary += " The DataLoader prepares it on the main thread (num_workers=0)."
        fix = "Give the DataLoader num_workers=4 or more, pin_memory=True and persistent_workers=True."
    elif time.share(lambda label: "MultiProcessing" in label.name) > MOST:
        summary += " The DataLoader's workers do not keep up."
        fix = (
            "Raise num_workers if cores are free, and set persistent_workers=True. If no cores are free, "
            "make each sample cheaper: decode and resize ahead of time, or augment on the GPU."
        )
    elif time.share(lambda label: label.name.startswith("Iterator")) > MOST:
        fix = "End the tf.data pipeline with .prefetch(tf.data.AUTOTUNE), and give .map num_parallel_calls."
    else:
        fix = (
            "Prepare the next batch in other processes while this one is used, or prepare the data once "
            "and keep it."
        )
    return finding(
        evidence,
        "input",
        "Data loading",
        summary,
        fix,
        time,
        evidence.gain("input"),
        "If every batch were ready at once.",
    )


def syncs(evidence: Evidence) -> Finding | None:
    if not evidence.has_device or not evidence.worthwhile(evidence.gain("sync")):
        return None
    rows = evidence.db.columns("diagnosis/findings/host_side.syncs")
    time = evidence.by_stack(rows) if len(rows["ns"]) else evidence.idle_in("sync")
    top = time.top(lambda label: label.kind in ("op", "api"), outermost=True)
    times = (
        f" {rate(evidence, rows['calls'].sum(), 'time')}".replace(" 1 time", " once")
        if len(rows["ns"])
        else ""
    )
    summary = (
        f"The host stops to wait for the GPU{times}, mostly in "
        f"{brief(top[0][0]) if top else 'blocking calls'}. Each time the GPU's queue runs empty, and it "
        "sits idle while the host prepares the next work."
    )
    fix = next(
        (fix for name, fix in SYNC_FIXES.items() if time.share(lambda label: name in label.name) > MOST),  # noqa: B023
        "Synchronise or read results back less often: keep flags and totals on the GPU, and time with CUDA "
        "events.",
    )
    basis = "If the host never waited, and needed none of those values to go on."
    return finding(
        evidence, "sync", "Waiting for the GPU's results", summary, fix, time, evidence.gain("sync"), basis
    )


def host_code(evidence: Evidence) -> Finding | None:
    if not evidence.matters("host_code"):
        return None
    time = evidence.idle_in("host_code")
    doing, fix = _doing(evidence, time)
    lost = waits(evidence, evidence.losses["host_code"])
    summary = f"{lost} {'while the host is ' * evidence.has_device}{doing}."
    basis = "If that code took no time, or ran alongside."
    return finding(
        evidence, "host_code", "Other code on the CPU", summary, fix, time, evidence.gain("host_code"), basis
    )


def _doing(evidence: Evidence, time: TimeByStack) -> tuple[str, str]:
    """What the thread was doing, and the fix for that."""

    def mostly(*roles: str, kind: str = "") -> str | None:
        leaves = TimeByStack([(path[-1:], ns) for path, ns in time.paths], time.total)
        top = leaves.top(lambda label: label.role in roles or label.kind == kind)
        return (
            brief(top[0][0])
            if leaves.share(lambda label: label.role in roles or label.kind == kind) > MOST
            else None
        )

    if name := mostly("sleep"):
        return (
            f"sleeping in {name}",
            "Remove the sleep, or wait in another thread while the next work is launched.",
        )
    if name := mostly("io"):
        return (
            f"reading or writing in {name}",
            "Read ahead, and write logs and checkpoints less often or in another thread.",
        )
    if name := mostly("wait"):
        return (
            f"waiting in {name} for another thread or process",
            "Speed up what it waits for. That is often a data loader or a simulator: give it more workers, "
            "or let it work ahead.",
        )
    if (name := mostly(kind="op")) and not name.startswith("aten::"):
        return (
            f"inside {name}, launching nothing",
            "The framework computes on the CPU or waits here. Check which device the op's tensors are on.",
        )
    if name:
        return (
            f"running tensor ops on the CPU, mostly {name}",
            "If this should run on the GPU, move its tensors there. Else do it once, ahead of time, or in "
            "loader workers.",
        )
    fix = (
        "Make this code cheaper (work on whole arrays, cache results), run several copies at once in other "
        "processes, or do it ahead of time."
    )
    if time.share(lambda label: label.kind == "python") > MOST:
        top = time.top(lambda label: label.kind == "python" and label.role != "builtin")
        return f"running Python code that is not tensor work: {time.listed(top[:2])}", fix
    if samples := evidence.db.ask("diagnosis/findings/host_side.samples").fetchall():
        functions = ", ".join(f"{brief(name)} ({percent(share, 1)})" for name, share in samples)
        return f"computing; CPU samples show {functions}", fix
    return "in code that calls no op, which this trace does not record", (
        "Record with `whyidle run` to see the Python function, or put ranges around suspects. Then: "
        f"{fix[0].lower()}{fix[1:]}"
    )


def allocator_churn(evidence: Evidence) -> Finding | None:
    # Freeing waits for the device, so it can cost more than its own time.
    frees = evidence.has_device and evidence.spans.has("free")
    if not (evidence.worthwhile(evidence.gain("memory")) if frees else evidence.matters("memory")):
        return None
    [(calls,)] = evidence.db.ask("diagnosis/evidence.calls_with_role", roles=["memory", "free"]).fetchall()
    summary = (
        f"{waits(evidence, evidence.losses['memory'])} on getting memory from the driver and giving it back, "
        f"in {rate(evidence, calls, 'call')}."
    )
    if frees:
        summary += " Each free also waits until the GPU has run out of work."
    fix = (
        "Allocate once and reuse. In torch, take torch.cuda.empty_cache() out of the loop; if sizes vary, "
        "set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
    )
    time, basis = evidence.idle_in("memory"), "If memory were reused."
    return finding(
        evidence, "memory", "Allocating memory", summary, fix, time, evidence.gain("memory"), basis
    )
