"""Names the files that a command writes, and keeps them from replacing anything else."""

import contextlib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from whyidle.analyze import TraceError
from whyidle.analyze.readers import capture, folder
from whyidle.analyze.readers.source import Source


@dataclass(frozen=True)
class Kind:
    suffixes: tuple[str, ...]
    mark: bytes  # the start of each file that whyidle wrote matches this


HTML = Kind((".html", ".htm"), rb"(?s)<!doctype html>.* whyidle</title>")
DATABASE = Kind((".duckdb", ".db"), rb"(?s)^.{8}DUCK")
PERFETTO = Kind((".json", ".json.gz"), rb'"trace_exporter".{0,40}"whyidle"')


def default_html(*traces: Path) -> Path:
    """In the current folder, since a trace's own may be read-only."""
    suffixes = r"(\.(pt|trace|json|gz|sqlite|nsys-rep|qdrep|xplane|pb|duckdb|db))+$"
    stems = (re.sub(suffixes, "", _real(trace).name, flags=re.I) for trace in traces)
    return Path("-vs-".join(stem[:100] or "trace" for stem in stems) + ".whyidle.html")


def protect(inputs: Iterable[Path], outputs: dict[Kind, Path | None]) -> None:
    """Refuse an output that would replace an input, another output, or a file of another kind."""
    taken = list(inputs)
    for path in [path for path in taken if path.is_dir()]:
        with contextlib.suppress(TraceError):  # reading it will report that
            taken += [path / capture.MANIFEST, *folder.traces_in(path)]
    for kind, output in outputs.items():
        if output is None:
            continue
        for other in taken:
            if _real(output) == _real(other) or (
                output.exists() and other.exists() and output.samefile(other)
            ):
                raise TraceError(f"writing {output} would replace {other}. Choose another name.")
        if output.is_file() and not _may_replace(_real(output), kind):
            raise TraceError(
                f"writing {output} would replace a file of another kind. Choose a name that ends in "
                f"{kind.suffixes[0]}, or delete that file."
            )
        taken.append(output)


def _may_replace(path: Path, kind: Kind) -> bool:
    if path.name.lower().endswith(kind.suffixes) or path.stat().st_size == 0:
        return True
    return re.search(kind.mark, Source(path).head()) is not None


def _real(path: Path) -> Path:
    """Path.resolve raises on a loop of symbolic links. Opening the file words that better."""
    return Path(os.path.realpath(path))
