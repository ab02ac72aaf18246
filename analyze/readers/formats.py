"""The file formats. A file is known by its content, never by its name."""

import codecs
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from whyidle.analyze.readers import chrome, compression, foreign, members, nsys, xla
from whyidle.analyze.readers.source import Source
from whyidle.analyze.storage import stored
from whyidle.analyze.storage.database import Database
from whyidle.analyze.storage.errors import TraceError


@dataclass(frozen=True, eq=False)
class Format:
    recognises: Callable[[bytes], object]  # is given the file's first bytes, unpacked
    read: Callable[[Database, Source], None]


def _text(head: bytes) -> bytes:
    return head.removeprefix(codecs.BOM_UTF8).lstrip()


STORED = Format(
    lambda head: head[8:12] == b"DUCK", lambda db, source: stored.read(db, source.copied(db.scratch))
)
CHROME = Format(lambda head: _text(head).startswith((b"{", b"[")), chrome.read)
SQLITE = Format(lambda head: head.startswith(b"SQLite format 3\0"), nsys.read_export)
FORMATS = (
    SQLITE,
    Format(lambda head: head.startswith(b"NVIDIA Tegra Profiler Report"), nsys.read_report),
    STORED,
    # An xplane is tried before JSON: it starts with a newline and a length, which may look like a bracket.
    Format(xla.FIRST_PLANE.match, xla.read_xplane),
    CHROME,
)
# The reports show these titles for each value of their `format`.
TITLES = {"nsys": "Nsight Systems", "xplane": "XPlane", "torch": "torch.profiler", "xla-json": "XLA trace"}

# Other programs write JSON and SQLite too. A trace has its format's pattern near its start.
MARKS = {CHROME: rb'"(traceEvents|ph)"\s*:', SQLITE: rb"StringIds|CUPTI_ACTIVITY_KIND"}
OUR_PERFETTO = rb'"trace_exporter".{0,40}"whyidle"'
SUFFIXES = re.compile(
    r"(\.(pt|trace|json|sqlite|nsys-rep|qdrep|xplane|pb|duckdb|db|zip|tar|t?(gz|xz|bz2?|zst)))+$",
    re.IGNORECASE,
)
TRACE_NAME = re.compile(r"[^.].*\.(json|sqlite3?|nsys-rep|qdrep|xplane\.pb)(\.\w+)?", re.IGNORECASE)

UNPACK = "Unpack it first: whyidle reads zip, tar, gzip, xz, bzip2 and zstd."
NOT_TRACES = {
    b"version https://git-lfs": "this is a Git LFS pointer, not the trace itself. Run `git lfs pull`.",
    b"<": "this is a web page or XML, not a trace. Did a download save a login page?",
    b"7z\xbc\xaf": f"this is a 7-Zip archive. {UNPACK}",
    b"Rar!\x1a\x07": f"this is a RAR archive. {UNPACK}",
    b"\x04\x22\x4d\x18": f"this is an LZ4 file. {UNPACK}",
    codecs.BOM_UTF16_LE: "this text was saved as UTF-16, as PowerShell's `>` does. Save it as UTF-8.",
    codecs.BOM_UTF16_BE: "this text was saved as UTF-16. Save it as UTF-8.",
}


def of(head: bytes) -> Format | None:
    if members.is_archive(head):  # a tar archive starts with a member's name, which may look like anything
        return None
    return next((known for known in FORMATS if known.recognises(head)), None)


def shows_a_trace(head: bytes) -> bool:
    known = of(head)
    return known is not None and re.search(MARKS.get(known, b""), head) is not None


def is_named_like_one(file: Path) -> bool:
    """A broken trace cannot be recognised by its content, so its name counts too."""
    return TRACE_NAME.fullmatch(file.name) is not None


def is_litter(file: Path) -> bool:
    """Whether this is one of the hidden files that macOS adds to folders and archives."""
    return file.name.startswith("._") or file.name == ".DS_Store"


def recognise(source: Source) -> Format:
    head = source.head()
    foreign.refuse_by_head(head)
    if known := of(head):
        return known
    text = _text(head)
    if not text and source.cut_short:
        raise TraceError("the file ends early, before any of it can be unpacked. Copy it again.")
    if not text:
        raise TraceError("the file is empty. Did the program end before the profiler wrote the trace?")
    if members.is_archive(head):
        raise TraceError("this is an archive within a folder or within other archives. Name it by itself.")
    if compression.codec_of(head):
        raise TraceError("this file was compressed twice. Unpack it once.")
    for start, message in NOT_TRACES.items():
        if text.startswith(start):
            raise TraceError(message)
    raise TraceError(
        "this is no trace that whyidle knows. It reads torch.profiler JSON, Nsight Systems reports and "
        "SQLite exports, TensorFlow and JAX profiles, its own capture folders and --db files."
    )
