from pathlib import Path
from typing import Any

import click

from whyidle.analyze import Trace
from whyidle.analyze.results import idle_gate
from whyidle.analyze.results.summary import TRY_COMMAND
from whyidle.cli import outputs, shared, stopping
from whyidle.cli.shared import PATH
from whyidle.reports import as_json, report_summary


@click.command("report")
@click.argument("path", metavar="TRACE", type=PATH)
@shared.html_option
@shared.json_option
@shared.brief_option
@shared.markdown_option
@shared.figure_option
@click.option(
    "--db", type=PATH, metavar="FILE", help="Also write a DuckDB file, which can stand in for TRACE."
)
@click.option(
    "--perfetto", type=PATH, metavar="FILE", help="Also write a Chrome trace with a track of idle causes."
)
@click.option(
    "--fail-if-idle",
    "allowed",
    callback=shared.percentage(most=100),
    metavar="PERCENT",
    help="Exit with 1 if the GPU is idle for more than this share of the time, or if the trace cannot tell.",
)
@shared.window_options
@shared.step_time_option("--step-time", "step_time_ns", "a step")
@shared.worker_options("ranks of a job")
@stopping.promptly()
def command(
    path: Path,
    html: Path | None,
    json_only: bool,
    brief: bool,
    markdown: Path | None,
    figure: Path | None,
    db: Path | None,
    perfetto: Path | None,
    allowed: float | None,
    **how: Any,
) -> int:
    """Say why the GPU is idle in TRACE.

    TRACE is a torch.profiler, Nsight Systems, TensorFlow or JAX trace, a folder from `whyidle run`, or a zip
    or tar archive of one of these.
    """
    shared.check_brief(brief, json_only)
    prints_data = shared.prints_data(json_only, markdown)
    html = html or (None if json_only else outputs.default_html(path))
    outputs.protect(
        [path],
        {
            outputs.HTML: html,
            outputs.DATABASE: db,
            outputs.PERFETTO: perfetto,
            outputs.MARKDOWN: markdown,
            outputs.FIGURE: figure,
        },
    )
    with shared.open_trace(path, **how) as trace:
        _show(trace, html, not prints_data, err=prints_data)
        if db:
            trace.save(db)
        if perfetto:
            trace._write_perfetto(perfetto)
    shared.write_figure(trace.report, figure)
    gate = None if allowed is None else shared.Gate(*idle_gate.check(trace.report, allowed))
    if markdown:
        shared.write_markdown(markdown, report_summary.as_markdown(trace.report, str(gate or "")))
    if json_only:
        click.echo(as_json.brief(trace.report) if brief else as_json.dumps(trace.report))
    return shared.exit_code(gate)


@stopping.promptly()
def present(path: Path, html: Path, err: bool, try_command: str = TRY_COMMAND) -> None:
    """Print the summary, to standard error if `err`, and write the HTML."""
    with shared.open_trace(path) as trace:
        _show(trace, html, True, err, try_command)


def _show(
    trace: Trace, page: Path | None, with_summary: bool, err: bool, try_command: str = TRY_COMMAND
) -> None:
    if trace.report._program.origins.folder and any(
        fix.can_be_tried for each in trace.report.findings for fix in each.fixes
    ):
        from whyidle.trials import proposals  # LibCST is slow to import

        proposals.add_to(trace.report)
    if with_summary:
        click.echo(report_summary.text(trace.report, try_command), err=err)
    if page:
        from whyidle.reports import html

        shared.write_page(page, lambda: html.render(trace), err)
