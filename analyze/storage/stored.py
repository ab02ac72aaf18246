"""The --db file: the readers' tables, from which any release analyses again, and the results for browsing."""

from pathlib import Path

import duckdb

from whyidle.analyze.errors import TraceError
from whyidle.analyze.storage.database import Database
from whyidle.analyze.storage.session import literal

VERSION = 4
# Each format added tables and changed none, so an older file is read with the newer tables left empty.
ADDED_IN = {
    1: ("names", "spans", "activities", "devices", "threads", "samples", "facts", "warnings"),
    2: ("recording", "op_inputs", "inputs", "kernel_grids", "device_properties", "collectives"),
    3: ("syncs",),
    4: (
        "modules",
        "run",
        "step_rows",
        "run_parts",
        "functions",
        "source_lines",
        "stack_frames",
        "stack_samples",
        "loop",
    ),
}


def raw_tables(version: int) -> list[str]:
    return [f"raw_{table}" for added in range(1, version + 1) for table in ADDED_IN[added]]


def read(db: Database, path: Path) -> None:
    run = db.connection.execute
    try:
        run(f"ATTACH {literal(path.resolve())} AS stored (READ_ONLY, TYPE duckdb)")
        tables = {
            name
            for (name,) in run(
                "SELECT table_name FROM duckdb_tables() WHERE database_name = 'stored'"
            ).fetchall()
        }
        if not tables >= {"whyidle", *raw_tables(1)}:
            raise TraceError("this DuckDB database was not written by `whyidle report --db`.")
        [(version,)] = run("SELECT max(version) FROM stored.whyidle").fetchall()
        if version not in ADDED_IN:
            raise TraceError(f"this database has format version {version}. Upgrade whyidle to read it.")
        for table in raw_tables(version):
            run(f"INSERT INTO {table} BY NAME FROM stored.{table}")
        run("DETACH stored")
    except duckdb.Error as error:
        raise TraceError(f"this database is damaged, or another program has it open ({error})") from None


def write(db: Database, path: Path, views: tuple[str, ...]) -> None:
    run = db.connection.execute
    run(f"ATTACH {literal(path.resolve())} AS stored (TYPE duckdb)")
    try:
        run(f"CREATE TABLE stored.whyidle AS SELECT {VERSION} AS version")
        for table in (*raw_tables(VERSION), *views):
            run(f"CREATE TABLE stored.{table} AS FROM {table}")
        run("CHECKPOINT stored")
    finally:
        run("DETACH stored")
