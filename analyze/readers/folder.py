"""Finds the traces in a folder: a capture of `whyidle run`, or a profiler's log folder."""

import re
from pathlib import Path

from whyidle.analyze.errors import TraceError
from whyidle.analyze.readers import capture
from whyidle.analyze.readers.source import Source

# In order of preference: JAX writes both, and cuts the JSON short.
LOG_PATTERNS = ("*.xplane.pb", "*.trace.json*")
EVENT_LIST = re.compile(rb'"traceEvents"\s*:')


def traces_in(folder: Path) -> list[Path]:
    """The trace files of a folder; for a capture, by rank."""
    if capture.is_capture(folder):
        return capture.traces_in(folder)
    for pattern in LOG_PATTERNS:
        if found := sorted(folder.rglob(pattern)):
            return found
    # The ranks of a job are often saved as rank0.json and so on.
    ranks = sorted(filter(_has_events, folder.glob("*.json*")))
    return ranks if ranks[1:] else []


def choose(folder: Path) -> list[Path]:
    """The files to analyse: one trace, or perhaps the ranks of a job."""
    found = traces_in(folder)
    if capture.is_capture(folder) and not found:
        raise TraceError(f"nothing was recorded in this capture. {capture.notes_of(folder)}")
    if not found:
        raise TraceError("this folder holds no capture. Name one trace file, or use `whyidle batch` for all.")
    return found


def _has_events(file: Path) -> bool:
    try:
        return file.is_file() and EVENT_LIST.search(Source(file).head()) is not None
    except (TraceError, OSError):
        return False
