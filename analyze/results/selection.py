"""Picks out of a Report what the verdict speaks of."""

from collections import Counter

from whyidle.analyze.results import Device, Report, Step, Unprofiled


def busiest(report: Report) -> Device | None:
    return next((device for device in report.devices if device.device == report.verdict.device), None)


def parts(report: Report, device: Device | Unprofiled | None) -> dict[str, int]:
    """A device's window, or an unprofiled step, by part. With no device, the main thread's window."""
    if device is None:
        return report.host.causes
    return {
        "compute": device.compute_ns,
        "copy": device.copy_ns,
        "collective": device.collective_ns,
    } | device.causes


def program_parts(report: Report) -> dict[str, int]:
    """The breakdown, by the part that each of its rows is shown as."""
    times: Counter[str] = Counter()
    for row in report.breakdown:
        times[row.shown_as] += row.ns
    return dict(times)


def share_in(report: Report, *states: str) -> float:
    """The share of the time that the breakdown's rows in these states take."""
    whole = sum(row.ns for row in report.breakdown)
    return sum(row.ns for row in report.breakdown if row.state in states) / max(whole, 1)


def typical_step(steps: list[Step]) -> Step | None:
    """The step of median length. Of two, the earlier."""
    by_length = sorted(steps, key=lambda step: step.duration_ns)
    return min(
        by_length[(len(steps) - 1) // 2 : len(steps) // 2 + 1], key=lambda step: step.step, default=None
    )


def outliers(steps: list[Step]) -> list[tuple[Step, str]]:
    """Each far longer step, the longest first, with the part that exceeds the typical step's by most."""
    typical = typical_step(steps)
    usual = typical.parts if typical else {}

    def grew(step: Step) -> str:
        return max(step.parts, key=lambda part: step.parts[part] - usual.get(part, 0))

    slow = sorted((step for step in steps if step.outlier), key=lambda step: -step.duration_ns)
    return [(step, grew(step)) for step in slow]


def is_truncated(report: Report) -> bool:
    """What looks idle in such a trace may be missing data, so no gain is promised."""
    return any(warning.code == "truncated" for warning in report.warnings)
