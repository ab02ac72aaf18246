import csv
import os
import shutil
import sys
from pathlib import Path
from typing import Any

import click

from whyidle.analyze import TraceError
from whyidle.analyze.trace import TABLES
from whyidle.cli import stopping
from whyidle.cli.shared import PATH, open_trace, window_options
from whyidle.reports import as_json
from whyidle.reports.text import as_table, spreadsheet_cell


@click.command("sql", epilog=f"Tables: {', '.join(TABLES)}. Try: DESCRIBE gaps")
@click.argument("path", metavar="TRACE", type=PATH)
@click.argument("query")
@click.option("--json", "form", flag_value="json", help="Print a JSON list of rows.")
@click.option("--csv", "form", flag_value="csv", help="Print CSV.")
@window_options
@stopping.promptly()
def command(path: Path, query: str, form: str | None, **window: Any) -> None:
    """Run a DuckDB QUERY on TRACE. The trace itself is never changed.

    On a screen, long names are shortened to fit. --csv and --json give them whole.
    """
    with open_trace(path, **window) as trace:
        header, rows = trace._rows(query)
    if form == "json":
        click.echo(as_json.rows(_distinct(header), rows))
    elif form == "csv":
        cells = (map(spreadsheet_cell, row) for row in [header, *rows])
        csv.writer(sys.stdout, lineterminator="\n").writerows(cells)
    else:
        click.echo(as_table(header, rows, _screen_width()))


def _distinct(header: list[str]) -> list[str]:
    if twice := [name for name in header if header.count(name) > 1]:
        raise TraceError(
            f"two columns are named {twice[0]}, and JSON would keep only one. Rename one with AS."
        )
    return header


def _screen_width() -> int | None:
    """A pipe or a file has no screen, and gets every value whole unless COLUMNS is set."""
    if sys.stdout.isatty() or "COLUMNS" in os.environ:
        return shutil.get_terminal_size().columns
    return None
