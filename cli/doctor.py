"""`whyidle doctor`: what can be recorded here, and how to mend what cannot."""

import shutil
import sys

import click

from whyidle.capture.doctor.checks import check_all
from whyidle.reports.text import printable


@click.command("doctor")
@click.option("--python", metavar="PATH", help="The program's interpreter.  [default: the python on PATH]")
@click.option("--nsys", envvar="WHYIDLE_NSYS", metavar="PATH", help="The nsys to check.")
def command(python: str | None, nsys: str | None) -> int:
    """Say what can be recorded on this machine, and how to mend what cannot."""
    if python is not None and shutil.which(python) is None:
        raise click.BadParameter(f"{printable(python)} is not a program.", param_hint="--python")
    for check in check_all(python or shutil.which("python") or sys.executable, nsys):
        click.echo(f"{check.state:<8}{check.subject:<12}{printable(check.found)}")
        if check.remedy:
            indent = " " * 20
            click.echo(click.wrap_text(printable(check.remedy), 100, indent, indent))
    return 0
