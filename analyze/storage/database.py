"""A private DuckDB database with a scratch folder, and the SQL files that run in it."""

import contextlib
import functools
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import resources
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import duckdb
import numpy as np
from numpy.typing import NDArray

from whyidle.analyze.storage import limits
from whyidle.analyze.wording import text_of

Array = NDArray[Any]
Columns = dict[str, Array]
Row = TypeVar("Row")

# More threads gain little here, and each needs its share of the memory limit.
MAX_THREADS = 4
# The tables of a trace of 200 MB fit in this.
RESTING_BYTES = 128 * limits.MB
# DuckDB fills what it is given before it uses the disk, so it gets all only if a statement needs that.
USUAL_SHARE = 0.6


def usable_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


@functools.cache
def script(topic: str) -> str:
    """The text of an SQL file, named by its path in this package: `events/waits`."""
    return resources.files("whyidle.analyze").joinpath(f"{topic}.sql").read_text(encoding="utf-8")


@functools.cache
def query(name: str) -> str:
    """The statement under `-- name: part` in `topic.sql`, for the name `topic.part`."""
    topic, part = name.split(".")
    pieces = re.split(r"^-- name: (\w+)\n", script(topic), flags=re.MULTILINE)
    return str(dict(zip(pieces[1::2], pieces[2::2], strict=True))[part])


def literal(text: object) -> str:
    """Quote text for the few statements that take no parameter."""
    return "'" + str(text).replace("'", "''") + "'"


def pick(columns: Columns, rows: Array) -> Columns:
    return {key: column[rows] for key, column in columns.items()}


def join(tables: list[Columns]) -> Columns:
    """One below the other."""
    return {key: np.concatenate([table[key] for table in tables]) for key in tables[0]}


class Session:
    """A connection that runs the SQL files. Each thread needs its own."""

    # Parsing is slow, and a process may analyse many traces.
    _parsed: ClassVar[dict[str, list[duckdb.Statement]]] = {}

    def __init__(self, connection: duckdb.DuckDBPyConnection, most_memory: int) -> None:
        self.connection = connection
        self._most_memory = most_memory

    def run(self, topic: str) -> None:
        """Run all of `<topic>.sql`."""
        self._execute(script(topic), {})

    def ask(self, name: str, /, **parameters: object) -> duckdb.DuckDBPyConnection:
        """Run the statements of one name. The result is the last one's."""
        return self._execute(query(name), parameters)

    def columns(self, name: str, /, **parameters: object) -> Columns:
        return dict(self.ask(name, **parameters).fetchnumpy())  # type: ignore[arg-type]

    def dicts(self, name: str, /, **parameters: object) -> list[dict[str, Any]]:
        cursor = self.ask(name, **parameters)
        keys = [column[0] for column in cursor.description]
        return [dict(zip(keys, row, strict=True)) for row in cursor.fetchall()]

    def rows(self, kind: type[Row], name: str, /, **parameters: object) -> list[Row]:
        return [kind(**row) for row in self.dicts(name, **parameters)]

    def one(self, name: str, /, **parameters: object) -> Any:
        """The only value of a statement that gives one."""
        [(value,)] = self.ask(name, **parameters).fetchall()
        return value

    def _execute(self, text: str, parameters: dict[str, object]) -> duckdb.DuckDBPyConnection:
        if text not in self._parsed:
            self._parsed[text] = self.connection.extract_statements(text)
        for statement in self._parsed[text]:
            values = {name: parameters[name] for name in statement.named_parameters}
            try:
                self.connection.execute(statement, values)
            except duckdb.OutOfMemoryException:
                self.allow_all_memory()
                self.connection.execute(statement, values)
        return self.connection

    def allow_all_memory(self) -> None:
        self._limit_memory(self._most_memory)

    def _limit_memory(self, size: int) -> None:
        self.connection.execute(f"SET memory_limit = '{size}B'")


class Database(Session):
    def __init__(self, threads: int | None = None) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="whyidle-", ignore_cleanup_errors=True)
        self.scratch = Path(self._folder.name)
        self.threads = threads or min(usable_cores(), MAX_THREADS)
        most_memory = limits.MEMORY.value * max(self.threads, 2) // 2
        connection = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "python_enable_replacements": False,
                "threads": self.threads,
                "async_threads": 0,
                "memory_limit": f"{round(USUAL_SHARE * most_memory)}B",
                "temp_directory": str(self.scratch / "spill"),
            }
        )
        super().__init__(connection, most_memory)
        self.connection.execute("SET enable_progress_bar = false")
        self.run("storage/schema")

    def close(self) -> None:
        self.connection.close()
        self._folder.cleanup()

    def make_room(self) -> None:
        """Before work on large arrays, DuckDB moves most of its tables to disk, until it needs them again."""
        [(held,)] = self._execute("SELECT sum(memory_usage_bytes) FROM duckdb_memory()", {}).fetchall()
        if held > RESTING_BYTES:
            with contextlib.suppress(duckdb.OutOfMemoryException):  # what cannot be moved may stay
                self._limit_memory(RESTING_BYTES // 4)
            self._limit_memory(round(USUAL_SHARE * self._most_memory))

    @contextlib.contextmanager
    def session(self) -> Iterator[Session]:
        with self.connection.cursor() as cursor:
            yield Session(cursor, self._most_memory)

    @contextlib.contextmanager
    def threads_of_our_own(self) -> Iterator[None]:
        """While sessions keep every core busy, DuckDB's own threads would only get in their way."""
        self.connection.execute("SET threads = 1")
        yield
        self.connection.execute(f"SET threads = {self.threads}")

    @contextlib.contextmanager
    def meanwhile(self, work: Callable[[], Row]) -> Iterator[Future[Row]]:
        """Do array work beside the block's SQL, which seldom fills every core."""
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(work)
            if self.threads == 1:
                future.result()
            yield future
            future.result()

    def publish(self, table: str) -> dict[str, Any]:
        """Return a one-row table of integers, and let later SQL read each column as `column()`.

        A subquery would do, but DuckDB plans far better with a constant. Using one too early is an error.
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
        """Let the block's SQL read arrays as a table."""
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

    def fact(self, key: str, value: object) -> None:
        if value is not None and value != "":
            self.connection.execute("INSERT INTO raw_facts VALUES (?, ?)", [key, text_of(value)])

    def fact_if_absent(self, key: str, value: object) -> None:
        if not self.connection.execute("FROM raw_facts WHERE key = ?", [key]).fetchall():
            self.fact(key, value)

    def device(self, device: int, name: object) -> None:
        self.connection.execute("INSERT INTO raw_devices VALUES (?, ?)", [device, text_of(name)])

    def warn(self, code: str, message: str) -> None:
        self.connection.execute("INSERT INTO raw_warnings VALUES (?, ?)", [code, text_of(message)])
