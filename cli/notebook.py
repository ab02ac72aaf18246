"""`%%whyidle`: records a notebook's cell, and shows its report."""

import ast
import itertools
import shlex
from pathlib import Path
from typing import Any

import click

from whyidle.analyze import Report, TraceError, analyze
from whyidle.capture import profile
from whyidle.capture.errors import CaptureError
from whyidle.cli import shared
from whyidle.cli.run import folder_option, no_source_option


@click.command("%%whyidle", add_help_option=False)
@folder_option
@no_source_option
@shared.step_option
@shared.step_time_option("--step-time", "step_time_ns", "a step")
def options() -> None:
    """Record this cell, and show its report."""


def register(shell: Any) -> None:
    from IPython.core.error import UsageError

    def whyidle(line: str, cell: str) -> Report:
        try:
            # A backslash is a part of a path on Windows, and no escape.
            chosen = options.make_context(options.name, shlex.split(line.replace("\\", "\\\\"))).params
        except (click.ClickException, ValueError) as error:
            raise UsageError(f"{error}\n{whyidle.__doc__}") from None
        try:
            return _record(shell, cell, **chosen)
        except (CaptureError, TraceError) as error:
            raise UsageError(str(error)) from None

    whyidle.__doc__ = options.get_help(click.Context(options, info_name=options.name))
    shell.register_magic_function(whyidle, "cell")


def _record(shell: Any, cell: str, output: Path | None, no_source: bool, **window: Any) -> Report:
    # The empty line stands for the magic's own, so that the line numbers are those in the editor.
    source = "\n" * (1 + _empty_lines_before(cell)) + shell.transform_cell(cell)
    name = shell.compile.cache(source, _number_of_cell(shell), raw_code=source)
    body = ast.parse(source, name).body

    def run(statements: list[ast.stmt]) -> None:
        exec(shell.compile(ast.Module(statements, []), name, "exec"), shell.user_global_ns, shell.user_ns)

    # A profiler needs its framework imported, and the imports would only fill the trace.
    imports = list(itertools.takewhile(lambda each: isinstance(each, ast.Import | ast.ImportFrom), body))
    run(imports)
    with profile(output, source=not no_source) as folder:
        run(body[len(imports) :])
    return analyze(folder, **window)


def _empty_lines_before(cell: str) -> int:
    """IPython drops these from a cell's code."""
    return cell[: len(cell) - len(cell.lstrip())].count("\n")


def _number_of_cell(shell: Any) -> int:
    """The N of `In [N]`. IPython's versions differ in when they advance their own count."""
    return len(shell.history_manager.input_hist_raw) - 1
