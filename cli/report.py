from pathlib import Path
from typing import Any

import click

from whyidle.analyze import Trace
from whyidle.analyze.storage.files import replacing
from whyidle.cli import outputs, stopping
from whyidle.cli.shared import PATH, open_trace, step_time_option, window_options
from whyidle.reports import as_json, gate
from whyidle.reports.text import printable


def _percentage(_context: click.Context, _option: click.Parameter, number: float | None) -> float | None:
    if number is not None and not 0 <= number <= 100:
        raise click.BadParameter("give a number from 0 to 100")
    return number


@click.command("report")
@click.argument("path", metavar="TRACE", type=PATH)
@click.option(
    "-o", "--output", "html", type=PATH, metavar="FILE.html", help="Where to write the HTML report."
)
@click.option(
    "--json", "json_only", is_flag=True, help="Print JSON in place of the summary; HTML then needs -o."
)
@click.option(
    "--db", type=PATH, metavar="FILE", help="Also write a DuckDB file, which can stand in for TRACE."
)
@click.option(
    "--perfetto", type=PATH, metavar="FILE", help="Also write a Chrome trace with a track of idle causes."
)
@click.option(
    "--fail-if-idle",
    "allowed",
    type=float,
    callback=_percentage,
    metavar="PERCENT",
    help="Exit with 1 if the GPU is idle for more than this share of the time, or if the trace cannot tell.",
)
@window_options
@step_time_option("--step-time", "step_time_ns", "a step")
@stopping.promptly()
def command(
    path: Path,
    html: Path | None,
    json_only: bool,
    db: Path | None,
    perfetto: Path | None,
    allowed: float | None,
    **window: Any,
) -> int:
    """Say why the GPU is idle in TRACE.

    TRACE is a torch.profiler, Nsight Systems, TensorFlow or JAX trace, or a folder from `whyidle run`.
    """
    html = html or (None if json_only else outputs.default_html(path))
    outputs.protect([path], {outputs.HTML: html, outputs.DATABASE: db, outputs.PERFETTO: perfetto})
    with open_trace(path, **window) as trace:
        if not json_only:
            _summarise(trace)
        if html:
            _write_html(trace, html, err=json_only)
        if db:
            trace.save(db)
        if perfetto:
            trace._write_perfetto(perfetto)
        if json_only:
            click.echo(as_json.dumps(trace.report))
    if allowed is None:
        return 0
    passed, reason = gate.check_idle(trace.report, allowed)
    click.echo(f"Gate {'passed' if passed else 'failed'}: {reason}", err=True)
    return int(not passed)


@stopping.promptly()
def present(path: Path, html: Path, err: bool = False) -> None:
    """Print the summary and write the HTML."""
    with open_trace(path) as trace:
        _summarise(trace, err)
        _write_html(trace, html, err)


def _summarise(trace: Trace, err: bool = False) -> None:
    from whyidle.reports import terminal

    click.echo(terminal.summary(trace.report), err=err)


def _write_html(trace: Trace, path: Path, err: bool) -> None:
    from whyidle.reports import html

    with replacing(path) as draft:
        draft.write_text(html.render(trace), encoding="utf-8")
    click.echo(f"Report: {printable(str(path))}", err=err)
