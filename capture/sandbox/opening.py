"""Gets a sandbox for a whole `whyidle try`, and says what it protects."""

from __future__ import annotations

import contextlib
import json
import subprocess
from typing import Any, Iterator, NamedTuple, Sequence

from ..errors import CaptureError
from ..launcher.program import write_to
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
        answer = _ask(self.holder, request)
        if answer is None or "error" in answer:
            raise CaptureError(answer["error"] if answer else "the sandbox's helper has ended.")
        if answer["content"] is not None:
            answer["content"] = answer["content"].encode("latin-1")
        return answer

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
        answer = _ask(holder, {"network": network, "unguarded": unguarded}, boot)
        if answer is None and host:
            raise client.cannot_start(host, holder)
        if answer is None:
            raise CaptureError("the sandbox's helper has failed.")
        if "error" in answer:
            raise CaptureError(f"on {host}: {answer['error']}" if host else answer["error"])
        fields = answer.pop("sandbox")
        yield Opened(fields and Sandbox(**fields), holder=holder, **answer)
    finally:
        with contextlib.suppress(subprocess.TimeoutExpired):
            holder.communicate(timeout=LONGEST_CLOSING)


def _ask(
    holder: subprocess.Popen[bytes], request: dict[str, Any], boot: bytes = b""
) -> dict[str, Any] | None:
    assert holder.stdin and holder.stdout
    write_to(holder.stdin, boot + json.dumps(request).encode() + b"\n")
    for line in holder.stdout:
        if line.startswith(MARK):
            return dict(json.loads(line[len(MARK) :]))
    return None
