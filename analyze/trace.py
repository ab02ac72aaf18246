"""A loaded and analysed trace."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Self

import duckdb

from whyidle.analyze import pipeline
from whyidle.analyze.database import Database
from whyidle.analyze.errors import TraceError
from whyidle.analyze.files import replacing
from whyidle.analyze.readers import detect, stored
from whyidle.analyze.readers.source import Progress
from whyidle.analyze.results import Report

if TYPE_CHECKING:
    import pandas

TABLES = (
    "activities",
    "api_calls",
    "functions",
    "gaps",
    "idle_causes",
    "kernels",
    "modules",
    "ops",
    "queue_depth",
    "ranges",
    "spans",
    "stacks",
    "step_parts",
    "steps",
)


class Trace:
    """Holds a private database: close it, or use it in a `with` block.

    `step` names the range that is one step. `start_ns` and `end_ns`, counted from the trace's first event,
    choose the window instead.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        step: str | None = None,
        start_ns: int | None = None,
        end_ns: int | None = None,
        threads: int | None = None,
        progress: Progress | None = None,
    ) -> None:
        self.path = Path(path)
        self._db = Database(threads)
        name = str(path).encode(errors="replace").decode()
        try:
            detect.load(self._db, self.path, progress)
            self.report: Report = pipeline.run(
                self._db, name, step, start_ns, end_ns, progress or (lambda *_: None)
            )
        except BaseException as error:
            self.close()
            if isinstance(error, TraceError):
                raise TraceError(f"{name}: {error}") from None
            if isinstance(error, duckdb.OutOfRangeException | duckdb.ConversionException):
                raise TraceError(
                    f"{name}: it holds a number that no profiler writes, so it is damaged ({error})"
                ) from None
            raise

    def sql(self, query: str) -> "pandas.DataFrame":
        """Run a query; docs/sql.md lists the tables."""
        with self._querying() as connection:
            return connection.execute(query).df()

    @contextlib.contextmanager
    def _querying(self) -> Iterator[duckdb.DuckDBPyConnection]:
        """The connection for a user's own query, whose errors are then theirs to mend."""
        try:
            yield self._db.connection
        except duckdb.Error as error:
            raise TraceError(f"{error}\nThe tables: {', '.join(TABLES)}.") from None

    def table(self, name: str) -> "pandas.DataFrame":
        if name not in TABLES:
            raise TraceError(f"there is no table {name!r}. The tables: {', '.join(TABLES)}.")
        return self.sql(f"FROM {name}")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a DuckDB file that can be opened in place of the trace."""
        with replacing(Path(path)) as draft:
            stored.write(self._db, draft, TABLES)

    def close(self) -> None:
        self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def analyze(
    path: str | os.PathLike[str],
    *,
    step: str | None = None,
    start_ns: int | None = None,
    end_ns: int | None = None,
) -> Report:
    """The report on a trace file or a capture folder."""
    with Trace(path, step=step, start_ns=start_ns, end_ns=end_ns) as trace:
        return trace.report
