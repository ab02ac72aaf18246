"""The device is held up by data on its way to or from the host: by copies, or by pages of managed memory."""

import numpy as np

from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Candidate, KnownFault, amount, and_more, rate
from whyidle.analyze.diagnosis.findings.gpu_work import LEAST_SHARE
from whyidle.analyze.events import intervals
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.results.wording import size
from whyidle.analyze.storage.arrays import Array

# Bytes a nanosecond from pinned memory, by compute capability: PCIe 5 came with Hopper, and 4 with Ampere.
PINNED_RATES = {9: 50, 8: 24, 0: 12}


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
        ["copy_less", "copy_ahead"],
        evidence.by_stack(rows["stack_id"], rows["ns"]) if calls else evidence.idle_in("transfer"),
        "transfer",
        "If the copies were gone or fully overlapped.",
    )
    if rows["pageable_bytes"].sum() > moved / 2:
        found.summary += (
            " The memory is pageable, so the driver first copies it to a buffer while the CPU waits."
        )
        pin = ["copy_results_early"] if is_download else ["pin_memory", "copy_ahead"]
        edit, bytes_per_ns = _pinned(evidence)
        if evidence.saving(edit) >= evidence.gain("transfer") / 2:
            found.fixes, found.change = pin, edit
            found.basis = f"If the copies ran at {bytes_per_ns} GB/s, and the CPU did not wait for them."
        else:
            found.summary += " Pinning it would win only a part of the gain."
            found.fixes.append(pin[0])
    return found


def copies_on_busy_gpu(evidence: Evidence) -> Candidate | None:
    """Copies do not limit a busy GPU, so they must gain as much as any other change to its work."""
    if found := transfers(evidence):
        found.part, found.least_share = "compute", LEAST_SHARE
    return found


def _pinned(evidence: Evidence) -> tuple[Edit, int]:
    major, _ = evidence.compute_capability
    bytes_per_ns = next(each for least, each in PINNED_RATES.items() if major >= least)
    copied = evidence.for_activities(evidence.db.columns("diagnosis/findings/copies.pageable_copies"))[
        "bytes"
    ]
    factor = np.where(copied > 0, np.minimum(copied / bytes_per_ns / evidence.activity_ns.clip(1), 1), 1)
    return Edit(host={"transfer": 0}, activities=factor, skip=("is_copy",)), bytes_per_ns


def page_migrations(evidence: Evidence) -> Candidate | None:
    """A kernel that touches a page on the other side stalls until it has come, and so looks busy."""
    migrates = evidence.activities["migrates"]
    if not migrates.any():
        return None
    rows = evidence.db.columns("diagnosis/findings/copies.stalled_by_migrations")
    stalled = evidence.for_activities(rows)["ns"]
    kernels = np.where(migrates, 0, 1 - stalled / evidence.activity_ns.clip(1))
    edit = Edit(segments=_host_without_faults(evidence), activities=kernels)
    return KnownFault(
        "page_migrations",
        "Managed memory moves back and forth",
        f"The driver moves pages of managed memory {rate(evidence, migrates.sum(), 'time')}, for "
        f"{amount(evidence, evidence.activity_ns[migrates].sum())}. Whichever side touches a page waits for "
        "it.",
        ["keep_on_gpu", "prefetch_pages"],
        evidence.by_launch(stalled) if stalled.any() else "managed memory",
        edit,
        "If no page moved, and neither a kernel nor the CPU waited for one.",
        "transfer",
        "pages of managed memory move between the CPU and the GPU",
    )


def _host_without_faults(evidence: Evidence) -> Array:
    """The share of each segment of the host's timeline that is left if no page has to come back."""
    pages, times = evidence.db.columns("diagnosis/findings/copies.pages_to_host"), evidence.foreground.times
    waited = np.diff(intervals.time_until(times, pages["since_ns"], pages["end_ns"]))
    return np.asarray(1 - waited / np.diff(times.astype(float)).clip(1), np.float32)
