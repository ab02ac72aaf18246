"""Finds the traces among files, folders, archives and globs. Every file is a row or is listed as skipped."""

import contextlib
import glob
import os
from collections.abc import Iterable
from pathlib import Path

from whyidle.analyze import TraceError
from whyidle.analyze.readers import archive, capture, folder
from whyidle.batch import store


class Inputs:
    """Archives of several traces stay unpacked until this is closed, so that each is unpacked only once."""

    def __init__(self, arguments: Iterable[str]) -> None:
        self._rows: dict[str, Path] = {}  # by real path, so that a file named twice is one row
        self._skipped: dict[str, tuple[Path, str]] = {}
        self._visited: set[str] = set()
        self._copies: dict[Path, Path] = {}
        self._unpacked = contextlib.ExitStack()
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
                elif not (archive.is_archive(path) and self._look_inside(path)):
                    self._add(path)

    @property
    def traces(self) -> list[Path]:
        return sorted(self._rows.values())

    @property
    def skipped(self) -> list[tuple[Path, str]]:
        """Return each skipped path with the reason."""
        return sorted(entry for real, entry in self._skipped.items() if real not in self._rows)

    def on_disk(self, trace: Path) -> Path:
        """Where a trace can be read on this machine without unpacking its archive again."""
        return self._copies.get(trace, trace).absolute()

    def close(self) -> None:
        self._unpacked.close()

    def _add(self, path: Path) -> None:
        self._rows.setdefault(os.path.realpath(path), path)

    def _skip(self, path: Path, reason: str) -> None:
        self._skipped.setdefault(os.path.realpath(path), (path, reason))

    def _is_first_visit(self, path: Path) -> bool:
        is_new = (real := os.path.realpath(path)) not in self._visited
        self._visited.add(real)
        return is_new

    def _walk(self, directory: Path) -> None:
        if not self._is_first_visit(directory):
            return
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
                listed = capture.traces_in(path.parent)
            except (TraceError, OSError):
                listed = []
            for trace in listed or [path.parent]:  # an empty or damaged capture fails with its cause
                self._add(trace)
        elif better := folder.better_copy(path):
            self._skip(path, f"{better.name} holds the same recording, and is read instead")
            self._add(better)
        elif archive.is_archive(path):
            if not self._look_inside(path):
                self._skip(path, "an archive with no trace")
        elif folder.kind_of(path) != "others":
            self._add(path)
        else:
            self._skip(path, "not a trace")

    def _look_inside(self, path: Path) -> bool:
        """Add a row for each trace in an archive, and say whether it has any."""
        if not self._is_first_visit(path):
            return os.path.realpath(path) not in self._skipped
        with contextlib.ExitStack() as stack:
            try:
                unpacked = stack.enter_context(archive.unpacked(path))
                found = folder.survey(unpacked.folder)
            except (TraceError, OSError):
                self._add(path)  # its row will give the cause
                return True
            empty_captures = [each for each in found.captures if not capture.traces_in(each)]
            rows = [*found.traces, *empty_captures, *found.lesser]
            if len(rows) == 1:
                self._add(path)
            elif rows:
                self._unpacked.push(stack.pop_all())
                for copy in rows:
                    self._copies[unpacked.shown(copy)] = copy
                    self._add(unpacked.shown(copy))
        for link in unpacked.links:
            self._skip(unpacked.shown(link), "a link in an archive")
        return bool(rows)
