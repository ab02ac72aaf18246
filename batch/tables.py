"""The tables across a batch's runs, as Parquet files, and SQL on them."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_type_hints

from whyidle.analyze import TraceError
from whyidle.analyze.jobs.summary import Row, Summary
from whyidle.analyze.results import tables
from whyidle.analyze.storage import asking
from whyidle.analyze.storage.database import Database, machine
from whyidle.analyze.storage.files import replacing
from whyidle.batch import store

MARK = b"whyidle"  # in each file's metadata


def files_in(directory: Path) -> dict[str, Path]:
    others = {name: directory / store.TABLES / f"{name}.parquet" for name in tables.OF_A_BATCH}
    return {"runs": directory / store.PARQUET} | others


def check_free(directory: Path) -> None:
    """Earlier releases wrote none of these but `runs`, so the user may have files of the same names."""
    import pyarrow.parquet

    for path in (
        path for name, path in files_in(directory).items() if name != "runs" and os.path.lexists(path)
    ):
        with contextlib.suppress(OSError, pyarrow.ArrowException), path.open("rb") as file:
            if MARK in (pyarrow.parquet.read_schema(file).metadata or {}):
                continue
        raise store.not_ours(path)


def write(summaries: list[Summary], directory: Path) -> None:
    files = files_in(directory)
    found = {"runs": tables.as_arrow(get_type_hints(Row), [vars(each.row) for each in summaries])}
    for name, kind in tables.OF_A_BATCH.items():
        rows = [{"path": each.row.path, **row} for each in summaries for row in each.tables.get(name, [])]
        found[name] = tables.as_arrow({"path": str} | get_type_hints(kind), rows)
    for name, table in found.items():
        write_parquet(table.replace_schema_metadata({MARK: name}), files[name])


def write_parquet(table: Any, path: Path) -> None:
    import pyarrow.parquet

    with replacing(path) as draft, draft.open("wb") as file:  # given a name, pyarrow would read it as a URI
        pyarrow.parquet.write_table(table, file)


def query(directory: Path, text: str, fetch: Callable[[asking.Connection], asking.Result]) -> asking.Result:
    import pyarrow.parquet

    store.Store(directory)  # this refuses a newer format
    frames = {}
    for name, path in files_in(directory).items():
        try:
            with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
                frames[name] = pyarrow.parquet.read_table(file)
        except pyarrow.ArrowException:
            raise TraceError(f"{path} is damaged. Delete it, and run `whyidle batch` again.") from None
    with contextlib.closing(Database(machine()[0])) as db:
        try:
            return asking.ask(db.connection, list(frames), text, fetch, frames=frames)
        except TraceError as error:
            hint = " To add the others, run `whyidle batch` again." * (len(frames) < len(files_in(directory)))
            raise TraceError(f"{error}{hint}") from None
