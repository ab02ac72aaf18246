"""Finds the traces in a folder: a capture, a profiler's log folder, a job's ranks, an unpacked archive."""

import glob
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from whyidle.analyze.readers import archive, capture, foreign, formats, members
from whyidle.analyze.readers.source import BLOCK, HEAD, Source, head_if_readable
from whyidle.analyze.storage.errors import TraceError

# Profilers give their files these names, so such a file counts as a trace even if it is broken.
LOG_NAME = re.compile(r".*\.(xplane\.pb|trace\.json)(\.(gz|xz|bz2|zst))?")
XLA_JSON_NAME = re.compile(r"(perfetto_|(?P<host>.+)\.)trace\.json(\.\w+)?")
TORCH_KEYS = re.compile(rb'"(cat|schemaVersion|deviceProperties)"')


@dataclass
class Contents:
    captures: list[Path] = field(default_factory=list)
    traces: list[Path] = field(default_factory=list)  # a capture's traces are in order of rank
    # These are read only if there is nothing else: whyidle's own outputs, archives, hidden and broken files.
    lesser: list[Path] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)


def survey(folder: Path) -> Contents:
    """Sort the files at any depth by their content. A capture's traces are those in its capture.json."""
    files = list(_files(folder))
    found = Contents(captures=_captures(folder, files))
    found.traces = [trace for each in found.captures for trace in capture.traces_in(each)]
    seen = {os.path.realpath(trace) for trace in found.traces}
    for file in files:
        if (real := os.path.realpath(file)) in seen or file.name == capture.MANIFEST:
            continue
        seen.add(real)
        kind = "others" if better_copy(file) else kind_of(file)
        if kind == "traces" and (any(map(file.is_relative_to, found.captures)) or _is_hidden(file, folder)):
            kind = "lesser"
        getattr(found, kind).append(file)
    return found


def better_copy(file: Path) -> Path | None:
    """Return the file beside `file` that holds the same recording and should be read instead, if any."""
    if file.suffix in (".nsys-rep", ".qdrep"):
        export = file.with_suffix(".sqlite")
        is_current = export.is_file() and file.exists() and export.stat().st_mtime >= file.stat().st_mtime
        return export if is_current else None
    # JAX writes HOST.xplane.pb, HOST.trace.json.gz and perhaps perfetto_trace.json.gz. The xplane is best,
    # because JAX limits the number of events in its JSON.
    if (name := XLA_JSON_NAME.fullmatch(file.name)) and not TORCH_KEYS.search(head_if_readable(file)):
        host = glob.escape(name["host"]) if name["host"] else "*"
        for pattern in (f"{host}.xplane.pb*", *(() if name["host"] else ("*.trace.json*",))):
            if twins := sorted(file.parent.glob(pattern)):
                return twins[0]
    return None


def _captures(folder: Path, files: list[Path]) -> list[Path]:
    if capture.is_capture(folder):
        return [folder]
    found = []
    for file in files:
        if file.name == capture.MANIFEST and not _is_hidden(file, folder):
            try:
                capture.traces_in(file.parent)
                found.append(file.parent)
            except TraceError as error:
                if b"whyidle" in Source(file).head():  # else it is another program's capture.json
                    raise TraceError(f"{file.parent.relative_to(folder)}: {error}") from None
    return found


def _is_hidden(file: Path, folder: Path) -> bool:
    return any(part.startswith(".") for part in file.relative_to(folder).parts[:-1])


def _files(folder: Path) -> Iterator[Path]:
    visited = {os.path.realpath(folder)}
    for parent, folders, names in os.walk(folder, followlinks=True):
        unvisited = {os.path.realpath(Path(parent, name)): name for name in sorted(folders)}
        folders[:] = [name for real, name in unvisited.items() if real not in visited]
        visited.update(unvisited)
        yield from (file for name in sorted(names) if not formats.is_litter(file := Path(parent, name)))


def kind_of(file: Path) -> str:
    """Return the name of the list in `Contents` that a file belongs in.

    A renamed trace is known by its content, and a broken trace by its name.
    """
    if file.match(capture.PHASE_FILES) and capture.is_capture(file.parent):
        return "others"
    try:
        head = Source(file).head() if os.path.isfile(file) else b""
        if members.is_archive(head):
            return "lesser" if archive.may_hold_traces(file) else "others"
        known = formats.of(head)
        if known is formats.STORED or re.search(formats.OUR_PERFETTO, head):
            return "lesser"
        if known and len(head) == HEAD and not formats.shows_a_trace(head):
            head = next(Source(file).blocks(BLOCK))  # a large job's header lists every rank
    except (TraceError, OSError):
        return "traces" if LOG_NAME.fullmatch(file.name) else "lesser"  # whatever it is, it cannot be read
    if formats.shows_a_trace(head) or LOG_NAME.fullmatch(file.name):
        return "traces"
    if known and foreign.shows_in(head):
        return "lesser"  # reading it gives the way out
    if not formats.is_named_like_one(file):
        return "others"
    is_data = known is formats.CHROME and "trace" not in file.name.lower() and _is_unbroken_json(head)
    return "others" if is_data else "lesser"


def _is_unbroken_json(head: bytes) -> bool:
    """Settings, metrics and data sets are JSON too. They begin with a whole value, or are very long."""
    try:
        json.JSONDecoder().raw_decode(head.decode("utf-8-sig").lstrip())
    except (ValueError, RecursionError):
        return len(head) == BLOCK
    return True
