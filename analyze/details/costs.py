"""The tables of costs by name, cut to a size that a page can hold."""

import heapq
from dataclasses import dataclass
from typing import Any

from whyidle.analyze.results import CALL_TABLES
from whyidle.analyze.storage.database import Database

# The columns that the reader can sort by.
CALL_FIGURES = ("calls", "self_cpu_ns", "cpu_ns", "cpu_per_call_ns", "waiting_ns", "device_ns", "idle_ns")
KERNEL_FIGURES = ("calls", "device_ns", "per_call_ns", "latency_p50_ns", "latency_max_ns", "bytes")
WHOLE_UP_TO = 400
TOP_OF_EACH_COLUMN = 50


@dataclass
class Table:
    rows: list[dict[str, Any]]  # costs.sql gives the columns
    length: int  # before it was cut
    ranked: int | None  # of a table that was cut: how many of the highest in each column it still has


def gather(db: Database) -> dict[str, Table]:
    calls = db.dicts("details/costs.calls")
    tables = {
        table: _cut([row for row in calls if row["kind"] == kind], CALL_FIGURES)
        for table, kind in (CALL_TABLES | {"module_types": "module_type"}).items()
    }
    return tables | {"kernels": _cut(db.dicts("details/costs.kernels"), KERNEL_FIGURES)}


def _cut(rows: list[dict[str, Any]], columns: tuple[str, ...]) -> Table:
    """A long table keeps the highest of every column, so that sorting by any gives a true ranking."""
    if len(rows) <= WHOLE_UP_TO:
        return Table(rows, len(rows), None)
    kept: set[int] = set()
    for column in columns:
        values = [row[column] or 0 for row in rows]
        kept.update(heapq.nlargest(TOP_OF_EACH_COLUMN, range(len(rows)), key=values.__getitem__))
    return Table([rows[number] for number in sorted(kept)], len(rows), TOP_OF_EACH_COLUMN)
