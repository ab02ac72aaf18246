"""Names the files that a command writes, and keeps them from replacing anything else."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from whyidle.analyze import TraceError
from whyidle.analyze.readers import archive, capture, folder, formats
from whyidle.analyze.readers.source import Source


@dataclass(frozen=True)
class Kind:
    suffixes: tuple[str, ...]
    mark: bytes  # the start of each file that whyidle wrote matches this


HTML = Kind((".html", ".htm"), rb"(?s)<!doctype html>.* whyidle</title>")
DATABASE = Kind((".duckdb", ".db"), rb"(?s)^.{8}DUCK")
PERFETTO = Kind((".json", ".json.gz"), formats.OUR_PERFETTO)
PATCH = Kind((".diff", ".patch"), rb"^--- a/")
MARKDOWN = Kind((".md", ".markdown"), rb"^## whyidle")
FIGURE = Kind((".png", ".svg", ".pdf"), rb"Matplotlib")
PARQUET = Kind((".parquet",), rb"^PAR1")
STANDARD_OUTPUT = Path("-")  # for Markdown
# A comparison's file name has two stems, and must stay within 255 bytes.
MAX_STEM_BYTES = 100


def default_html(*traces: Path) -> Path:
    """The page goes in the current folder, since the trace's folder may be read-only."""
    stems = (formats.SUFFIXES.sub("", _real(trace).name) for trace in traces)
    short = (os.fsencode(stem)[:MAX_STEM_BYTES].decode(errors="ignore") or "trace" for stem in stems)
    return Path("-vs-".join(short) + ".whyidle.html")


def protect(inputs: Iterable[Path], outputs: dict[Kind, Path | None]) -> None:
    """Refuse an output that would replace an input, another output, or a file of another kind."""
    taken = list(inputs)
    if any(output and os.path.exists(output) for output in outputs.values()):
        taken += [file for path in taken for file in _files_behind(path)]
    for kind, output in outputs.items():
        if output is None or (kind, output) == (MARKDOWN, STANDARD_OUTPUT):
            continue
        for other in taken:
            if _is_same(output, other):
                raise TraceError(f"writing {output} would replace {other}. Choose another name.")
        if os.path.isfile(output) and not _may_replace(_real(output), kind):
            raise TraceError(
                f"writing {output} would replace a file of another kind. Choose a name that ends in "
                f"{kind.suffixes[0]}, or delete that file."
            )
        taken.append(output)


def _files_behind(path: Path) -> list[Path]:
    """The files that are read for a folder, or for a trace in an archive."""
    try:
        if not os.path.isdir(path):
            return [archive.around(path) or path]
        found = folder.survey(path)
    except (TraceError, OSError):
        return []  # reading it will report that
    return found.traces + [each / capture.MANIFEST for each in found.captures]


def _is_same(a: Path, b: Path) -> bool:
    return a.samefile(b) if os.path.exists(a) and os.path.exists(b) else _real(a) == _real(b)


def _may_replace(path: Path, kind: Kind) -> bool:
    if path.name.lower().endswith(kind.suffixes) or path.stat().st_size == 0:
        return True
    return re.search(kind.mark, Source(path).head()) is not None


def _real(path: Path) -> Path:
    """Path.resolve raises on a loop of symbolic links. Opening the file later gives a clearer error."""
    return Path(os.path.realpath(path))
