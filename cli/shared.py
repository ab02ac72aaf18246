"""What the commands that read traces have in common."""

import contextlib
import math
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import click

from whyidle.analyze import Report, Trace
from whyidle.analyze.readers.source import Progress
from whyidle.analyze.results import Caveat
from whyidle.analyze.storage.files import replacing
from whyidle.cli.outputs import FIGURE, STANDARD_OUTPUT
from whyidle.reports.text import printable

if TYPE_CHECKING:
    from whyidle.analyze import Comparison

Command = TypeVar("Command", bound=Callable[..., Any])
PATH = click.Path(path_type=Path, readable=False)
UNITS = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": 10**9, "": 10**9}
# A load this quick needs no progress bar.
QUIET_SECONDS = 1


def _time(_context: click.Context, _option: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,18}\.?\d*|\.\d+)\s*([nuµm]?s|)", text.strip())
    if not match:
        raise click.BadParameter("give a time such as 1.5s, 200ms or 40us")
    return round(float(match[1]) * UNITS[match[2]])


def percentage(most: float) -> Callable[[click.Context, click.Parameter, str | None], float | None]:
    """The callback for a gate's option."""

    def parse(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
        if text is None:
            return None
        with contextlib.suppress(ValueError):
            if math.isfinite(percent := float(text.removesuffix("%"))) and 0 <= percent <= most:
                return percent
        bounds = f"from 0 to {most:g}" if math.isfinite(most) else "of 0 or more"
        raise click.BadParameter(f"give a percentage {bounds}, such as 5")

    return parse


html_option = click.option(
    "-o", "--output", "html", type=PATH, metavar="FILE.html", help="Where to write the HTML report."
)
json_option = click.option(
    "--json", "json_only", is_flag=True, help="Print JSON in place of the summary; HTML then needs -o."
)
markdown_option = click.option(
    "--markdown",
    type=click.Path(path_type=Path, readable=False, allow_dash=True),
    metavar="FILE",
    help="Also write the summary as Markdown. With -, print that in place of the summary.",
)
step_option = click.option(
    "--step",
    metavar="NAME",
    help="The range or function that is one step: its name, its start, or a pattern.",
)


def step_time_option(flag: str, name: str, whose: str) -> Callable[[Command], Command]:
    explanation = f"How long {whose} takes with no profiler, such as 26ms. The figures are then corrected."
    return click.option(flag, name, metavar="TIME", callback=_time, help=explanation)


def window_options(command: Command) -> Command:
    explanation = "Start the window here, counted from the trace's first event: 1.5s, 200ms."
    start = click.option("--from", "start_ns", metavar="TIME", callback=_time, help=explanation)
    end = click.option("--to", "end_ns", metavar="TIME", callback=_time, help="End the window here.")
    return step_option(start(end(command)))


def worker_options(what: str) -> Callable[[Command], Command]:
    def address(_context: click.Context, _option: click.Parameter, text: str | None) -> str | None:
        if text is not None and not text.strip():
            raise click.BadParameter("the address is empty. Is a shell variable unset?")
        return text

    explanation = f"Cores to use for the {what}. Default: this machine's."
    jobs = click.option("--jobs", type=click.IntRange(min=1), metavar="N", help=explanation)
    explanation = f"Read the {what} on this Dask cluster, which must see the same files."
    scheduler = click.option("--scheduler", metavar="ADDRESS", callback=address, help=explanation)
    return lambda command: jobs(scheduler(command))


def open_trace(
    path: Path, warns: bool = True, jobs: int | None = None, scheduler: str | None = None, **window: Any
) -> Trace:
    """Load a trace, showing progress and then its warnings on standard error."""

    def for_ranks(*arguments: Any) -> Any:
        from whyidle.batch.workers import Workers  # slow to import, and one trace needs none

        return Workers(jobs, scheduler).for_ranks(*arguments)

    with showing_progress() as progress:
        trace = Trace(path, progress=progress, _workers=for_ranks, **window)
    warn(trace.report.warnings if warns else [])
    return trace


def warn(warnings: list[Caveat]) -> None:
    for warning in warnings:
        click.echo(f"warning: {printable(warning.message)}", err=True)


def write_page(path: Path, render: Callable[[], str], err: bool) -> None:
    """`render` is slow, so it is called only once the path is known to be writable."""
    with replacing(path) as draft:
        draft.write_text(render(), encoding="utf-8")
    click.echo(f"Report: {printable(str(path))}", err=err)


def prints_data(json_only: bool, markdown: Path | None) -> bool:
    """Whether standard output is for another program, so that all else must go to standard error."""
    if json_only and markdown == STANDARD_OUTPUT:
        raise click.UsageError("--json and `--markdown -` both print. Give --markdown a file's name.")
    return json_only or markdown == STANDARD_OUTPUT


def write_markdown(path: Path, text: str) -> None:
    if path == STANDARD_OUTPUT:
        click.echo(text.encode(), nl=False)  # it is UTF-8, whatever the console's encoding
    else:
        with replacing(path) as draft:
            draft.write_bytes(text.encode())


class Gate(NamedTuple):
    passed: bool
    reason: str

    def __str__(self) -> str:
        return f"Gate {'passed' if self.passed else 'failed'}: {self.reason}"


def exit_code(gate: Gate | None) -> int:
    if gate:
        click.echo(str(gate), err=True)
    return 1 if gate and not gate.passed else 0


@contextlib.contextmanager
def showing_progress() -> Iterator[Progress]:
    """Show a progress bar if standard error is a terminal, and nothing otherwise."""
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    from tqdm import tqdm

    with tqdm(bar_format="{desc}", leave=False, delay=QUIET_SECONDS, miniters=0) as bar:

        def show(doing: str, done: int, total: int) -> None:
            bar.desc, bar.total = doing, total
            bar.bar_format = "{desc} {percentage:3.0f}% |{bar}|" if total else "{desc}"
            bar.update(done - bar.n)

        yield show


def _figure_file(_context: click.Context, _option: click.Parameter, path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in FIGURE.suffixes:
        raise click.BadParameter(f"the name must end in one of: {', '.join(FIGURE.suffixes)}.")
    return path


figure_option = click.option(
    "--figure",
    type=PATH,
    metavar="FILE",
    callback=_figure_file,
    help="Also draw where a step goes, as PNG, SVG or PDF.",
)
brief_option = click.option("--brief", is_flag=True, help="With --json: only the answer, in under 10 kB.")


def write_figure(result: "Report | Comparison", path: Path | None) -> None:
    if path:
        from whyidle.reports import figures  # matplotlib is slow to import

        figures.save(result.plot(), path)


def check_brief(brief: bool, json_only: bool) -> None:
    if brief and not json_only:
        raise click.UsageError("--brief goes with --json.")
