"""Runs the package's SQL files, and their named statements."""

import functools
import re
from importlib import resources
from typing import Any, ClassVar, TypeVar

import duckdb

from whyidle.analyze.storage.arrays import Columns

Row = TypeVar("Row")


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


class Session:
    """A connection that runs the SQL files. Each thread needs its own."""

    # Parsing is slow, and a process may analyse many traces.
    _parsed: ClassVar[dict[str, list[duckdb.Statement]]] = {}

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self.connection = connection

    def run(self, topic: str) -> None:
        """Run all of `<topic>.sql`."""
        self._execute(script(topic), {})

    def ask(self, name: str, /, **parameters: object) -> duckdb.DuckDBPyConnection:
        """Run the statements under one `-- name:`, and return the result of the last statement."""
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
        """Return the value of a query that gives one row with one column."""
        [(value,)] = self.ask(name, **parameters).fetchall()
        return value

    def _execute(self, text: str, parameters: dict[str, object]) -> duckdb.DuckDBPyConnection:
        if text not in self._parsed:
            self._parsed[text] = self.connection.extract_statements(text)
        for statement in self._parsed[text]:
            values = {name: parameters[name] for name in statement.named_parameters}
            self.connection.execute(statement, values)
        return self.connection
