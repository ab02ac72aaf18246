"""Knows a file by its content, and hands it to its reader."""

import codecs
from collections.abc import Callable
from pathlib import Path

from whyidle.analyze.database import Database
from whyidle.analyze.errors import TraceError
from whyidle.analyze.readers import chrome, folder, nsys, stored
from whyidle.analyze.readers.source import Progress, Source

Reader = Callable[[Database, Source], None]

UNPACK = "archive. Unpack it first: whyidle reads plain and gzip files."
NOT_TRACES = {
    b"version https://git-lfs": "this is a Git LFS pointer, not the trace itself. Run `git lfs pull`.",
    b"<": "this is a web page or XML, not a trace. Did a download save a login page?",
    b"PK\x03\x04": f"this is a zip {UNPACK}",
    b"BZh": f"this is a bzip2 {UNPACK}",
    b"\xfd7zXZ": f"this is an xz {UNPACK}",
    b"\x28\xb5\x2f\xfd": f"this is a zstd {UNPACK}",
    b"7z\xbc\xaf": f"this is a 7-Zip {UNPACK}",
    b"\x1f\x8b": "this file was compressed twice. Unpack it once.",
    codecs.BOM_UTF16_LE: "this text was saved as UTF-16, as PowerShell's `>` does. Save it as UTF-8.",
    codecs.BOM_UTF16_BE: "this text was saved as UTF-16. Save it as UTF-8.",
}


def load(db: Database, path: Path, progress: Progress | None = None) -> None:
    if not path.exists():
        raise TraceError("there is no such file or folder.")
    if path.is_dir():
        path = folder.choose(db, path)
    if not path.is_file():
        raise TraceError(f"{path.name} is missing or is not a regular file. Save the trace to a file first.")
    source = Source(path, progress)
    reader = reader_for(Source(path).head())
    try:
        reader(db, source)
    except RecursionError:
        raise TraceError("it is nested more deeply than Python can follow.") from None
    if reader is not stored.read:
        folder.describe(db, path)


def reader_for(head: bytes) -> Reader:
    text = head.removeprefix(codecs.BOM_UTF8).lstrip()
    if not text:
        raise TraceError("the file is empty. Did the program end before the profiler wrote the trace?")
    if head.startswith(b"SQLite format 3\0"):
        return nsys.read_export
    if head[8:12] == b"DUCK":
        return stored.read
    if head.startswith(b"NVIDIA Tegra Profiler Report"):
        return nsys.read_report
    # An xplane starts with a newline and a length, which may be the code of a bracket.
    if head.startswith(b"\n"):
        from whyidle.analyze.readers import xla

        if xla.looks_like_xplane(head):
            return xla.read_xplane
    if text.startswith((b"{", b"[")):
        return chrome.read
    if head[257:262] == b"ustar":
        raise TraceError(f"this is a tar {UNPACK}")
    for start, message in NOT_TRACES.items():
        if text.startswith(start):
            raise TraceError(message)
    raise TraceError(
        "this is no trace that whyidle knows. It reads torch.profiler JSON, Nsight Systems reports and "
        "SQLite exports, TensorFlow and JAX profiles, its own capture folders and --db files."
    )
