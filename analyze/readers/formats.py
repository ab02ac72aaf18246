"""The file formats. A file is known by its content, never by its name."""

import codecs
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from whyidle.analyze.errors import TraceError
from whyidle.analyze.readers import chrome, nsys, xla
from whyidle.analyze.readers.source import Source
from whyidle.analyze.storage import stored
from whyidle.analyze.storage.database import Database


@dataclass(frozen=True)
class Format:
    titles: Mapping[str, str]  # for each `format` that its reader may put in a report
    recognises: Callable[[bytes], bool]  # by the file's first bytes, unpacked
    read: Callable[[Database, Source], None]


def _text(head: bytes) -> bytes:
    return head.removeprefix(codecs.BOM_UTF8).lstrip()


STORED = Format({}, lambda head: head[8:12] == b"DUCK", lambda db, s: stored.read(db, s.unpacked(db.scratch)))
CHROME = Format(
    {"torch": "torch.profiler", "xla-json": "XLA trace"},
    lambda head: _text(head).startswith((b"{", b"[")),
    chrome.read,
)
FORMATS = (
    Format({"nsys": "Nsight Systems"}, lambda head: head.startswith(b"SQLite format 3\0"), nsys.read_export),
    Format({}, lambda head: head.startswith(b"NVIDIA Tegra Profiler Report"), nsys.read_report),
    STORED,
    # Before JSON: an xplane starts with a newline and a length, which may be the code of a bracket.
    Format({"xplane": "XPlane"}, xla.looks_like_xplane, xla.read_xplane),
    CHROME,
)
TITLES = {name: title for each in FORMATS for name, title in each.titles.items()}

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


def recognise(head: bytes) -> Format:
    text = _text(head)
    if not text:
        raise TraceError("the file is empty. Did the program end before the profiler wrote the trace?")
    for known in FORMATS:
        if known.recognises(head):
            return known
    if head[257:262] == b"ustar":
        raise TraceError(f"this is a tar {UNPACK}")
    for start, message in NOT_TRACES.items():
        if text.startswith(start):
            raise TraceError(message)
    raise TraceError(
        "this is no trace that whyidle knows. It reads torch.profiler JSON, Nsight Systems reports and "
        "SQLite exports, TensorFlow and JAX profiles, its own capture folders and --db files."
    )
