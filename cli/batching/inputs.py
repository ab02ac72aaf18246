"""Finds the traces among files, folders and globs. Every file is either a row or listed as skipped."""

import glob
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path

from whyidle.analyze import TraceError
from whyidle.analyze.readers import capture, folder, formats
from whyidle.analyze.readers.source import Source
from whyidle.cli.batching import store

TRACE_NAME = re.compile(r"^[^.].*\.(json|sqlite3?|nsys-rep|qdrep|xplane\.pb)(\.\w+)?$", re.IGNORECASE)
EVENT_KEYS = re.compile(rb'"(traceEvents|ph)"\s*:')
# Settings and metrics are smaller than this. Larger JSON is left for the reader to judge.
SMALL_JSON = 4 << 20


class Inputs:
    def __init__(self, arguments: Iterable[str]) -> None:
        self._rows: dict[str, Path] = {}  # by real path, so that a file named twice is one row
        self._skipped: dict[str, tuple[Path, str]] = {}
        self._visited: set[str] = set()
        for argument in arguments:
            # Windows shells leave globs to the program.
            matches = [] if os.path.lexists(argument) else sorted(glob.glob(argument, recursive=True))
            for path in map(Path, matches or [argument]):
                if store.owns(path):
                    continue
                if os.path.isdir(path):
                    self._walk(path)
                elif matches or path.name == capture.MANIFEST:
                    self._consider(path)
                else:
                    self._add(path)

    @property
    def traces(self) -> list[Path]:
        return sorted(self._rows.values())

    @property
    def skipped(self) -> list[tuple[Path, str]]:
        """Each with the reason."""
        return sorted(entry for real, entry in self._skipped.items() if real not in self._rows)

    def _add(self, path: Path) -> None:
        self._rows.setdefault(os.path.realpath(path), path)

    def _skip(self, path: Path, reason: str) -> None:
        self._skipped.setdefault(os.path.realpath(path), (path, reason))

    def _walk(self, directory: Path) -> None:
        if (real := os.path.realpath(directory)) in self._visited:
            return
        self._visited.add(real)
        try:
            children = sorted(directory.iterdir())
        except OSError:
            return self._add(directory)  # its row will give the cause
        for path in children:
            if store.owns(path):
                continue
            if not os.path.isdir(path):
                self._consider(path)
            elif path.name.startswith("."):
                self._skip(path, "a hidden folder; name it to include it")
            else:
                self._walk(path)

    def _consider(self, path: Path) -> None:
        if path.name == capture.MANIFEST:
            try:
                listed = folder.traces_in(path.parent)
            except (TraceError, OSError):
                listed = []
            for trace in listed or [path.parent]:  # an empty or damaged capture fails with its cause
                self._add(trace)
        elif path.suffix in (".nsys-rep", ".qdrep") and _is_exported(path):
            self._skip(path, "its .sqlite export is read instead")
            self._add(path.with_suffix(".sqlite"))
        elif _may_be_trace(path):
            self._add(path)
        else:
            self._skip(path, "not a trace")


def _is_exported(report: Path) -> bool:
    try:
        return report.with_suffix(".sqlite").stat().st_mtime >= report.stat().st_mtime
    except OSError:
        return False


def _may_be_trace(path: Path) -> bool:
    """By content, so that renamed traces count; by name, so that broken ones fail and are seen."""
    named = bool(TRACE_NAME.match(path.name))
    if not os.path.isfile(path):
        return named
    try:
        head = Source(path).head()
    except (TraceError, OSError):
        return True  # whatever it is, it cannot be read
    try:
        if formats.recognise(head) is not formats.CHROME or EVENT_KEYS.search(head):
            return True
        content = next(Source(path).blocks(SMALL_JSON))
        if EVENT_KEYS.search(content):
            return True
        json.loads(content)
    except (TraceError, OSError, ValueError, RecursionError):
        return named
    return named and "trace" in path.name.lower()  # sound JSON with no events
