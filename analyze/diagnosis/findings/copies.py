"""The device is held up by data on its way to or from the host: by copies, or by pages of managed memory."""

from dataclasses import replace

import numpy as np

from whyidle.analyze.diagnosis import advice
from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Aim, Candidate, amount, and_more, rate
from whyidle.analyze.events import intervals
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.results import Fix
from whyidle.analyze.storage.arrays import Array
from whyidle.analyze.wording import size

# Bytes a nanosecond from pinned memory, by compute capability: PCIe 5 came with Hopper, and 4 with Ampere.
PINNED_RATES = {9: 50, 8: 24, 0: 12}
COPY_LESS = (
    Fix(
        "copy_less",
        "Copy less: keep data and weights on the GPU, or send smaller types (uint8) and convert there",
    ),
    Fix("prefetch_to_gpu", "Copy the next batch while this one computes"),
)


def transfers(evidence: Evidence) -> Candidate | None:
    rows = evidence.transfers
    if not evidence.matters("transfer") or rows["migrating_ns"].sum() > rows["ns"].sum() / 2:
        return None
    moved, calls = int(rows["bytes"].sum()), int(rows["calls"].sum())
    is_download = rows["to_host_bytes"].sum() > moved / 2
    copying = evidence.losses["transfer"] - (preparing := evidence.parts.get("transfer", 0))
    summary = f"Copies between CPU and GPU take {amount(evidence, copying)} with nothing computing"
    if moved:
        summary += (
            f": {rate(evidence, calls, 'copy', 'copies')} of {size(moved / calls)} on average, mostly "
            f"{'from' if is_download else 'to'} the GPU, at {size(moved * 1e9 / max(rows['ns'].sum(), 1))}/s"
        )
    found = Candidate(
        "transfer",
        "Copying data",
        summary + "." + and_more(evidence, preparing, "the CPU's share of them"),
        list(COPY_LESS),
        evidence.by_stack(rows["stack_id"], rows["ns"]) if calls else evidence.idle_in("transfer"),
        evidence.gain("transfer"),
        "If the copies were gone or fully overlapped.",
        Edit.without("transfer"),
    )
    if rows["pageable_bytes"].sum() > moved / 2:
        found.summary += (
            " The memory is pageable, so the driver first copies it to a buffer while the CPU waits."
        )
        pin = advice.choose(advice.PIN_DOWNLOADS if is_download else advice.PIN_UPLOADS, evidence.software)
        edit, bytes_per_ns = _pinned(evidence)
        if (saving := evidence.saving(edit)) >= found.saving_ns / 2:
            found.fixes, found.saving_ns, found.edit = pin, saving, edit
            found.basis = f"If the copies ran at {bytes_per_ns} GB/s, and the CPU did not wait for them."
        else:
            found.fixes += [
                replace(fix, requires=f"That wins only a part of the gain. {fix.requires}".strip())
                for fix in pin
            ]
    return found


def _pinned(evidence: Evidence) -> tuple[Edit, int]:
    bytes_per_ns = next(each for major, each in PINNED_RATES.items() if evidence.compute_capability >= major)
    copied = evidence.for_activities(evidence.db.columns("diagnosis/findings/copies.pageable_copies"))[
        "bytes"
    ]
    factor = np.where(copied > 0, np.minimum(copied / bytes_per_ns / evidence.activity_ns.clip(1), 1), 1)
    return Edit(host={"transfer": 0}, activities=factor, skip=("is_copy",)), bytes_per_ns


def page_migrations(evidence: Evidence) -> Candidate | None:
    """A kernel that touches a page on the other side stalls until it has come, and so looks busy."""
    migrates = evidence.graph.work.columns["migrates"]
    if not migrates.any():
        return None
    rows = evidence.db.columns("diagnosis/findings/copies.stalled_by_migrations")
    stalled = evidence.for_activities(rows)["ns"]
    kernels = np.where(migrates, 0, 1 - stalled / evidence.activity_ns.clip(1))
    edit = Edit(segments=_host_without_faults(evidence), activities=kernels)
    if not evidence.worthwhile(saving := evidence.saving(edit)):
        return None
    return Candidate(
        "page_migrations",
        "Managed memory moves back and forth",
        f"The driver moves pages of managed memory {rate(evidence, migrates.sum(), 'time')}, for "
        f"{amount(evidence, evidence.activity_ns[migrates].sum())}. Whichever side touches a page waits for "
        "it.",
        [
            Fix(
                "keep_on_gpu",
                "Keep that data on the GPU: touch it on the CPU less often, or use `cudaMalloc`",
            ),
            Fix("prefetch_to_gpu", "Send it whole and ahead of time, with `cudaMemPrefetchAsync`"),
        ],
        evidence.by_stack(evidence.graph.work.columns["stack_id"], stalled)
        if stalled.any()
        else "managed memory",
        saving,
        "If no page moved, and neither a kernel nor the CPU waited for one.",
        edit,
        Aim.KNOWN_FAULT,
        "transfer",
        "pages of managed memory move between the CPU and the GPU",
    )


def _host_without_faults(evidence: Evidence) -> Array:
    """The share of each segment of the host's timeline that is left if no page has to come back."""
    pages, times = evidence.db.columns("diagnosis/findings/copies.pages_to_host"), evidence.foreground.times
    waited = np.diff(intervals.time_until(times, pages["since_ns"], pages["end_ns"]))
    return np.asarray(1 - waited / np.diff(times.astype(float)).clip(1), np.float32)
