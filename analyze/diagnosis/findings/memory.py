"""The host allocates or frees memory while the device has no work."""

from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Aim, Candidate, rate, waits


def allocator_churn(evidence: Evidence) -> Candidate | None:
    # Freeing waits for the device, so it can cost more than its own time.
    frees = evidence.has_device and evidence.spans.has("free")
    if not (evidence.worthwhile(evidence.gain("memory")) if frees else evidence.matters("memory")):
        return None
    stacks, idle = evidence.stacks, evidence.idle["memory"]
    if idle[stacks.op < 0].sum() > idle.sum() / 2:
        return _host_frees(evidence)
    calls = evidence.calls(stacks.of("memory", "free"))
    found = Candidate(
        "memory",
        "Allocating memory",
        f"{waits(evidence, evidence.losses['memory'])} on getting memory from the driver and giving it "
        f"back, in {rate(evidence, calls, 'call')}.",
        ["reuse_memory"],
        evidence.idle_in("memory"),
        "memory",
        "If memory were reused.",
    )
    if frees:
        found.summary += " Each free also waits until the GPU has run out of work."
    empties = stacks.labelled(lambda label: label.role == "framework" and label.function == "empty_cache")
    if evidence.calls(empties):
        found.title, found.because = "empty_cache() in the loop", "the loop calls torch.cuda.empty_cache()"
        found.where, found.aim = evidence.host_time_in(stacks.under(empties)), Aim.KNOWN_FAULT
        found.fixes = ["no_empty_cache"]
    elif calls >= evidence.calls(stacks.named("aten::empty(_strided)?$")) > 0:
        found.summary += " Nearly every tensor has calls of its own, so torch keeps no pool of memory."
        found.fixes = ["keep_memory_pool"]
    return found


def _host_frees(evidence: Evidence) -> Candidate:
    return Candidate(
        "memory",
        "Freeing large tensors",
        f"{waits(evidence, evidence.losses['memory'])} in stretches that hold no call, and that each begin "
        "or end with the freeing of a large tensor in the CPU's memory, such as the last batch. Giving its "
        "pages back to the system is what probably takes that time.",
        ["smaller_batches"],
        evidence.idle_in("memory"),
        "memory",
        "If those tensors were freed in no time, or on another thread.",
        because="the CPU is freeing large tensors, such as each batch",
    )
