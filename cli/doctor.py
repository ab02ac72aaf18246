"""`whyidle doctor`: what can be recorded here, and how to mend what cannot."""

import json
import shutil
import sys
from collections.abc import Iterable

import click

from whyidle.capture.doctor.checks import check_all
from whyidle.capture.doctor.probe import FAILED, Check
from whyidle.capture.doctor.trial import choose_framework, run_trial
from whyidle.reports.text import printable


@click.command("doctor")
@click.option(
    "--trial",
    is_flag=True,
    help="Also record a small program with a known fault, and check the answer. Exits with 1 if it is wrong.",
)
@click.option("--python", metavar="PATH", help="The program's interpreter.  [default: the python on PATH]")
@click.option("--nsys", envvar="WHYIDLE_NSYS", metavar="PATH", help="The nsys to check.")
@click.option("--json", "as_json", is_flag=True, help="Print the checks as JSON.")
def command(trial: bool, python: str | None, nsys: str | None, as_json: bool) -> int:
    """Say what can be recorded on this machine, and how to mend what cannot."""
    if python is not None and shutil.which(python) is None:
        raise click.BadParameter(f"{printable(python)} is not a program.", param_hint="--python")
    python = python or shutil.which("python") or sys.executable
    checks: list[Check] = []

    def take(found: Iterable[Check]) -> None:
        for check in found:
            checks.append(check)
            if not as_json:
                _show(check)

    take(check_all(python, nsys))
    if trial:
        from whyidle.analyze import analyze  # slow to load, and only a trial needs it

        take(run_trial(python, choose_framework(checks), nsys, lambda folder: analyze(folder).to_dict()))
    if as_json:
        click.echo(json.dumps({"schema": 1, "checks": [check._asdict() for check in checks]}, indent=1))
    return int(any(check.state == FAILED for check in checks))


def _show(check: Check) -> None:
    click.echo(f"{check.state:<8}{check.subject:<12}{printable(check.found)}")
    if check.remedy:
        indent = " " * 20
        click.echo(click.wrap_text(printable(check.remedy), 100, indent, indent))
