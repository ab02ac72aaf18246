"""What the device ran in the window, and how long that had waited since its launch."""

from dataclasses import dataclass

from whyidle.analyze.results import MAX_ROWS, Kernel, Latency
from whyidle.analyze.storage.database import Database


@dataclass
class DeviceWork:
    kernels: list[Kernel]
    latency: Latency | None


def describe(db: Database) -> DeviceWork:
    db.ask("kernels/totals.prepare")
    latency = next((Latency(**row.pop("depth"), **row) for row in db.dicts("kernels/totals.latency")), None)
    return DeviceWork(db.rows(Kernel, "kernels/totals.top", limit=MAX_ROWS), latency)
