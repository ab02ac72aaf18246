"""Small things that every process of a capture needs: whole files and messages."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from pathlib import Path
from typing import Any

WORK = ".work"  # inside the capture folder while the program runs: our code, and each process's part
START = "start"  # a file of this name in the capture folder ends the wait


def write_json(path: Path, value: Any, indent: int | None = None) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    partial.write_text(json.dumps(value, indent=indent) + "\n", encoding="ascii")
    os.replace(partial, path)


def say(message: str) -> None:
    with contextlib.suppress(Exception):  # a closed standard error must not stop the job
        text = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in message)
        sys.stderr.write(f"whyidle: {text}\n")
        sys.stderr.flush()


def note(code: str, message: str) -> dict[str, str]:
    return {"code": code, "message": message}
