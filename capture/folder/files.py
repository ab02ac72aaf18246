"""The files through which the launcher and the program's processes talk."""

from __future__ import annotations

import contextlib
import gzip
import json
import os
import time
from pathlib import Path
from typing import Any

WORK = ".work"  # inside the capture folder while the program runs: our code, and each process's status
START = "start"  # a file of this name in the capture folder ends the wait
STOP = "stop"  # a file of this name in the work folder asks each process to end itself
STEPPING = "stepping"  # this file says that some process has found steps
WATCHING = "watching"  # this file says that some process has imported a framework
ENTERED = "entered"  # this file says that some Python process has loaded our code
WRITE_FAILED = "write-failed-"  # the error's number follows; a full disk may still take an empty file
SAMPLES = "run-{}.samples.gz"  # in the capture folder, with the id of a process
PHASE = "phase-{}-{}"  # the stem of a phase's trace, with the id of a process and a number
HELPER = "helper-{}.gz"  # in the work folder; the launcher joins them into HELPERS
HELPERS = "helpers.samples.gz"
TRIES, BETWEEN_TRIES = 50, 0.02


def leave_mark(folder: Path, name: str) -> None:
    with contextlib.suppress(OSError):
        (folder / WORK / name).touch()


def write_json(path: Path, value: Any, indent: int | None = None) -> None:
    write_whole(path, json.dumps(value, indent=indent).encode() + b"\n")


def write_samples(path: Path, *processes: dict[str, Any]) -> None:
    lines = "".join(json.dumps(samples, separators=(",", ":")) + "\n" for samples in processes)
    write_whole(path, gzip.compress(lines.encode(), compresslevel=1))


def write_whole(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    partial.write_bytes(content)
    replace(partial, path)


def replace(source: Path, target: Path) -> None:
    """Windows refuses to replace a file for as long as another process has it open."""
    for _ in range(TRIES):
        try:
            return os.replace(source, target)
        except PermissionError:
            time.sleep(BETWEEN_TRIES)
    return os.replace(source, target)
