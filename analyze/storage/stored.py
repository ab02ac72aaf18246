"""The --db file: the readers' tables, from which any release analyses again, and the results for browsing."""

from pathlib import Path

import duckdb

from whyidle.analyze.storage.database import Database
from whyidle.analyze.storage.errors import TraceError
from whyidle.analyze.storage.session import literal

VERSION = 4


def raw_tables(db: Database, database: str) -> list[str]:
    """Each format added tables and changed none, so an older file is read with the newer ones left empty."""
    listed = "SELECT table_name FROM duckdb_tables() WHERE database_name = ? AND table_name LIKE 'raw_%'"
    return sorted(name for (name,) in db.connection.execute(listed, [database]).fetchall())


def read(db: Database, path: Path) -> None:
    run = db.connection.execute
    try:
        run(f"ATTACH {literal(path.resolve())} AS stored (READ_ONLY, TYPE duckdb)")
        tables = set(raw_tables(db, "stored")) & set(raw_tables(db, "memory"))
        if ("whyidle",) not in run("SHOW TABLES FROM stored").fetchall():
            raise TraceError("this DuckDB database was not written by `whyidle report --db`.")
        [(version,)] = run("SELECT max(version) FROM stored.whyidle").fetchall()
        if version not in range(1, VERSION + 1):
            raise TraceError(f"this database has format version {version}. Upgrade whyidle to read it.")
        for table in tables:
            run(f"INSERT INTO {table} BY NAME FROM stored.{table}")
        run("DETACH stored")
    except duckdb.Error as error:
        raise TraceError(f"this database is damaged, or another program has it open ({error})") from None


def write(db: Database, path: Path, views: tuple[str, ...]) -> None:
    run = db.connection.execute
    run(f"ATTACH {literal(path.resolve())} AS stored (TYPE duckdb)")
    try:
        run(f"CREATE TABLE stored.whyidle AS SELECT {VERSION} AS version")
        for table in (*raw_tables(db, "memory"), *views):
            run(f"CREATE TABLE stored.{table} AS FROM {table}")
        run("CHECKPOINT stored")
    finally:
        run("DETACH stored")
