"""The --db file: the readers' tables, from which any release analyses again, and the results for browsing."""

from pathlib import Path

import duckdb

from whyidle.analyze.database import Database, literal
from whyidle.analyze.errors import TraceError
from whyidle.analyze.readers.source import Source

VERSION = 1
RAW_TABLES = ("names", "spans", "activities", "devices", "threads", "samples", "facts", "warnings")


def read(db: Database, source: Source) -> None:
    run = db.connection.execute
    try:
        run(f"ATTACH {literal(source.unpacked(db.scratch).resolve())} AS stored (READ_ONLY, TYPE duckdb)")
        tables = {
            name
            for (name,) in run(
                "SELECT table_name FROM duckdb_tables() WHERE database_name = 'stored'"
            ).fetchall()
        }
        if not tables >= {"whyidle", *(f"raw_{table}" for table in RAW_TABLES)}:
            raise TraceError("this DuckDB database was not written by `whyidle report --db`.")
        [(version,)] = run("SELECT max(version) FROM stored.whyidle").fetchall()
        if version != VERSION:
            raise TraceError(f"this database has format version {version}. Upgrade whyidle to read it.")
        for table in RAW_TABLES:
            run(f"INSERT INTO raw_{table} BY NAME FROM stored.raw_{table}")
        run("DETACH stored")
    except duckdb.Error as error:
        raise TraceError(f"this database is damaged, or another program has it open ({error})") from None


def write(db: Database, path: Path, views: tuple[str, ...]) -> None:
    run = db.connection.execute
    run(f"ATTACH {literal(path.resolve())} AS stored (TYPE duckdb)")
    try:
        run(f"CREATE TABLE stored.whyidle AS SELECT {VERSION} AS version")
        for table in (*(f"raw_{table}" for table in RAW_TABLES), *views):
            run(f"CREATE TABLE stored.{table} AS FROM {table}")
        run("CHECKPOINT stored")
    finally:
        run("DETACH stored")
