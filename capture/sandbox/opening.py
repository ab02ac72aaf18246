"""Gets a sandbox for a whole `whyidle try`, and says what it protects."""

from __future__ import annotations

import contextlib
import json
import subprocess
from typing import Any, Iterator, NamedTuple, Sequence

from ..errors import CaptureError
from ..messages import some_of
from ..remote import client
from .holder import MARK
from .run import APART, helper_command
from .settings import LANDLOCK, OVERLAYS, Sandbox

LONGEST_CLOSING = 120  # seconds


class Opened(NamedTuple):
    sandbox: Sandbox | None  # None if the machine has none
    why_no_better: str = ""
    linked: Sequence[str] = ()  # what an unguarded run's copy of the project leaves out
    holder: Any = None

    def look_up(self, **request: Any) -> dict[str, Any]:
        """Read a `file`, or run `git` with these words, on the program's machine."""
        answer = _ask(self.holder, json.dumps(request).encode() + b"\n")
        if answer is None or "error" in answer:
            raise CaptureError(answer["error"] if answer else "the sandbox's helper has ended.")
        return {
            **answer,
            "content": None if answer["content"] is None else answer["content"].encode("latin-1"),
        }

    def required(self) -> Sandbox:
        if self.sandbox is None:
            raise CaptureError(
                f"there is no sandbox here, so the runs could overwrite your files: {self.why_no_better}.\n"
                "Use a Linux machine that has one, with --ssh or under WSL 2. Or add --unguarded, which runs "
                "in a copy of this folder and protects nothing else."
            )
        return self.sandbox

    def in_a_sentence(self) -> str:
        sandbox = self.required()
        reach = (
            ", but what it does through the network is real" if sandbox.network else ", and with no network"
        )
        if sandbox.kind == OVERLAYS:
            return f"Each run is in a sandbox, where nothing that it changes reaches your files{reach}."
        if sandbox.kind == LANDLOCK:
            return (
                f"Each run is in a private copy of this folder, where it cannot change your own files{reach}."
            )
        return (
            "With --unguarded each run is in a copy of this folder, but nothing stops it from uploading, or "
            "from changing files elsewhere or by their full paths"
            + (f", or those too large to copy: {some_of(self.linked)}." if self.linked else ".")
        )


@contextlib.contextmanager
def opened(
    program: str = "",
    network: bool = False,
    unguarded: bool = False,
    host: str | None = None,
    ssh_dir: str | None = None,
    ssh_setup: str | None = None,
) -> Iterator[Opened]:
    """With a `host`, the sandbox is on that server, and a connection to it stays open meanwhile."""
    if host is None:
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder, boot = subprocess.Popen(helper_command("holder"), **pipes, **APART), b""
    else:
        holder, boot = client.start(host, ssh_dir, ssh_setup, program, "sandbox.holder")
    try:
        answer = _ask(
            holder, boot + json.dumps({"network": network, "unguarded": unguarded}).encode() + b"\n"
        )
        if answer is None:
            raise (
                client.cannot_start(host, holder)
                if host
                else CaptureError("the sandbox's helper has failed.")
            )
        if "error" in answer:
            raise CaptureError(f"on {host}: {answer['error']}" if host else answer["error"])
        yield Opened(
            **{**answer, "sandbox": answer["sandbox"] and Sandbox(**answer["sandbox"])}, holder=holder
        )
    finally:
        with contextlib.suppress(subprocess.TimeoutExpired):
            holder.communicate(timeout=LONGEST_CLOSING)


def _ask(holder: subprocess.Popen[bytes], request: bytes) -> dict[str, Any] | None:
    assert holder.stdin and holder.stdout
    with contextlib.suppress(OSError):  # it has ended, and has said why
        holder.stdin.write(request)
        holder.stdin.flush()
    for line in holder.stdout:
        if line.startswith(MARK):
            return dict(json.loads(line[len(MARK) :]))
    return None
