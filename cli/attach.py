"""`whyidle attach`: sample a job that is already running, then report on it."""

import contextlib
import os
import sys
from pathlib import Path

import click

from whyidle.analyze.storage.files import scratch_folder
from whyidle.capture.attach import py_spy, recording
from whyidle.capture.messages import say
from whyidle.cli.report import present
from whyidle.cli.run import folder_option, new_folder, no_source_option


@click.command("attach")
@click.argument("pid", type=click.IntRange(1, 2**31 - 1))
@folder_option
@click.option(
    "--seconds",
    type=click.IntRange(1, 1000),
    default=15,
    metavar="S",
    help="Sample for this long. Ctrl-C stops sooner.  [default: 15]",
)
@no_source_option
def command(pid: int, output: Path | None, seconds: int, no_source: bool) -> None:
    """Say what the running Python process PID, and its workers, spend their time on.

    The job is neither paused nor changed. PID may be that of a launcher, such as torchrun or a shell.
    This needs py-spy, and on most systems sudo.
    """
    py_spy.locate()
    with new_folder(output) as folder, scratch_folder() as scratch:
        say(f"sampling process {pid} and its children for {seconds} s.")
        recording.record(pid, seconds, folder, Path(scratch), not no_source)
    if sys.platform != "win32":
        os.nice(10)  # the job comes first
    try:
        present(folder, folder / "report.html", err=False)
    finally:
        _give_to_user(folder)


def _give_to_user(folder: Path) -> None:
    """Under sudo, the capture would be root's, and the user could not delete it."""
    if sys.platform != "win32" and "SUDO_UID" in os.environ:
        with contextlib.suppress(OSError, KeyError, ValueError):
            owner = int(os.environ["SUDO_UID"]), int(os.environ["SUDO_GID"])
            for path in (*folder.iterdir(), folder):
                os.chown(path, *owner, follow_symlinks=False)
