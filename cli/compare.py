import math
import os
from pathlib import Path

import click

from whyidle.analyze import Trace, TraceError
from whyidle.analyze.comparison import Comparison, Run, between, gate
from whyidle.analyze.readers import archive
from whyidle.analyze.storage.files import replacing
from whyidle.cli import outputs, stopping
from whyidle.cli.shared import PATH, showing_progress, step_option, step_time_option
from whyidle.reports import as_json
from whyidle.reports.text import printable


def _percent(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        if 0 <= (percent := float(text.removesuffix("%"))) < math.inf:
            return percent
    except ValueError:
        pass
    raise click.BadParameter("give a percentage of 0 or more, such as 5")


@click.command("compare")
@click.argument("a", type=PATH)
@click.argument("b", type=PATH)
@click.option(
    "-o", "--output", "html", type=PATH, metavar="FILE.html", help="Where to write the HTML report."
)
@click.option(
    "--json", "json_only", is_flag=True, help="Print JSON in place of the summary; HTML then needs -o."
)
@click.option(
    "--fail-if-slower",
    "allowed",
    metavar="PERCENT",
    callback=_percent,
    help="Exit with code 1 if B takes over PERCENT more time than A, or if the two cannot be compared.",
)
@step_option
@step_time_option("--step-time-a", "a_ns", "a step of A")
@step_time_option("--step-time-b", "b_ns", "a step of B")
@stopping.promptly()
def command(
    a: Path,
    b: Path,
    html: Path | None,
    json_only: bool,
    allowed: float | None,
    step: str | None,
    a_ns: int | None,
    b_ns: int | None,
) -> int:
    """Explain why B is slower, or faster, than A.

    A and B are traces of any format, or folders from `whyidle run`. They are compared step for step.
    """
    html = html or (None if json_only else outputs.default_html(a, b))
    outputs.protect([a, b], {outputs.HTML: html})
    if not os.path.exists(b) and not archive.around(b):  # known before the wait for A
        raise TraceError(f"{b}: there is no such file or folder.")
    result = between(_load(a, step, a_ns), _load(b, step, b_ns))
    for warning in result.warnings:
        click.echo(f"warning: {printable(warning.message)}", err=True)
    if not json_only:
        from whyidle.reports import compare_terminal

        click.echo(compare_terminal.summary(result))
    if html:
        from whyidle.reports import compare_html

        with replacing(html) as draft:
            draft.write_text(compare_html.render(result), encoding="utf-8")
        click.echo(f"Report: {printable(str(html))}", err=json_only)
    if json_only:
        click.echo(as_json.dumps(result))
    return 0 if allowed is None else _gate(result, allowed)


def _load(path: Path, step: str | None, step_time_ns: int | None) -> Run:
    with (
        showing_progress() as progress,
        Trace(path, step=step, step_time_ns=step_time_ns, progress=progress) as trace,
    ):
        return trace._for_comparison()


def _gate(result: Comparison, allowed: float) -> int:
    passed, reason = gate.check(result, allowed)
    click.echo(f"Gate {'passed' if passed else 'failed'}: {reason}", err=True)
    return 0 if passed else 1
