"""Picks out of a Report what the verdict speaks of."""

from whyidle.analyze.results import Device, Report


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
