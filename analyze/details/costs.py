"""The tables of costs by name, cut to a size that a page can hold."""

from dataclasses import dataclass
from typing import Any

from whyidle.analyze.storage.database import Database

# Each table has the calls of one kind.
CALL_TABLES = {
    "ops": "op",
    "ranges": "range",
    "module_types": "module_type",
    "modules": "module",
    "functions": "function",
    "api_calls": "api",
}
WHOLE_UP_TO = 400
TOP_OF_EACH_COLUMN = 50


@dataclass
class Table:
    rows: list[dict[str, Any]]  # costs.sql gives the columns
    length: int  # before it was cut
    ranked: int | None  # of a table that was cut: how many of the highest in each column it still has


def gather(db: Database) -> dict[str, Table]:
    limits = {"whole": WHOLE_UP_TO, "top": TOP_OF_EACH_COLUMN}
    calls = db.dicts("details/costs.calls", **limits)
    found = {table: [row for row in calls if row["kind"] == kind] for table, kind in CALL_TABLES.items()}
    found["kernels"] = db.dicts("details/costs.kernels", **limits)
    return {name: _table(rows) for name, rows in found.items()}


def _table(rows: list[dict[str, Any]]) -> Table:
    length = rows[0]["table_rows"] if rows else 0
    return Table(rows, length, TOP_OF_EACH_COLUMN if length > len(rows) else None)
