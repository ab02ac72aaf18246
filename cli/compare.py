import math
import os
from pathlib import Path

import click

from whyidle.analyze import TraceError
from whyidle.analyze.comparison import ComparedRun, between, gate
from whyidle.analyze.readers import archive
from whyidle.cli import outputs, shared, stopping
from whyidle.cli.shared import PATH
from whyidle.reports import as_json, compare_summary


@click.command("compare")
@click.argument("a", type=PATH)
@click.argument("b", type=PATH)
@shared.html_option
@shared.json_option
@shared.markdown_option
@shared.figure_option
@click.option(
    "--fail-if-slower",
    "allowed",
    metavar="PERCENT",
    callback=shared.percentage(most=math.inf),
    help="Exit with code 1 if B takes over PERCENT more time than A, or if the two cannot be compared.",
)
@shared.step_option
@shared.step_time_option("--step-time-a", "a_ns", "a step of A")
@shared.step_time_option("--step-time-b", "b_ns", "a step of B")
@stopping.promptly()
def command(
    a: Path,
    b: Path,
    html: Path | None,
    json_only: bool,
    markdown: Path | None,
    figure: Path | None,
    allowed: float | None,
    step: str | None,
    a_ns: int | None,
    b_ns: int | None,
) -> int:
    """Explain why B is slower, or faster, than A.

    A and B are traces of any format, folders from `whyidle run`, or archives of these. They are compared
    step for step.
    """
    prints_data = shared.prints_data(json_only, markdown)
    html = html or (None if json_only else outputs.default_html(a, b))
    outputs.protect([a, b], {outputs.HTML: html, outputs.MARKDOWN: markdown, outputs.FIGURE: figure})
    if not os.path.exists(b) and not archive.around(b):  # fail before the slow analysis of A
        raise TraceError(f"{b}: there is no such file or folder.")
    result = between(_load(a, step, a_ns), _load(b, step, b_ns))
    shared.warn(result.warnings)
    if not prints_data:
        click.echo(compare_summary.text(result))
    if html:
        from whyidle.reports import compare_html

        shared.write_page(html, lambda: compare_html.render(result), err=prints_data)
    shared.write_figure(result, figure)
    if json_only:
        click.echo(as_json.dumps(result))
    outcome = None if allowed is None else shared.Gate(*gate.check(result, allowed))
    if markdown:
        shared.write_markdown(markdown, compare_summary.as_markdown(result, str(outcome or "")))
    return shared.exit_code(outcome)


def _load(path: Path, step: str | None, step_time_ns: int | None) -> ComparedRun:
    with shared.open_trace(path, warns=False, step=step, step_time_ns=step_time_ns) as trace:
        return trace._for_comparison()
