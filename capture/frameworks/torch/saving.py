"""Writes what torch's profiler recorded to a file."""

from __future__ import annotations

import contextlib
import gzip
import inspect
import json
import os
import sys
from pathlib import Path
from typing import Any

from . import ranges


def save(profile: Any, metadata: dict[str, str], stem: Path, renamed: dict[str, str]) -> Path:
    """Returns the trace, which lies beside `stem` in an empty folder. `renamed` gives events new names."""
    plain, packed = stem.with_suffix(".json"), stem.with_suffix(".pt.trace.json.gz")
    export = profile.export_chrome_trace
    # The usual exporter writes "unknown" for a name outside ASCII, a script's path included.
    paths = [os.getcwd(), *map(str, sys.path), *sys.argv[:1]]  # a program may put a Path on sys.path
    awkward = ranges.awkward_names or not all(map(ranges.is_plain, paths))
    if awkward and "use_python_export" in inspect.signature(export).parameters:
        profile.kineto_results = _ReadableEvents(profile.kineto_results)
        export(str(plain), metadata, use_python_export=True)
    else:
        export(str(plain))
    profile.kineto_results = None
    # That exporter ignores a failed write. One more byte then fails in the same way, and names the cause.
    for written in stem.parent.iterdir():
        with written.open("ab") as file:
            file.write(b"\n")
    _pack(plain, packed, renamed)
    return packed


class _ReadableEvents:
    """torch's results, less the events that would end its Python exporter.

    Its stack tracer keeps pointers to the names of functions. Once such a function is freed, as a module's
    top level is after the import, the name is stray bytes.
    """

    def __init__(self, results: Any) -> None:
        self._results = results

    def __getattr__(self, name: str) -> Any:
        return getattr(self._results, name)

    def trace_activities(self) -> list[Any]:
        readable = []
        for event in self._results.trace_activities():
            with contextlib.suppress(UnicodeDecodeError):
                event.name()
                readable.append(event)
        return readable


def _pack(plain: Path, packed: Path, renamed: dict[str, str]) -> None:
    changes = {
        (json.dumps(old, ensure_ascii=escaped).encode(errors="replace"), json.dumps(new).encode())
        for old, new in renamed.items()
        for escaped in (False, True)
        if old != new
    }
    with gzip.open(packed, "wb", compresslevel=1) as target, plain.open("rb") as source:
        for lines in iter(lambda: source.readlines(1 << 20), []):
            text = b"".join(lines)
            for old, new in changes:
                text = text.replace(old, new)
            target.write(text)
