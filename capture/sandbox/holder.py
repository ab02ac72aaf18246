"""The process that holds the scratch space for a whole `whyidle try`, here or on a server.

It answers one request, and deletes the space when its input ends. So nothing stays even after a `kill -9`.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import sys
import time
from typing import Any

from ..errors import CaptureError
from . import choice, files, lifetime
from .private_copy import PrivateCopy
from .settings import UNGUARDED, Sandbox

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
            sys.stdout.buffer.write(b"\n" + MARK + json.dumps(answer).encode() + b"\n")
            sys.stdout.buffer.flush()
            sys.stdin.buffer.read()
    finally:
        _on_signals(signal.SIG_IGN)
        deadline = time.monotonic() + lifetime.LONGEST_DYING
        while scratch and os.path.lexists(scratch) and time.monotonic() < deadline:
            files.remove(scratch)  # a run that is being killed may still write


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
