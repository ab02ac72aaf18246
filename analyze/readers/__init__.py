"""Reads a file of any format into the tables of `storage/schema.sql`. Nothing below knows a format."""

from pathlib import Path

import duckdb

from whyidle.analyze.readers import capture, formats, samples_file
from whyidle.analyze.readers.source import Progress, Source
from whyidle.analyze.storage.database import Database
from whyidle.analyze.storage.errors import TraceError


def load(db: Database, path: Path, progress: Progress | None = None) -> None:
    if not path.is_file():
        raise TraceError(f"{path.name} is missing or is not a regular file. Save the trace to a file first.")
    if capture.lists_as_samples(path):
        capture.describe(db, path)
        return samples_file.stand_in_for_trace(db)
    found = formats.recognise(Source(path))
    try:
        found.read(db, Source(path, progress))
    except RecursionError:
        raise TraceError("it is nested more deeply than Python can follow.") from None
    except (duckdb.OutOfRangeException, duckdb.ConversionException) as error:
        raise TraceError(f"it holds a number that no profiler writes, so it is damaged ({error})") from None
    if found is formats.STORED:
        capture.load_from_facts(db)
    else:
        capture.describe(db, path)
