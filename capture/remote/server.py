"""The server's side of --ssh: records there, relays the program's streams, and sends the folder back."""

from __future__ import annotations

import contextlib
import os
import queue
import shutil
import signal
import tempfile
import time
from pathlib import Path
from typing import Any

from ..errors import CaptureError
from ..folder.description import DESCRIPTION
from ..launcher import launch, trial
from ..options import Options
from ..trials.plan import RESULT
from . import channel as wire
from .channel import in_background

LOG = "output.log"  # lies beside the capture folder, and gets the program's output if the connection is lost


def main(request: dict[str, Any]) -> None:
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    outgoing.write(b"\n" + wire.HELLO)
    channel = wire.Channel(incoming, outgoing)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    options = Options(**request["options"])
    try:
        home = _new_home(options)
    except OSError as error:
        channel.send(wire.ERROR, f"cannot make a folder for the capture: {error}".encode(errors="replace"))
        return
    folder = home / "capture"
    to_fetch = b"" if options.trial else os.fsencode(folder)  # if the connection is lost
    channel.send(wire.FOLDER, to_fetch)
    if request["unbuffered"]:  # on the user's terminal, the output would appear at once
        os.environ.setdefault("PYTHONUNBUFFERED", "1")
    received: queue.Queue[bool] = queue.Queue()
    in_background(_listen, channel, _replace(0), received, bool(options.trial))
    relays = [
        in_background(_relay, channel, kind, _replace(kind), home / LOG)
        for kind in (wire.STDOUT, wire.STDERR)
    ]
    try:
        if options.trial:
            code = trial.run(request["command"], folder, options)
        else:
            code = launch.record(request["command"], folder, options, remote=True)
        ending = (wire.EXIT, str(code).encode())
    except CaptureError as error:
        ending = (wire.ERROR, str(error).encode(errors="replace"))
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    for relay in relays:
        relay.join(5)  # a process that the program left behind may hold the pipe open
    recorded = (folder / DESCRIPTION).exists() or (folder / RESULT).exists()
    for file in sorted(folder.iterdir()) if recorded else ():
        channel.send(wire.FILE, os.fsencode(file.name))
        with file.open("rb") as stream:
            while (data := stream.read(wire.CHUNK)) and channel.send(wire.DATA, data):
                pass
    channel.send(*ending)
    if received.get():
        shutil.rmtree(home, ignore_errors=True)


def _new_home(options: Options) -> Path:
    name = time.strftime("whyidle-%Y%m%d-%H%M%S-")
    try:
        if options.sandbox:
            base = Path(options.sandbox["scratch"])
        else:
            base = Path.home() / ".whyidle"
            base.mkdir(exist_ok=True)
        home = Path(tempfile.mkdtemp(prefix=name, dir=base))
    except OSError:
        home = Path(tempfile.mkdtemp(prefix=name))
    (home / "capture").mkdir()
    return home


def _replace(descriptor: int) -> int:
    """Put a pipe in a standard stream's place, and return its other end."""
    reader, writer = os.pipe()
    theirs, ours = (reader, writer) if descriptor == 0 else (writer, reader)
    os.dup2(theirs, descriptor)
    os.close(theirs)
    return ours


def _relay(channel: wire.Channel, kind: int, pipe: int, log: Path) -> None:
    while data := os.read(pipe, wire.CHUNK):
        if not channel.send(kind, data):
            with contextlib.suppress(OSError), log.open("ab") as stream:
                stream.write(data)


def _listen(channel: wire.Channel, stdin: int, received: queue.Queue[bool], is_trial: bool) -> None:
    chunks: queue.Queue[bytes] = queue.Queue()
    in_background(_feed, channel, stdin, chunks)
    with contextlib.suppress(OSError):
        for kind, data in channel.receive():
            if kind == wire.STDIN:
                chunks.put(data)
            elif kind == wire.SIGNAL:
                os.kill(os.getpid(), getattr(signal, data.decode()))
            elif kind == wire.RECEIVED:
                received.put(True)
    chunks.put(b"")
    received.put(False)
    if is_trial:  # a job goes on when the connection is lost, but a trial must not
        os.kill(os.getpid(), signal.SIGINT)  # once the run is over, this is ignored


def _feed(channel: wire.Channel, stdin: int, chunks: queue.Queue[bytes]) -> None:
    """Ask for one chunk at a time: input that the program does not read must not hold up a Ctrl-C."""
    with contextlib.suppress(OSError), open(stdin, "wb") as pipe:
        while channel.send(wire.STDIN) and (data := chunks.get()):
            pipe.write(data)
            pipe.flush()
