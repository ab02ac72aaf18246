from pathlib import Path

import click

from whyidle import batch
from whyidle.batch.store import INDEX
from whyidle.batch.workers import Workers
from whyidle.cli import shared
from whyidle.cli.shared import PATH
from whyidle.reports.batch import terminal_summary
from whyidle.reports.text import printable


@click.command("batch")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("-o", "--output", "directory", type=PATH, metavar="DIR", required=True, help="Where to write.")
@shared.worker_options("traces")
def command(paths: tuple[str, ...], directory: Path, jobs: int | None, scheduler: str | None) -> int:
    """Report on every trace in PATH..., which are files, folders, archives or globs.

    DIR gets index.html, summary.csv, summary.parquet and a report for each trace. A second run does only
    what is new, changed or failed. The exit code is 1 if any trace failed.
    """
    if not all(paths):
        raise click.UsageError("a path is empty. Is a shell variable unset?")
    listing = batch.run(paths, directory, Workers(jobs, scheduler))
    click.echo(terminal_summary(listing))
    click.echo(f"Index: {printable(str(directory / INDEX))}")
    return int(bool(listing.failed))
