"""`whyidle run`: record a command, then report on it."""

import contextlib
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from whyidle.capture.folder.description import DESCRIPTION, claim
from whyidle.capture.frameworks import FRAMEWORKS
from whyidle.capture.launcher import launch
from whyidle.capture.messages import command_line, say
from whyidle.capture.options import Options
from whyidle.capture.remote import client
from whyidle.capture.secrets import mask_command


class Seconds(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not math.isfinite(seconds := super().convert(value, param, ctx)):
            self.fail("give a number of seconds.", param, ctx)
        return seconds


command_argument = click.argument(
    "words", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED
)
folder_option = click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="The capture folder: new or empty.  [default: whyidle-TIMESTAMP]",
)
no_source_option = click.option(
    "--no-source", is_flag=True, help="Store no text of the program's lines in the capture."
)


@contextlib.contextmanager
def new_folder(output: Path | None) -> Iterator[Path]:
    existed = output is not None and output.exists()
    folder = claim(output)
    try:
        yield folder
    finally:
        if not existed:
            with contextlib.suppress(OSError):
                folder.rmdir()  # only if nothing was recorded


def ssh_options(command: Callable[..., int]) -> Callable[..., int]:
    host = click.option(
        "--ssh", "host", metavar="HOST", help="Run on this server, with your own ssh, and report here."
    )
    folder = click.option("--ssh-dir", metavar="DIR", help="The directory to run in on the server.")
    explanation = "A bash line to run there first, such as 'source .venv/bin/activate'."
    return host(folder(click.option("--ssh-setup", metavar="LINE", help=explanation)(command)))


def check_ssh_options(host: str | None, folder: str | None, setup: str | None) -> None:
    if host is None and (folder or setup):
        raise click.UsageError("--ssh-dir and --ssh-setup need --ssh HOST.")


@click.command("run", context_settings={"allow_interspersed_args": False})
@folder_option
@click.option(
    "--engine",
    type=click.Choice([*FRAMEWORKS, "nsys"]),
    help="The profiler.  [default: the program's framework; nsys if it is not Python]",
)
@click.option(
    "--steps",
    type=click.IntRange(min=1),
    metavar="N",
    help="Steps to record.  [default: about 10]",
)
@click.option(
    "--warmup",
    type=click.IntRange(min=0),
    default=3,
    metavar="N",
    help="Steps to skip first. With 0, none is timed beforehand either.  [default: 3]",
)
@click.option(
    "--seconds",
    type=Seconds(min=0, min_open=True),
    metavar="S",
    help="Record this long, and look for no steps.",
)
@click.option(
    "--delay",
    type=Seconds(min=0),
    default=0.0,
    metavar="S",
    help="Wait this many seconds first.",
)
@click.option(
    "--on-signal", is_flag=True, help="Wait for SIGUSR1, or for a file named `start` in the capture folder."
)
@click.option("--stop", is_flag=True, help="Stop the program once it is recorded.")
@click.option(
    "--watch",
    type=Seconds(min=0),
    default=Options().watch,
    metavar="S",
    help="With --stop: watch the steps this long before the profile.  [default: 10]",
)
@no_source_option
@click.option("--no-stacks", is_flag=True, help="Record no Python frames: a smaller trace, with fewer names.")
@click.option(
    "--nsys",
    envvar="WHYIDLE_NSYS",
    metavar="PATH",
    help="The nsys to use.  [default: WHYIDLE_NSYS, PATH, its usual folders]",
)
@ssh_options
@command_argument
def command(
    words: tuple[str, ...],
    output: Path | None,
    no_stacks: bool,
    no_source: bool,
    host: str | None,
    ssh_dir: str | None,
    ssh_setup: str | None,
    **chosen: Any,
) -> int:
    """Record a program, unedited, and say why its GPU is idle.

    \b
      whyidle run -- python train.py
      whyidle run --stop -- torchrun --nproc-per-node 2 train.py
      whyidle run --ssh gpu1 --ssh-dir project -- python train.py

    The program keeps its own output and exit code; the summary goes to standard error.
    """
    options = Options(stacks=not no_stacks, source=not no_source, **chosen)
    check_ssh_options(host, ssh_dir, ssh_setup)
    if options.seconds and options.steps:
        raise click.UsageError("Give --steps or --seconds, not both.")
    if options.delay and options.on_signal:
        raise click.UsageError("Give --delay or --on-signal, not both.")
    with new_folder(output) as folder:
        if host is None:
            code = launch.record(words, folder, options)
        else:
            code = client.record(host, words, folder, options, ssh_dir, ssh_setup)
    if (folder / DESCRIPTION).exists():
        given = {"--ssh": host, "--ssh-dir": ssh_dir, "--ssh-setup": ssh_setup}
        ssh = [word for flag, value in given.items() if value for word in (flag, value)]
        _report(folder, command_line(mask_command(["whyidle", "try", *ssh, "--", *words])))
    return code


def _report(folder: Path, try_command: str) -> None:
    """Whatever goes wrong here, the exit code stays the program's."""
    try:
        from whyidle.cli.report import present

        present(folder, folder / "report.html", True, try_command)
    except Exception as error:
        again = command_line(["whyidle", "report", str(folder)])
        say(f"the capture is saved, but its report failed: {error}\nTo try again: {again}")
