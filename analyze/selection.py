"""Picks out of a Report what the verdict speaks of."""

from collections import Counter

from whyidle.analyze.results import Device, Report, Unprofiled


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
    """The breakdown, by the part that each of its rows counts as."""
    times: Counter[str] = Counter()
    for row in report.breakdown:
        times[row.part] += row.ns
    return dict(times)


def share_in(report: Report, *states: str) -> float:
    """Of the time, as the breakdown has it."""
    whole = sum(row.ns for row in report.breakdown)
    return sum(row.ns for row in report.breakdown if row.state in states) / max(whole, 1)


def step_parts(step: Unprofiled) -> dict[str, int]:
    return {"compute": step.compute_ns, "copy": step.copy_ns, "collective": step.collective_ns} | step.causes


def is_truncated(report: Report) -> bool:
    """What looks idle in such a trace may be missing data, so no gain is promised."""
    return any(warning.code == "truncated" for warning in report.warnings)
