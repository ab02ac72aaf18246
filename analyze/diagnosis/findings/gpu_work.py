"""The device is busy, but with work that it need not do, or need not do so slowly."""

import re

import numpy as np

from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Candidate, KnownFault, amount
from whyidle.analyze.events import intervals
from whyidle.analyze.kernels import owners, peaks
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.results import Example
from whyidle.analyze.storage.arrays import Array, Columns

# These fixes change results or take some work, so they must gain more than others.
LEAST_SHARE = 0.1
# Tensor cores reach a smaller part of their peak than plain float32 units reach of theirs. See
# docs/accuracy.md.
TENSOR_EFFICIENCY = 0.8
# Those of TF32 and of 16 bits, as measured. A GeForce's plain units stay far below their listed peak.
GEFORCE_SPEED_UPS = (1.6, 3.0)
# For a GPU with tensor cores that the table of peaks lacks: the least that any gains.
LEAST_HALF_SPEED_UP = 2.0
# Fused attention does the same products, but they no longer write the scores out, which is half their time.
FUSED_ATTENTION = 0.5
FUSED_ATTENTION_CALLS = (
    "aten::scaled_dot_product_attention",
    "<built-in function scaled_dot_product_attention>",
)
# The most kernels between a softmax and the products on either side of it: scaling, masking, dropout, casts.
ATTENTION_REACH = 10
SHORTEST_CHAIN = 3


def float32_products(evidence: Evidence) -> Candidate | None:
    kinds = evidence.activity_kinds
    plain, tf32 = (evidence.activity_ns[kinds[key]].sum() for key in ("is_float32", "is_tf32"))
    if evidence.share(plain + tf32) < LEAST_SHARE or not (speed_ups := _speed_ups(evidence)):
        return None
    with_tf32, with_half = speed_ups
    to_tf32 = Edit(activities=np.where(kinds["is_float32"] & ~kinds["is_attention"], 1 / with_tf32, 1))
    # In 16 bits there is also half as much to read and write, though not for all: weights and norms stay
    # float32.
    to_half = np.select(
        [
            kinds["is_float32"],
            kinds["is_tf32"],
            kinds["moves_memory"] & (plain + tf32 > evidence.activity_ns.sum() / 3),
        ],
        [1 / with_half, with_tf32 / with_half if with_tf32 > 1 else 1 / with_half, 0.75],
        1,
    )
    tf32_saving, half_saving = evidence.saving(to_tf32), evidence.saving(Edit(activities=to_half))
    if evidence.share(max(tf32_saving, half_saving)) < LEAST_SHARE:
        return None

    found = Candidate(
        "float32_products",
        "Matrix products in float32",
        f"Matrix products and convolutions in float32 take {amount(evidence, plain + tf32)}"
        + (
            ", and leave the GPU's tensor cores unused."
            if plain > tf32
            else ". They use TF32; 16 bits are quicker still."
        ),
        ["autocast"],
        evidence.by_launch(evidence.activity_ns * (kinds["is_float32"] | kinds["is_tf32"])),
        Edit(activities=to_half),
        f"If float32 products ran {with_half:.2g} times as fast, as this GPU's tensor cores allow.",
        saving_ns=half_saving,
        part="compute",
        because="float32 arithmetic that could be quicker",
    )
    if tf32_saving >= half_saving / 2:
        found.fixes = ["tf32", "autocast"]
        found.summary += (
            f" The gain is that of TF32; mixed precision would gain {evidence.percent(half_saving)}."
        )
        found.saving_ns, found.change = tf32_saving, to_tf32
        found.basis = (
            f"If TF32 made those products {with_tf32:.2g} times as fast, as is usual for this kind of GPU."
        )
    return found


def _speed_ups(evidence: Evidence) -> tuple[float, float] | None:
    """How much quicker a float32 product is with TF32, and with 16 bits. None with no known tensor cores."""
    name = evidence.attributed.busiest.name if evidence.attributed.busiest else ""
    if peak := peaks.find(name) or peaks.of_architecture(name, *evidence.compute_capability):
        if "GeForce" in name and peak.tf32:
            return GEFORCE_SPEED_UPS
        with_tf32 = TENSOR_EFFICIENCY * (peak.tf32 or 0) / peak.float32
        return max(with_tf32, 1), max(TENSOR_EFFICIENCY * peak.half / peak.float32, LEAST_HALF_SPEED_UP)
    is_nvidia = re.search(r"NVIDIA|Tesla|Quadro|RTX", name)
    # The GTX 16 series is of a generation with tensor cores, and has none.
    has_tensor_cores = (
        is_nvidia and evidence.compute_capability[0] >= 7 and not re.search(r"GTX|\bMX|\bT\d{3,4}\b", name)
    )
    return (1, LEAST_HALF_SPEED_UP) if has_tensor_cores else None


def unfused_attention(evidence: Evidence) -> Candidate | None:
    kinds = evidence.activity_kinds
    inside = np.zeros(len(evidence.activity_ns), bool)
    blocks = 0
    for softmax in np.flatnonzero(kinds["is_softmax"]).tolist():
        first, last = _product_beside(kinds, softmax, -1), _product_beside(kinds, softmax, 1)
        if first is not None and last is not None:
            inside[first : last + 1] = True
            blocks, shown = blocks + 1, (first, last)
    if not blocks:
        return None
    left = np.where(inside, FUSED_ATTENTION * kinds["is_matmul"], 1)
    edit = _fused(evidence, left, np.where(inside, blocks / inside.sum(), 1))
    time = evidence.by_launch(evidence.activity_ns * inside)
    first_id, last_id = evidence.activities["activity_id"][list(shown)].tolist()
    [(start, end)] = evidence.db.ask("diagnosis/examples.activities", first=first_id, last=last_id).fetchall()
    fixes = ["fused_attention"]
    if time.share(lambda label: label.name in FUSED_ATTENTION_CALLS) > 0.1:
        fixes = ["attention_fell_back"]
    return KnownFault(
        "unfused_attention",
        "Attention is written as separate ops",
        f"A product, a softmax and another product take {amount(evidence, time.total)}. Each writes the "
        "whole matrix of scores to memory for the next to read, which a fused kernel never does."
        + _if_level(evidence),
        fixes,
        time,
        edit,
        "If only the products were left, and took half as long.",
        "compute",
        "attention that is written as separate ops",
        least_share=LEAST_SHARE,
        example=Example(start, end - start, "A product, a softmax and another product, on the GPU."),
    )


def _product_beside(kinds: Columns, softmax: int, direction: int) -> int | None:
    """The furthest batched product of a run of them, with only small kernels between it and the softmax."""
    found = None
    for row in range(softmax + direction, softmax + direction * ATTENTION_REACH, direction):
        if not 0 <= row < len(kinds["is_matmul"]) or kinds["is_softmax"][row]:
            break
        if kinds["may_be_batched"][row] and (found is None or kinds["is_batched"][row]):
            found = row
        elif not kinds["moves_memory"][row]:
            break
    return found


def elementwise_chains(evidence: Evidence) -> Candidate | None:
    work, ns = evidence.activities, evidence.activity_ns
    # An optimizer's chains have a finding of their own, whose fix is simpler.
    in_optimizer = owners.phases(evidence.stacks)[work["stack_id"]] == "optimizer"
    links = evidence.activity_kinds["is_elementwise"] & ~in_optimizer
    if evidence.share(ns[links].sum()) < LEAST_SHARE:
        return None
    begins = intervals.changes(links) | intervals.changes(work["stream"])
    chain, starts = np.cumsum(begins) - 1, np.flatnonzero(begins)
    in_chain = links & (np.bincount(chain)[chain] >= SHORTEST_CHAIN)
    if not in_chain.any():
        return None
    # A fused kernel reads and writes the data once, as the longest of the chain does.
    fused = np.maximum.reduceat(ns, starts) / np.add.reduceat(ns, starts).clip(1)
    launches = np.where(in_chain, 1 / np.bincount(chain)[chain], 1)
    edit = _fused(evidence, np.where(in_chain, fused[chain].clip(0.01), 1), launches)
    return Candidate(
        "elementwise_chains",
        "Chains of elementwise kernels",
        f"Runs of {in_chain.sum() / in_chain[starts].sum():.0f} elementwise kernels on average take "
        f"{amount(evidence, ns[in_chain].sum())}. Each does little but read and write whole tensors."
        + _if_level(evidence),
        ["compile"],
        evidence.by_launch(ns * in_chain),
        edit,
        "If each chain took as long as its longest kernel.",
        least_share=LEAST_SHARE,
        part="compute",
        because="elementwise kernels that could be fused",
    )


def _fused(evidence: Evidence, kernels: Array, launches: Array) -> Edit:
    """Fusing shortens both sides. Each array has the share that is left of an activity, or of its launch.

    Where the CPU is the limit, its side is another finding's to tell.
    """
    if not evidence.sides_are_level:
        return Edit(activities=kernels)
    timeline, issued = evidence.foreground, evidence.activities["issued_ns"]
    order = np.argsort(issued, kind="stable")
    # The host's work on an op is the time that leads up to its launch.
    of_next = np.append(launches[order], 1).astype(np.float32)[
        issued[order].searchsorted(timeline.times[:-1])
    ]
    is_dispatch = evidence.segments_of("dispatch")
    return Edit(segments=np.where(is_dispatch, of_next, np.float32(1)), activities=kernels)


def _if_level(evidence: Evidence) -> str:
    return " The CPU and the GPU are nearly level, and this fix shortens both." * evidence.sides_are_level
