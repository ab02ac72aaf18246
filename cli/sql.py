import csv
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from whyidle.analyze import TraceError
from whyidle.analyze.results.wording import count
from whyidle.analyze.storage import asking
from whyidle.analyze.trace import TABLES
from whyidle.cli import outputs, stopping
from whyidle.cli.shared import PATH, open_trace, window_options
from whyidle.reports import as_json
from whyidle.reports.text import as_table, printable, spreadsheet_cell


@click.command("sql", epilog=f"Tables: {', '.join(TABLES)}. Try: DESCRIBE gaps")
@click.argument("path", metavar="TRACE", type=PATH)
@click.argument("query")
@click.option("--json", "form", flag_value="json", help="Print a JSON list of rows.")
@click.option("--csv", "form", flag_value="csv", help="Print CSV.")
@click.option("--parquet", type=PATH, metavar="FILE", help="Write a Parquet file, and print no rows.")
@window_options
@stopping.promptly()
def command(path: Path, query: str, form: str | None, parquet: Path | None, **window: Any) -> None:
    """Run a DuckDB QUERY on TRACE. The trace itself is never changed.

    TRACE may be the folder that `whyidle batch` wrote. Its tables are runs, findings, breakdown, phases, ops
    and kernels. On a screen, long names are shortened to fit. --csv and --json give them whole.
    """
    if parquet and form:
        raise click.UsageError(f"--parquet does not go with --{form}.")
    if parquet:
        from whyidle.batch import tables

        outputs.protect([path, *tables.files_in(path).values()], {outputs.PARQUET: parquet})
        table = _ask(path, query, asking.as_arrow, window)
        _distinct(table.column_names, "Parquet")
        tables.write_parquet(table, parquet)
        return click.echo(f"{count(table.num_rows, 'row')}: {printable(str(parquet))}")
    header, rows = _ask(path, query, asking.as_rows, window)
    if form == "json":
        click.echo(as_json.rows(_distinct(header, "JSON"), rows))
    elif form == "csv":
        cells = (map(spreadsheet_cell, row) for row in [header, *rows])
        csv.writer(sys.stdout, lineterminator="\n").writerows(cells)
    else:
        click.echo(as_table(header, rows, _screen_width()))


def _ask(
    path: Path, query: str, fetch: Callable[[asking.Connection], asking.Result], window: dict[str, Any]
) -> asking.Result:
    if os.path.isdir(path):
        from whyidle.batch import store, tables  # a file's query need not wait for these imports

        if store.is_batch(path):
            if any(value is not None for value in window.values()):
                raise click.UsageError("--step, --from and --to do not go with a batch's finished tables.")
            return tables.query(path, query, fetch)
    with open_trace(path, **window) as trace:
        return trace._query(query, fetch)


def _distinct(header: list[str], form: str) -> list[str]:
    if twice := [name for name in header if header.count(name) > 1]:
        raise TraceError(
            f"two columns are named {twice[0]}, and {form} would keep only one. Rename one with AS."
        )
    return header


def _screen_width() -> int | None:
    """A pipe or a file has no screen, and gets every value whole unless COLUMNS is set."""
    if sys.stdout.isatty() or "COLUMNS" in os.environ:
        return shutil.get_terminal_size().columns
    return None
