"""The memory in tensors over the trace, if torch recorded its allocations."""

from dataclasses import dataclass

from whyidle.analyze.storage.database import Database

SLICES = 300


@dataclass
class Memory:
    device: int  # -1 for the CPU
    is_total: bool  # if not, it counts only what was allocated since the recording began
    slice_ns: int
    most_bytes: list[int]  # in each slice
    peak_ns: int
    peak_op: str | None
    peak_caller: str | None  # the innermost module, or function of the user's


def gather(db: Database, device: int) -> Memory | None:
    """The use of memory on `device`; or on the CPU, if the trace has none for that device."""
    if not db.one("details/memory.any"):
        return None
    db.ask("details/memory.prepare", device=device)
    if not (peak := db.dicts("details/memory.peak")):
        return None
    length = db.one("events/bounds.length")
    width = max(-(-length // SLICES), 1)
    changes = {number: rest for number, *rest in db.ask("details/memory.slices", width=width).fetchall()}
    level, series = changes[min(changes)][0], []
    for number in range(length // width + 1):
        _, most, last = changes.get(number, [level] * 3)
        series.append(max(most, level))
        level = last
    return Memory(slice_ns=width, most_bytes=series, **peak[0])
