"""The device waits on the other ranks of its job, or on what the framework does to keep them alike."""

import re

import numpy as np

from whyidle.analyze.diagnosis import advice
from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Aim, Candidate, amount, rate
from whyidle.analyze.events import intervals
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.storage.arrays import Array

# Collectives within a model's layers, by their kernels' or ops' names. They grow with the batch, unlike
# gradients.
WITHIN_LAYERS = {
    r"(?i)deep_ep|hybrid_ep|moeA2A|all_?to_?all": (
        "These are all-to-all exchanges, as of tokens between experts. Keep each group of experts within one "
        "machine, balance their load, and hide the exchange behind another micro-batch's computing."
    ),
    r"(?i)multimem_|(one|two)_?shot|cross_device_reduce|custom_a(r|ll)|userbuffers_|symm_mem": (
        "These exchanges are usually those of tensor parallelism, in every layer. Split the model over fewer "
        "GPUs if it fits, and run more copies of it instead."
    ),
}


def communication(evidence: Evidence) -> Candidate | None:
    if not evidence.matters("communication"):
        return None
    rows = evidence.db.columns("diagnosis/findings/ranks.collectives")
    on_device = evidence.parts.get("collective", 0) > evidence.parts.get("communication", 0)
    summary = (
        f"Exchanging data with other ranks takes {amount(evidence, evidence.losses['communication'])} with "
        "nothing computing"
    )
    summary += f", in {rate(evidence, rows['calls'].sum(), 'collective')}." if on_device else "."
    return Candidate(
        "communication",
        "Waiting for other ranks",
        summary + " A collective also lasts as long as the slowest rank takes to arrive.",
        f"{_exchange_less(evidence, on_device)} First see whether a rank is late: "
        "`whyidle report` on a folder with every rank's trace says so.",
        evidence.by_stack(rows["stack_id"], rows["ns"]) if on_device else evidence.idle_in("communication"),
        evidence.gain("communication"),
        "If communication took no time, or was fully overlapped.",
        Edit.without("communication"),
    )


def _exchange_less(evidence: Evidence, on_device: bool) -> str:
    usual = advice.choose(advice.EXCHANGE_LESS, evidence.software)
    if not on_device or "vllm" in evidence.software.audiences:
        return usual
    times = evidence.db.ask("diagnosis/findings/ranks.collective_names").fetchall()
    for pattern, fix in WITHIN_LAYERS.items():
        if sum(ns for name, ns in times if re.search(pattern, name)) > sum(ns for _, ns in times) / 2:
            return fix
    return usual


def buffer_broadcast(evidence: Evidence) -> Candidate | None:
    stacks, timeline = evidence.stacks, evidence.foreground
    ddp = stacks.labelled(lambda label: label.name == "DistributedDataParallel.forward")
    if not ddp.any():
        return None
    outermost = stacks.under(ddp) & (stacks.of_caller(stacks.op) < 0)
    evidence.db.connection.register("outermost_in_ddp", {"stack_id": np.flatnonzero(outermost)})
    rows = evidence.db.columns("diagnosis/findings/ranks.buffer_broadcasts")
    if not len(rows["start_ns"]):
        return None

    def within(times: Array) -> Array:
        ends = np.append(rows["end_ns"], -intervals.NEVER)
        return np.asarray(times < ends[np.searchsorted(rows["start_ns"], times, "right") - 1])

    gone = np.concatenate([within(timeline.times[part]) for part in intervals.batches(len(timeline.stack))])
    edit = Edit(segments=~gone, activities=~within(evidence.graph.work.columns["issued_ns"]))
    if not evidence.worthwhile(saving := evidence.saving(edit)):
        return None
    return Candidate(
        "buffer_broadcast",
        "DDP broadcasts the model's buffers in every step",
        "Before each forward pass, DistributedDataParallel packs the model's buffers, such as batch norm's "
        "statistics, sends them from rank 0 and copies them back one by one. That takes the CPU "
        f"{amount(evidence, evidence.host_ns(gone))}.",
        "Wrap the model with `DistributedDataParallel(model, broadcast_buffers=False)`; from torch 2.13, "
        "`forward_sync_buffers=False`. Each rank then keeps running statistics of its own, which changes its "
        "results in evaluation.",
        evidence.by_stack(timeline.stack[gone], evidence.segment_ns[gone]),
        saving,
        "If the buffers were not broadcast.",
        edit,
        Aim.KNOWN_FAULT,
        "dispatch",
    )
