"""Picks out of a Report what the verdict speaks of."""

from collections import Counter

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
