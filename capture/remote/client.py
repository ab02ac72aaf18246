"""The user's side of --ssh: their own ssh carries our code to the server and the capture back."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Sequence

from ..errors import CaptureError
from ..folder.description import DESCRIPTION
from ..launcher.program import WINDOWS, handling, write_to
from ..launcher.shipping import sources
from ..messages import command_line
from ..options import Options
from . import channel as wire
from .channel import in_background

# The server's Python runs this first. The command travels as data, so no shell ever reads it.
_BOOT = """
import os, shutil, sys, tempfile
if sys.version_info < (3, 8):
    sys.exit("whyidle: the server's Python is older than 3.8. Use --ssh-setup to put a newer one on PATH.")
code = tempfile.mkdtemp(prefix="whyidle-code-")
try:
    for name, text in {sources!a}.items():
        os.makedirs(os.path.dirname(os.path.join(code, name)), exist_ok=True)
        with open(os.path.join(code, name), "wb") as file:
            file.write(text)
    sys.path[0] = code
    from whyidle.capture.{module} import main
    main({arguments})
finally:
    shutil.rmtree(code, ignore_errors=True)
os._exit(0)
"""


def server_line(size: int, directory: str | None, setup: str | None, program: str) -> str:
    """Return the line for the server's login shell. It starts sh, or bash if there is a set-up line."""
    steps = []
    if directory:
        home, _, rest = directory.partition("/")
        steps.append("cd -- " + ("~/" + shlex.quote(rest) if home == "~" else shlex.quote(directory)))
    if setup:
        steps.append(f"eval {shlex.quote(setup)} </dev/null")
    pythons = ["python3", "python"]
    if os.path.basename(program).startswith("python"):
        pythons.insert(0, program)
    found = " || ".join(f"command -v {shlex.quote(name)}" for name in pythons)
    read = shlex.quote(f"import sys;exec(sys.stdin.buffer.read({size}))")
    missing = (
        "echo whyidle: the server has no Python on PATH. Use --ssh-setup to put one there. >&2; exit 127"
    )
    steps += [f"{{ py=$({found}) || {{ {missing}; }}; }}", f'exec "$py" -c {read}']
    return f"{'bash' if setup else 'sh'} -c {shlex.quote(' && '.join(steps))}"


def start(
    host: str, directory: str | None, setup: str | None, program: str, module: str, *arguments: Any
) -> tuple[subprocess.Popen[bytes], bytes]:
    """Start ssh. Once it is given the bytes that are returned, the server runs the `main` of our module."""
    ssh = shutil.which("ssh")
    if ssh is None:
        raise CaptureError("--ssh needs the ssh command, which is not on PATH. Install an OpenSSH client.")
    boot = _BOOT.format(sources=sources(), module=module, arguments=", ".join(map(ascii, arguments))).encode()
    on_server = server_line(len(boot), directory, setup, program)
    line = [ssh, "-T", "-o", "ServerAliveInterval=15", "--", host, on_server]
    # Ctrl-C is meant for the remote program, so ssh must survive it. ssh inherits SIG_IGN, and on Windows it
    # gets its own process group.
    with handling({signal.SIGINT: signal.SIG_IGN}):
        own_group = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)
        process = subprocess.Popen(
            line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, creationflags=own_group
        )
    return process, boot


def cannot_start(host: str, process: subprocess.Popen[bytes]) -> CaptureError:
    return CaptureError(
        f"could not start on {host} (code {process.wait()}); the cause is above. "
        f"Check that `{command_line(['ssh', host])}` works, and any --ssh-dir and --ssh-setup."
    )


def record(
    host: str,
    command: Sequence[str],
    folder: Path,
    options: Options,
    directory: str | None,
    setup: str | None,
) -> int:
    request = {"command": list(command), "options": options._asdict(), "unbuffered": sys.stdout.isatty()}
    process, boot = start(host, directory, setup, command[0], "remote.server", request)
    assert process.stdin and process.stdout
    try:
        in_background(write_to, process.stdin, boot)
        for text in process.stdout:
            if text == wire.HELLO:
                return _converse(wire.Channel(process.stdout, process.stdin), host, folder, process)
            if text.strip():
                write_to(sys.stderr.buffer, text)
        raise cannot_start(host, process)
    finally:
        process.kill()
        process.wait()


def _converse(channel: wire.Channel, host: str, folder: Path, process: subprocess.Popen[bytes]) -> int:
    def pass_on(number: int, _: Any) -> None:
        in_background(channel.send, wire.SIGNAL, signal.Signals(number).name.encode())

    def send_input() -> None:
        try:
            data = os.read(0, wire.CHUNK)
        except OSError:
            data = b""
        channel.send(wire.STDIN, data)

    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)]
    handlers: dict[int, Any] = dict.fromkeys(numbers, pass_on)
    if not WINDOWS:  # in a background job, a read of the terminal must fail, and not suspend us
        handlers[signal.SIGTTIN] = signal.SIG_IGN
    passing_on = contextlib.ExitStack()
    remote, file, cause = None, None, "the connection was lost"
    try:
        with tempfile.TemporaryDirectory(dir=folder, prefix=".") as arriving, passing_on:
            passing_on.enter_context(handling(handlers))
            for kind, data in channel.receive():
                if kind in (wire.STDOUT, wire.STDERR):
                    write_to((sys.stdout if kind == wire.STDOUT else sys.stderr).buffer, data)
                elif kind == wire.STDIN:
                    in_background(send_input)
                elif kind == wire.FOLDER:
                    remote = data.decode(errors="replace")
                elif kind == wire.FILE:
                    passing_on.close()  # the program has ended, so Ctrl-C is ours again
                    file = Path(arriving, Path(os.fsdecode(data)).name)
                elif kind == wire.DATA and file is not None:
                    with file.open("ab") as stream:
                        stream.write(data)
                elif kind in (wire.EXIT, wire.ERROR):
                    for arrived in sorted(
                        Path(arriving).iterdir(), key=lambda path: path.name == DESCRIPTION
                    ):
                        os.replace(arrived, folder / arrived.name)
                    channel.send(wire.RECEIVED)
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(10)
                    if kind == wire.ERROR:
                        raise CaptureError(f"on {host}: {data.decode(errors='replace')}")
                    return int(data)
    except OSError as error:
        cause = f"the capture could not be stored here ({error})"
    except KeyboardInterrupt:
        cause = "the download was interrupted"
    if remote is None:
        raise CaptureError(f"{cause} before the program started on {host}. Run the command again.")
    if not remote:
        raise CaptureError(f"{cause}, so the trial on {host} has been stopped. Run the command again.")
    source = f"scp{host[3:]}/{remote}" if host.startswith("ssh://") else f"{host}:{remote}"
    raise CaptureError(
        f"{cause}. A program that was still running goes on, and its capture stays on {host}. To fetch it:\n"
        f"  {command_line(['scp', '-r', source, str(folder)])}\n"
        f"  {command_line(['whyidle', 'report', str(folder)])}"
    )
