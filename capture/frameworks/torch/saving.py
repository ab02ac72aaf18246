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


def save(profile: Any, stem: Path, renamed: dict[str, str]) -> Path:
    """Returns the trace, which lies beside `stem`. Events with the names in `renamed` get the new ones."""
    plain, packed = stem.with_suffix(".json"), stem.with_suffix(".pt.trace.json.gz")
    export = profile.export_chrome_trace
    # The usual exporter writes "unknown" for a name outside ASCII, a script's path included.
    paths = [os.getcwd(), *map(str, sys.path), *sys.argv[:1]]  # a program may put a Path on sys.path
    awkward = ranges.awkward_names or not all(map(ranges.is_plain, paths))
    if awkward and "use_python_export" in inspect.signature(export).parameters:
        profile.profiler.kineto_results = _ReadableEvents(profile.profiler.kineto_results)
        export(str(plain), use_python_export=True)
    else:
        export(str(plain))
    profile.profiler = None  # free its events now, and not in a collection during some later step
    _pack(plain, packed, renamed)
    plain.unlink()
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
    with plain.open("rb") as source, gzip.open(packed, "wb", compresslevel=1) as target:
        for lines in iter(lambda: source.readlines(1 << 20), []):
            text = b"".join(lines)
            for old, new in changes:
                text = text.replace(old, new)
            target.write(text)
