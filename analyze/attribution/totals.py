"""Busy and idle time, summed by device and by step."""

import statistics

from whyidle.analyze.results import Device, Extent, Step, UnusedDevice, Window
from whyidle.analyze.results.parts import BUSY, CAUSES
from whyidle.analyze.storage.database import Database

# A step is an outlier if it takes this many times the median step. A median needs a few steps.
OUTLIER_FACTOR = 1.5
MIN_STEPS_FOR_OUTLIERS = 3


def by_device(
    db: Database, parts: dict[int, dict[str, int]], world_size: int | None
) -> tuple[list[Device], list[UnusedDevice]]:
    listed = db.dicts("events/gaps.devices")
    names = {row["device"]: row["name"] for row in listed}
    devices = []
    for extent in db.dicts("events/gaps.extent"):
        number = extent.pop("device")
        own = parts.get(number, {})
        causes = every_cause(own)
        compute, copy, collective = (own.get(part, 0) for part in BUSY)
        busy, idle = compute + copy + collective, sum(causes.values())
        devices.append(
            Device(number, names[number], busy, idle, compute, copy, collective, causes, Extent(**extent))
        )
    # No GPU is called unused if other ranks may be using it, or if the trace has lost all its kernels.
    if (world_size or 1) > 1 or db.one("events/gaps.others_may_be_used"):
        return devices, []
    return devices, [UnusedDevice(row["device"], row["name"]) for row in listed if row["is_unused"]]


def part_times(db: Database, query: str) -> dict[int, dict[str, int]]:
    """The time of each part, by device or by step."""
    parts: dict[int, dict[str, int]] = {}
    for number, part, ns in db.ask(query).fetchall():
        parts.setdefault(number, {})[part] = ns
    return parts


def every_cause(parts: dict[str, int]) -> dict[str, int]:
    """Every cause, largest first."""
    return {cause: parts.get(cause, 0) for cause in sorted(CAUSES, key=lambda cause: -parts.get(cause, 0))}


def by_step(db: Database, window: Window) -> list[Step]:
    if window.steps is None:
        return []
    parts = part_times(db, "attribution/idle.step_parts")
    periods = db.ask("steps/window.periods").fetchall()
    usual = statistics.median(end - start for _, start, end, *_ in periods)
    steps = []
    for number, start, end, *_ in periods:
        own = parts.get(number, {})
        idle = sum(ns for part, ns in own.items() if part in CAUSES)
        outlier = len(periods) >= MIN_STEPS_FOR_OUTLIERS and end - start > OUTLIER_FACTOR * usual
        steps.append(Step(number, start, end - start, end - start - idle, idle, own, outlier))
    return steps
