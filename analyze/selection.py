"""Picks out of a Report what the verdict speaks of."""

from collections import Counter

from whyidle.analyze.parts import CAUSES
from whyidle.analyze.results import Device, Finding, Report, Unprofiled, WholeRun

PAUSE_FINDINGS = ("validation", "checkpoints", "slow_batches", "pause")


def busiest(report: Report) -> Device | None:
    return next((device for device in report.devices if device.device == report.verdict.device), None)


def parts(report: Report, device: Device | None) -> dict[str, int]:
    """A device's window by part; with no device, the main thread's."""
    if device is None:
        return report.host.causes
    return {
        "compute": device.compute_ns,
        "copy": device.copy_ns,
        "collective": device.collective_ns,
    } | device.causes


def program_parts(report: Report) -> dict[str, int]:
    """The window by part as the verdict sees it: without the profiler, if the true step is known."""
    step = report.unprofiled
    if step is None:
        return parts(report, busiest(report))
    return {part: ns * (report.window.steps or 1) for part, ns in step_parts(step).items()}


def step_parts(step: Unprofiled) -> dict[str, int]:
    return {"compute": step.compute_ns, "copy": step.copy_ns, "collective": step.collective_ns} | step.causes


def run_parts(run: WholeRun) -> dict[str, int]:
    """The run's time by part, with pauses by their kind."""
    times: Counter[str] = Counter()
    for part in run.parts:
        times[(part.kind or "other") if part.part == "pause" else part.part] += part.ns
    return dict(times)


def measured_against(report: Report, finding: Finding) -> str:
    """What a finding's share is a share of. Where pauses matter, a step is not all of the time."""
    pauses = [each for each in report.findings if each.id in PAUSE_FINDINGS]
    return "a step" if pauses and finding not in pauses else "the time"


def is_truncated(report: Report) -> bool:
    """What looks idle in such a trace may be missing data, so no gain is promised."""
    return any(warning.code == "truncated" for warning in report.warnings)


def idle_share(report: Report) -> float | None:
    """Of the busiest device, without the profiler if that is known. None if there is no device."""
    if busiest(report) is None:
        return None
    times = program_parts(report)
    return sum(ns for part, ns in times.items() if part in CAUSES) / max(sum(times.values()), 1)
