"""The `whyidle` command, and the one place where errors become exit codes."""

import contextlib
import errno
import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Iterator
from typing import Any, TextIO

import click

# The summaries are listed here so that `whyidle --help` imports no command.
COMMANDS = {
    "report": "Say why the GPU is idle in a trace.",
    "run": "Record a program, unedited, and report on it.",
    "try": "Put the fixes into a program's runs, and measure them.",
    "attach": "Sample a job that is already running, and report on it.",
    "compare": "Explain why one run is slower than another.",
    "batch": "Report on many traces, with one index.",
    "sql": "Query a trace, or a whole batch, with SQL.",
    "doctor": "Say what can be recorded on this machine.",
    "skill": "Print a guide to whyidle for a coding assistant.",
}
START_WITH_A_TRACE = ("report", "compare", "batch", "sql")
BAD_INPUT = 2
INTERRUPTED = 130
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM))
INTERRUPTION = "whyidle: interrupted"


@contextlib.contextmanager
def _loading_quickly() -> Iterator[None]:
    """Modules hold no garbage, and we multiply no matrices. A program that we start keeps its own setting."""
    usual = os.environ.copy()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        del os.environ["OPENBLAS_NUM_THREADS"]
        os.environ.update(usual)


@contextlib.contextmanager
def _starting_duckdb() -> Iterator[None]:
    """Its first connection is slow and needs no Python, so another core makes it while modules load."""
    from concurrent.futures import ThreadPoolExecutor

    from whyidle.analyze.storage.database import machine

    with ThreadPoolExecutor(1) as pool:
        pool.submit(machine)
        yield


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        meanwhile = _starting_duckdb if cmd_name in START_WITH_A_TRACE else contextlib.nullcontext
        with _loading_quickly(), meanwhile():
            command: click.Command = importlib.import_module(f"whyidle.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="whyidle")
def whyidle() -> None:
    """Why is my GPU idle? The cause, the place in the code, the fix and what it gains."""


class Pipe(io.FileIO):
    """A reader that leaves, as `head` does, must not stop the files being written or change the exit code."""

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows gives EINVAL
                raise
            return len(data)


def _outliving_its_reader(stream: TextIO) -> TextIO:
    if not isinstance(stream, io.TextIOWrapper) or stream.isatty():
        return stream
    pipe = io.BufferedWriter(Pipe(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(pipe, stream.encoding, line_buffering=stream.line_buffering)


def main() -> None:
    sys.stdout, sys.stderr = _outliving_its_reader(sys.stdout), _outliving_its_reader(sys.stderr)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A trace's names may not fit the console's encoding.
            stream.reconfigure(errors="backslashreplace")
    stopped = []

    def stop(number: int, _frame: object) -> None:
        stopped.append(number)
        raise KeyboardInterrupt  # unwinds, so that temporary files are removed

    for number in STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, stop)
    try:
        sys.exit(whyidle.main(prog_name="whyidle", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(BAD_INPUT)
    except (Exception, KeyboardInterrupt) as error:
        # DuckDB turns an interruption into an error of its own.
        if stopped or isinstance(error, click.Abort | KeyboardInterrupt):
            click.echo(INTERRUPTION, err=True)
            sys.exit(INTERRUPTED)
        from whyidle.analyze.storage.errors import explain
        from whyidle.capture.errors import CaptureError
        from whyidle.reports.text import printable

        message = str(error) if isinstance(error, CaptureError) else explain(error)
        if message is None:
            raise
        click.echo(f"whyidle: {printable(message, lines=True)}", err=True)
        sys.exit(BAD_INPUT)
