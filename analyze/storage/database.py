"""A private DuckDB database with a scratch folder, within a limit on its memory."""

import contextlib
import functools
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import duckdb
import numpy as np
import psutil

from whyidle.analyze.results.wording import text_of
from whyidle.analyze.storage import files, limits
from whyidle.analyze.storage.arrays import Array, keep_freed_memory
from whyidle.analyze.storage.session import Row, Session, literal, query

# DuckDB fills all the memory that it is given before it uses the disk. Our arrays need as much again.
MEMORY_SHARE = 0.4  # of what is free
# A thread pays for itself with each such part of a file.
BYTES_FOR_A_THREAD = limits.MB
# With fewer events, a statement takes longer to plan than to run. Only these of DuckDB's optimizers then pay.
FEW_EVENTS = 20_000
NEEDED_OPTIMIZERS = ["filter_pushdown", "join_order", "deliminator", "build_side_probe_side"]
SETTINGS = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "async_threads": 0,
    "enable_external_file_cache": False,  # each file is read once
}


@functools.cache
def machine() -> tuple[int, int]:
    """The cores and the bytes of memory that are free for us. DuckDB knows a container's limits."""
    with duckdb.connect(config={**SETTINGS}) as probe:
        [(threads, memory)] = probe.execute(query("storage/settings.limits")).fetchall()
    affinity = getattr(os, "sched_getaffinity", None)
    return min(threads, len(affinity(0)) if affinity else threads), min(
        memory, psutil.virtual_memory().available
    )


def is_small(size: int) -> bool:
    """Whether a file of that size gains nothing from a second thread."""
    return size < BYTES_FOR_A_THREAD


def threads_for(size: int, most: int | None) -> int:
    """How many threads to use on a file of that size."""
    return min(1 + size // BYTES_FOR_A_THREAD, most or machine()[0])


def memory_for(threads: int) -> int:
    """A process that uses a part of the cores, as a worker does, gets that part of the memory."""
    if limits.MEMORY.variable in os.environ:
        return limits.MEMORY.value * max(threads, 2) // 2
    cores, free = machine()
    return max(round(MEMORY_SHARE * free * min(threads / cores, 1)), limits.MEMORY.value)


def share_memory(jobs: int) -> None:
    """Call this in each worker. With more jobs than cores, their parts would add up to more than there is."""
    cores, free = machine()
    if jobs > cores:
        megabytes = max(round(MEMORY_SHARE * free / jobs / limits.MB), limits.MEMORY.default)
        os.environ.setdefault(limits.MEMORY.variable, str(megabytes))


class Database(Session):
    def __init__(self, threads: int = 1, memory: int | None = None) -> None:
        keep_freed_memory()
        self._folder = files.scratch_folder()
        self.scratch = Path(self._folder.name)
        memory = memory or memory_for(threads)
        self.threads = min(threads, 2 * memory // limits.MEMORY.value)
        room = {"memory_limit": f"{memory}B", "temp_directory": str(self.scratch / "spill")}
        self._instance = duckdb.connect(config={**SETTINGS, **room, "threads": self.threads})
        # In an interactive Python, the first connection prints progress bars, and a cursor does not. Turning
        # them off instead fails in a notebook that lacks ipywidgets.
        super().__init__(self._instance.cursor())
        self.run("storage/schema")

    @classmethod
    def for_file(cls, size: int, most_threads: int | None) -> Self:
        """A small file gets the least memory, which saves the time to ask what the machine has."""
        if is_small(size):
            return cls(1, limits.MEMORY.value)
        return cls(threads_for(size, most_threads))

    def close(self) -> None:
        self._instance.close()
        self._folder.cleanup()

    def fit_to_events(self) -> None:
        """Call this once the trace is loaded."""
        if self.one("storage/settings.events") < FEW_EVENTS:
            others = self.one("storage/settings.other_optimizers", needed=NEEDED_OPTIMIZERS)
            self.connection.execute(f"SET disabled_optimizers = {literal(others)}")

    @contextlib.contextmanager
    def session(self) -> Iterator[Session]:
        with self.connection.cursor() as cursor:
            yield Session(cursor)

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

    def facts(self, values: Mapping[str, object]) -> None:
        """Those that are None or empty are left out."""
        self.insert(
            "raw_facts", [(key, str(value)) for key, value in values.items() if value not in (None, "")]
        )

    def fact_if_absent(self, key: str, value: object) -> None:
        if not self.connection.execute("FROM raw_facts WHERE key = ?", [key]).fetchall():
            self.facts({key: value})

    def warn(self, code: str, message: str) -> None:
        self.connection.execute("INSERT INTO raw_warnings VALUES (?, ?)", [code, text_of(message)])
