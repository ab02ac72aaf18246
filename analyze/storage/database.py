"""A private DuckDB database with a scratch folder, within a limit on its memory."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from whyidle.analyze.results.wording import text_of
from whyidle.analyze.storage import files, limits
from whyidle.analyze.storage.arrays import Array, keep_freed_memory
from whyidle.analyze.storage.session import Row, Session

# More threads gain little here, and each needs its share of the memory limit.
MAX_THREADS = 4
# The tables of a trace of 200 MB fit in this.
RESTING_BYTES = 128 * limits.MB
# A trace that takes less than this when it is loaded never comes near that.
SMALL_BYTES = RESTING_BYTES // 8
# DuckDB fills all the memory that it is given before it uses the disk. So while large arrays are alive,
# DuckDB starts with this share of its memory, and gets the rest if a query runs out.
USUAL_SHARE = 0.6


def usable_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


class Database(Session):
    def __init__(self, threads: int | None = None) -> None:
        keep_freed_memory()
        self._folder = files.scratch_folder()
        self.scratch = Path(self._folder.name)
        self.threads = threads or min(usable_cores(), MAX_THREADS)
        most_memory = limits.MEMORY.value * max(self.threads, 2) // 2
        self._instance = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "python_enable_replacements": False,
                "threads": self.threads,
                "async_threads": 0,
                "enable_external_file_cache": False,  # each file is read once
                "memory_limit": f"{most_memory}B",
                "temp_directory": str(self.scratch / "spill"),
            }
        )
        # In an interactive Python, the first connection prints progress bars, and a cursor does not. Turning
        # them off instead fails in a notebook that lacks ipywidgets.
        super().__init__(self._instance.cursor(), most_memory)
        self._is_small: bool | None = None  # known once a trace is loaded
        self.run("storage/schema")

    def close(self) -> None:
        self._instance.close()
        self._folder.cleanup()

    def make_room(self) -> None:
        """Before work on large arrays, DuckDB moves most of its tables to disk, until it needs them again."""
        if self._is_small:
            return
        [(held,)] = self._execute("SELECT sum(memory_usage_bytes) FROM duckdb_memory()", {}).fetchall()
        if self._is_small is None:
            self._is_small = held < SMALL_BYTES
        if held > RESTING_BYTES:
            with contextlib.suppress(duckdb.OutOfMemoryException):  # some tables cannot be moved
                self._limit_memory(RESTING_BYTES // 4)
            self._limit_memory(round(USUAL_SHARE * self._most_memory))

    @contextlib.contextmanager
    def session(self) -> Iterator[Session]:
        with self.connection.cursor() as cursor:
            yield Session(cursor, self._most_memory)

    @contextlib.contextmanager
    def threads_of_our_own(self) -> Iterator[None]:
        """While our own threads run queries on every core, DuckDB's threads would only slow them down."""
        self.connection.execute("SET threads = 1")
        yield
        self.connection.execute(f"SET threads = {self.threads}")

    @contextlib.contextmanager
    def meanwhile(self, work: Callable[[], Row]) -> Iterator[Future[Row]]:
        """Run `work` on another thread during the `with` block, whose SQL seldom keeps every core busy."""
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(work)
            if self.threads == 1:
                future.result()
            yield future
            future.result()

    def publish(self, table: str) -> dict[str, Any]:
        """Return a one-row table of integers, and let later SQL read each column as `column()`.

        A subquery would do, but DuckDB plans far better with a constant. SQL that runs too early fails.
        """
        cursor = self.connection.execute(f"FROM {table}")
        [values] = cursor.fetchall()
        row = dict(zip((column[0] for column in cursor.description), values, strict=True))
        for name, value in row.items():
            number = "NULL" if value is None else int(value)
            self.connection.execute(f"CREATE MACRO {name}() AS ({number})::BIGINT")
        return row

    @contextlib.contextmanager
    def showing(self, table: str, columns: Mapping[str, Array]) -> Iterator[None]:
        """Let SQL read arrays as a table during the `with` block."""
        self.connection.register(
            table, {key: np.ascontiguousarray(column) for key, column in columns.items()}
        )
        yield
        self.connection.unregister(table)

    def append(self, table: str, columns: Mapping[str, Array]) -> None:
        """Add rows to a table by column name. Text columns have dtype object."""
        if len(next(iter(columns.values()))):
            with self.showing("incoming", columns):
                self.connection.execute(f"INSERT INTO {table} BY NAME FROM incoming")

    def insert(self, table: str, rows: Sequence[Sequence[object]]) -> None:
        """Add rows of plain values, which may be None. DuckDB reads JSON far quicker than Python's lists."""
        if rows:
            cells = ", ".join(f"cells[{number}]" for number in range(1, len(rows[0]) + 1))
            self.connection.execute(
                f"INSERT INTO {table} SELECT {cells} "
                """FROM (SELECT unnest(from_json(?, '[["VARCHAR"]]')) AS cells)""",
                [text_of(json.dumps(rows, ensure_ascii=False))],
            )

    def fact(self, key: str, value: object) -> None:
        if value is not None and value != "":
            self.connection.execute("INSERT INTO raw_facts VALUES (?, ?)", [key, text_of(value)])

    def fact_if_absent(self, key: str, value: object) -> None:
        if not self.connection.execute("FROM raw_facts WHERE key = ?", [key]).fetchall():
            self.fact(key, value)

    def warn(self, code: str, message: str) -> None:
        self.connection.execute("INSERT INTO raw_warnings VALUES (?, ?)", [code, text_of(message)])
