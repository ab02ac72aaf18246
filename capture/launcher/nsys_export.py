"""Removes private data from an nsys export.

An export holds the whole environment, the command line, the program's output and every process's name.
"""

from __future__ import annotations

import contextlib
import sqlite3
from pathlib import Path

from ..marking.ranges import STEP

_PRIVATE_TABLES = ("ProcessStreams", "ANALYSIS_FILE")
_SETTINGS_KEPT = {
    "META_DATA_CAPTURE": ("CAPTURE_EVENT_TYPE", "CUDA_%", "RUN_DURATION_MS", "DEVICE_TYPE"),
    "TARGET_INFO_SYSTEM_ENV": ("Cpu%", "Cuda%Version", "%DriverVersion", "OsDescription", "KernelVersion"),
}
# Older exports declare no foreign keys, so a column that refers to StringIds is also recognised by its name.
_STRING_COLUMNS = ("name", "text", "symbol", "module", "label")


def clean(path: Path, steps: dict[int, list[str]]) -> None:
    """`steps` names the step ranges to keep, by process. The other steps were warm-up, or never finished."""
    with contextlib.closing(sqlite3.connect(str(path), isolation_level=None)) as db:
        db.execute("BEGIN")
        names = [name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        tables = {name: [row[1] for row in db.execute(f'PRAGMA table_info("{name}")')] for name in names}
        for table in set(_PRIVATE_TABLES) & set(tables):
            db.execute(f"DELETE FROM {table}")
        for table in set(_SETTINGS_KEPT) & set(tables):
            kept = _SETTINGS_KEPT[table]
            db.execute(f"DELETE FROM {table} WHERE NOT ({' OR '.join(['name LIKE ?'] * len(kept))})", kept)
        if "textId" in tables.get("NVTX_EVENTS", ()):
            _drop_other_steps(db, steps)
        _drop_other_processes(db, tables)
        _drop_unused_strings(db, tables)
        db.execute("COMMIT")
        db.execute("VACUUM")  # deleted rows stay in the file until it is rebuilt


def _drop_other_steps(db: sqlite3.Connection, steps: dict[int, list[str]]) -> None:
    rows = db.execute(
        """SELECT e.rowid, (e.globalTid >> 24) & 0xFFFFFF, coalesce(e.text, s.value) AS name
           FROM NVTX_EVENTS e LEFT JOIN StringIds s ON s.id = e.textId WHERE name LIKE ?""",
        (f"{STEP}#%",),
    ).fetchall()
    unwanted = [(row,) for row, pid, name in rows if pid in steps and name not in steps[pid]]
    db.executemany("DELETE FROM NVTX_EVENTS WHERE rowid = ?", unwanted)


def _drop_other_processes(db: sqlite3.Connection, tables: dict[str, list[str]]) -> None:
    lists = {"PROCESSES": "globalPid", "ThreadNames": "globalTid"}
    traced = [
        f'SELECT DISTINCT {column} >> 24 FROM "{table}" WHERE {column} IS NOT NULL'
        for table, columns in tables.items()
        for column in ("globalPid", "globalTid")
        if column in columns and table not in lists
    ]
    for table, column in lists.items():
        if traced and column in tables.get(table, ()):
            db.execute(f"DELETE FROM {table} WHERE {column} >> 24 NOT IN ({' UNION '.join(traced)})")


def _drop_unused_strings(db: sqlite3.Connection, tables: dict[str, list[str]]) -> None:
    db.execute("CREATE TEMP TABLE used (id INTEGER PRIMARY KEY)")
    for table, columns in tables.items():
        declared = {
            key[3] for key in db.execute(f'PRAGMA foreign_key_list("{table}")') if key[2] == "StringIds"
        }
        for column in columns:
            named = column.lower().endswith(_STRING_COLUMNS + tuple(f"{word}id" for word in _STRING_COLUMNS))
            if named or column in declared:
                db.execute(
                    f'INSERT OR IGNORE INTO used SELECT "{column}" FROM "{table}" '
                    f"WHERE typeof(\"{column}\") = 'integer'"
                )
    if "StringIds" in tables:
        # An environment is one string with a zero byte between its variables.
        db.execute("DELETE FROM StringIds WHERE id NOT IN used OR instr(CAST(value AS BLOB), x'00')")
