"""A report's answer as tables, for SQL and for Parquet. docs/sql.md explains the columns."""

import typing
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

from whyidle.analyze.results import Kernel, Op, Report

if TYPE_CHECKING:
    import pyarrow

Rows = list[dict[str, Any]]
# DuckDB and Arrow both know these names, but for the last, which only Arrow is given.
_TYPES = {str: "string", int: "int64", float: "double", bool: "bool", datetime: "timestamp[us]"}


@dataclass
class FindingRow:
    position: int
    id: str
    title: str
    summary: str
    share: float
    saving_per_step_ns: int | None
    place: str
    file: str | None
    line: int | None
    function: str | None
    fix_id: str | None
    fix: str


@dataclass
class BreakdownRow:
    title: str
    phase: str
    part: str
    state: str
    step_ns: int
    share: float
    finding: int | None


@dataclass
class PhaseRow:
    phase: str
    step_ns: int
    share: float


OF_THE_ANSWER: dict[str, type] = {"findings": FindingRow, "breakdown": BreakdownRow, "phases": PhaseRow}
OF_A_BATCH = OF_THE_ANSWER | {"ops": Op, "kernels": Kernel}


def of(report: Report) -> dict[str, Rows]:
    steps, whole = report.window.steps or 1, max(sum(row.ns for row in report.breakdown), 1)
    phases: Counter[str] = Counter()
    for row in report.breakdown:
        phases[row.phase] += row.ns
    tables: dict[str, Iterable[object]] = {
        "findings": [
            FindingRow(
                position,
                each.id,
                each.title,
                each.summary,
                each.share,
                each.saving_per_step_ns,
                each.where,
                each.place.file,
                each.place.line,
                each.place.function,
                each.fixes[0].id if each.fixes else None,
                each.fix,
            )
            for position, each in enumerate(report.findings)
        ],
        "breakdown": [
            BreakdownRow(
                row.title, row.phase, row.part, row.state, round(row.ns / steps), row.share, row.finding
            )
            for row in report.breakdown
        ],
        "phases": [
            PhaseRow(name, round(ns / steps), round(ns / whole, 4)) for name, ns in phases.most_common()
        ],
        "ops": report.ops,
        "kernels": report.kernels,
    }
    return {name: [vars(row) for row in rows] for name, rows in tables.items()}


def types_of(columns: Mapping[str, Any]) -> dict[str, str]:
    """`columns` are type hints, so that a column keeps its type when no row has a value for it."""
    return {name: _TYPES[(typing.get_args(hint) or [hint])[0]] for name, hint in columns.items()}


def as_arrow(columns: Mapping[str, Any], rows: Rows) -> "pyarrow.Table":
    import pyarrow

    schema = pyarrow.schema(types_of(columns))
    return pyarrow.Table.from_pylist(rows, schema)
