"""A loaded and analysed trace."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Self, get_type_hints

from whyidle.analyze import details, pipeline
from whyidle.analyze.details import perfetto
from whyidle.analyze.jobs import summary
from whyidle.analyze.jobs.opening import Opener, Workers
from whyidle.analyze.readers.source import Progress
from whyidle.analyze.results import Report, tables
from whyidle.analyze.results.wording import text_of
from whyidle.analyze.storage import asking, stored
from whyidle.analyze.storage.asking import Parameters, Result
from whyidle.analyze.storage.errors import TraceError
from whyidle.analyze.storage.files import replacing

if TYPE_CHECKING:
    import pandas
    import pyarrow

    from whyidle.analyze.comparison import ComparedRun, Comparison

MAX_STEP_NS = 24 * 3600 * 10**9
TABLES = (
    "activities",
    "api_calls",
    "breakdown",
    "collectives",
    "findings",
    "functions",
    "gaps",
    "grids",
    "idle_causes",
    "kernels",
    "module_types",
    "modules",
    "op_inputs",
    "ops",
    "phases",
    "queue_depth",
    "ranges",
    "spans",
    "stacks",
    "step_parts",
    "steps",
)


class Trace:
    """Holds a private database: close it, or use it in a `with` block.

    `step` names the range that is one step: its name, the start of its name, or a pattern. `start_ns` and
    `end_ns`, counted from the trace's first event, choose the window instead. `step_time_ns` is how long a
    step takes with no profiler.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        step: str | None = None,
        start_ns: int | None = None,
        end_ns: int | None = None,
        step_time_ns: int | None = None,
        threads: int | None = None,
        progress: Progress | None = None,
        _workers: Workers | None = None,
    ) -> None:
        if step_time_ns is not None and not 1 <= step_time_ns <= MAX_STEP_NS:
            raise TraceError("a step time must be above 0, and at most a day.")
        request = pipeline.Request(step, start_ns, end_ns, step_time_ns and round(step_time_ns))
        self.path = Path(path)
        try:
            self._db, report = Opener(request, threads, progress, _workers).open(self.path)
        except TraceError as error:
            raise TraceError(f"{text_of(path)}: {error}") from None
        report.trace = text_of(path)
        report._origin = {"path": self.path.absolute(), **vars(request)}
        self.report: Report = report
        self._has_answer = False

    def sql(self, query: str, parameters: Parameters = None, **frames: object) -> "pandas.DataFrame":
        """Run a query; docs/sql.md lists the tables.

        `parameters` fill in its `?` or `$name`. Each DataFrame in `frames` is a table of that name.
        """
        return self._query(query, lambda result: result.df(), parameters, frames)

    def arrow(self, query: str, parameters: Parameters = None, **frames: object) -> "pyarrow.Table":
        """The same as `sql`, for an Arrow table."""
        return self._query(query, asking.as_arrow, parameters, frames)

    def _query(
        self,
        query: str,
        fetch: Callable[[asking.Connection], Result],
        parameters: Parameters = None,
        frames: dict[str, object] | None = None,
    ) -> Result:
        self._store_answer()
        return asking.ask(self._db.connection, TABLES, query, fetch, parameters, frames)

    def _store_answer(self) -> None:
        """Only a query and a --db file need these tables."""
        if not self._has_answer:
            rows, self._has_answer = tables.of(self.report), True
            self._db.connection.abort()  # a result that is still open would be in the way
            for name, kind in tables.OF_THE_ANSWER.items():
                columns = map(" ".join, tables.types_of(get_type_hints(kind)).items())
                self._db.connection.execute(f"CREATE TABLE {name} ({', '.join(columns)})")
                self._db.insert(name, [list(row.values()) for row in rows[name]])

    def table(self, name: str) -> "pandas.DataFrame":
        if name not in TABLES:
            raise TraceError(f"there is no table {name!r}. The tables: {', '.join(TABLES)}.")
        return self.sql(f"FROM {name}")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a DuckDB file that can be opened in place of the trace."""
        self._store_answer()
        self._write(Path(path), lambda file: stored.write(self._db, file, TABLES))

    def _write(self, path: Path, write: Callable[[Path], None]) -> None:
        with replacing(path) as draft:
            write(file := self._db.scratch / draft.parent.name)
            shutil.move(file, draft)

    # What whyidle's own commands need of the database. These are not public.

    def _details(self) -> details.Details:
        return details.gather(self._db, self.report)

    def _write_perfetto(self, path: Path) -> None:
        compressed = path.suffix.lower() == ".gz"
        self._write(path, lambda file: perfetto.write(self._db, self.report, file, compressed=compressed))

    def _summary(self) -> summary.Summary:
        return summary.summarise(self._db, self.report)

    def _for_comparison(self) -> "ComparedRun":
        from whyidle.analyze.comparison import ComparedRun  # a report need not wait for these modules

        return ComparedRun.of(self._db, self.report)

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
    step_time_ns: int | None = None,
) -> Report:
    """The report on a trace file, a capture folder, or an archive of either."""
    with Trace(path, step=step, start_ns=start_ns, end_ns=end_ns, step_time_ns=step_time_ns) as trace:
        return trace.report


def compare(
    a: str | os.PathLike[str],
    b: str | os.PathLike[str],
    *,
    step: str | None = None,
    step_time_a_ns: int | None = None,
    step_time_b_ns: int | None = None,
) -> "Comparison":
    """Compare two trace files or capture folders. `step` names the range that is one step in both."""
    from whyidle.analyze.comparison import between

    runs = []
    for path, step_time_ns in ((a, step_time_a_ns), (b, step_time_b_ns)):
        with Trace(path, step=step, step_time_ns=step_time_ns) as trace:
            runs.append(trace._for_comparison())
    return between(*runs)
