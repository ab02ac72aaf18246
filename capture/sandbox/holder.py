"""The process that holds the scratch space for a whole `whyidle try`, here or on a server.

Its first request opens the sandbox, and later ones read the user's files or ask git. It deletes the space
when its input ends, so nothing stays even after a `kill -9`.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Sequence

from ..errors import CaptureError
from . import choice, files, lifetime
from .private_copy import PrivateCopy
from .settings import UNGUARDED, Sandbox

LARGEST_FILE = 20 * 10**6
MARK = b"whyidle-sandbox "  # begins the line with the answer; a server's shell may print others


def main() -> None:
    _on_signals(lambda *_: sys.exit(1))
    request, scratch = json.loads(sys.stdin.buffer.readline()), None
    try:
        try:
            scratch = choice.new_scratch()
            answer = _open(scratch, **request)
        except (CaptureError, OSError) as error:
            answer = {"error": str(error)}
        with contextlib.suppress(OSError):  # whyidle has gone
            _send(answer)
            for line in sys.stdin.buffer:
                _send(_look_up(**json.loads(line)))
    finally:
        _on_signals(signal.SIG_IGN)
        deadline = time.monotonic() + lifetime.LONGEST_DYING
        while scratch and os.path.lexists(scratch) and time.monotonic() < deadline:
            files.remove(scratch)  # a run that is being killed may still write


def _send(answer: dict[str, Any]) -> None:
    sys.stdout.buffer.write(b"\n" + MARK + json.dumps(answer).encode() + b"\n")
    sys.stdout.buffer.flush()


def _look_up(file: str = "", git: Sequence[str] = ()) -> dict[str, Any]:
    """The answer has a character for each byte."""
    try:
        if git:
            done = subprocess.run(["git", *git], stdin=subprocess.DEVNULL, capture_output=True)
            if done.returncode:
                return {"error": done.stderr.decode(errors="replace").strip()}
            return {"content": done.stdout.decode("latin-1")}
        path = os.path.realpath(file)
        if not os.path.isfile(path):
            return {"path": path, "content": None}
        if os.path.getsize(path) > LARGEST_FILE:
            return {"error": f"{file} is over {LARGEST_FILE // 10**6} MB, which is too large for an edit"}
        return {"path": path, "content": Path(path).read_bytes().decode("latin-1")}
    except OSError as error:
        return {"error": str(error)}


def _on_signals(handler: Any) -> None:
    for name in ("SIGTERM", "SIGHUP"):
        signal.signal(getattr(signal, name, signal.SIGTERM), handler)


def _open(scratch: str, network: bool, unguarded: bool) -> dict[str, Any]:
    if unguarded:
        sandbox = Sandbox(UNGUARDED, scratch, os.getcwd(), network)
        os.mkdir(sandbox.of_run)
        copy = PrivateCopy(sandbox)
        copy.make()
        return {"sandbox": sandbox._asdict(), "linked": [os.path.relpath(path) for path in copy.linked]}
    best, why_no_better = choice.choose(scratch, network)
    return {"sandbox": best and best._asdict(), "why_no_better": why_no_better}
