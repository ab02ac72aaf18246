"""Runs a user's own query."""

import contextlib
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

import duckdb

from whyidle.analyze.storage.errors import TraceError

Result = TypeVar("Result")
Connection = duckdb.DuckDBPyConnection
Parameters = Sequence[object] | Mapping[str, object] | None
POLL_SECONDS = 0.1


def ask(
    connection: Connection,
    tables: Sequence[str],
    query: str,
    fetch: Callable[[Connection], Result],
    parameters: Parameters = None,
    frames: Mapping[str, object] | None = None,
) -> Result:
    """It runs on another thread, since a thread inside DuckDB is slow to hear Ctrl-C."""

    def run() -> Result:
        with contextlib.ExitStack() as registered:
            connection.abort()  # a result that is still open would be in the way
            for name, frame in (frames or {}).items():
                connection.register(name, frame)
                registered.callback(connection.unregister, name)
            registered.callback(connection.abort)
            result = connection.execute(query, parameters)
            if result is None or not result.description:
                raise TraceError("the query is empty.")
            return fetch(result)

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run)
        try:
            while not wait([running], POLL_SECONDS).done:  # on Windows, Ctrl-C ends no wait
                pass
        finally:
            while not running.done():
                connection.interrupt()
                wait([running], POLL_SECONDS)
    try:
        return running.result()
    except duckdb.Error as error:
        raise TraceError(f"{error}\nThe tables: {', '.join(tables)}.") from None


def as_arrow(result: Connection) -> Any:
    with warnings.catch_warnings(action="ignore"):  # DuckDB would advise the user on how we call it
        return result.to_arrow_table()


def as_rows(result: Connection) -> tuple[list[str], list[tuple[Any, ...]]]:
    return [each[0] for each in result.description], result.fetchall()
