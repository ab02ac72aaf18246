"""`whyidle doctor`: what can be recorded here, and how to mend what cannot."""

import json
import shutil
import sys

import click

from whyidle.capture.doctor.checks import check_all
from whyidle.reports.text import printable


@click.command("doctor")
@click.option("--python", metavar="PATH", help="The program's interpreter.  [default: the python on PATH]")
@click.option("--nsys", envvar="WHYIDLE_NSYS", metavar="PATH", help="The nsys to check.")
@click.option("--json", "as_json", is_flag=True, help="Print the checks as JSON.")
def command(python: str | None, nsys: str | None, as_json: bool) -> int:
    """Say what can be recorded on this machine, and how to mend what cannot."""
    if python is not None and shutil.which(python) is None:
        raise click.BadParameter(f"{printable(python)} is not a program.", param_hint="--python")
    checks = check_all(python or shutil.which("python") or sys.executable, nsys)
    if as_json:
        click.echo(json.dumps({"schema": 1, "checks": [check._asdict() for check in checks]}, indent=1))
        return 0
    for check in checks:
        click.echo(f"{check.state:<8}{check.subject:<12}{printable(check.found)}")
        if check.remedy:
            indent = " " * 20
            click.echo(click.wrap_text(printable(check.remedy), 100, indent, indent))
    return 0
