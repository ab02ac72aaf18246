"""The output folder. It remembers each finished trace, so that a later run does only the rest."""

import hashlib
import importlib.metadata
import os
import re
from dataclasses import dataclass
from pathlib import Path

import msgspec

from whyidle.analyze import TraceError
from whyidle.analyze.jobs.summary import Summary
from whyidle.analyze.readers import capture
from whyidle.analyze.results.tables import OF_A_BATCH
from whyidle.analyze.storage.files import replacing

FORMAT = 1
RELEASE = importlib.metadata.version("whyidle")
STATE, REPORTS, TABLES = ".whyidle-batch", "reports", "tables"
INDEX, CSV, PARQUET = "index.html", "summary.csv", "summary.parquet"
REPORT_NAME = re.compile(r".*-[0-9a-f]{12}\.html")


@dataclass
class Entry:
    stamp: str
    summary: Summary


def owns(path: Path) -> bool:
    """Whether a batch wrote this. Anything else in an output folder is the user's, and may be a trace."""
    if path.name in (INDEX, CSV, PARQUET):
        return os.path.isdir(path.parent / STATE)
    is_table = path.parent.name == TABLES and path.stem in OF_A_BATCH and path.suffix == ".parquet"
    if is_table or REPORT_NAME.fullmatch(path.name):
        return os.path.isdir(path.parent.parent / STATE)
    return path.name == STATE


def is_batch(directory: Path) -> bool:
    return os.path.isfile(directory / STATE / "format")


def not_ours(path: Path) -> TraceError:
    return TraceError(
        f"{path} was not written by whyidle batch, and would be replaced. Move it, or choose another folder."
    )


def stamp(trace: Path) -> str:
    """Return a text that changes when the trace, its capture or archive, or whyidle's version changes."""
    facts: list[object] = [RELEASE]
    parents = Path(os.path.realpath(trace)).parents
    archives = filter(os.path.isfile, parents)
    for path in (trace, *archives, *(parent / capture.MANIFEST for parent in parents)):
        try:
            status = path.stat()
            facts += [status.st_size, status.st_mtime_ns]
        except OSError:
            continue
    return " ".join(map(str, facts))


class Store:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        marker = directory / STATE / "format"
        if marker.is_file():
            if marker.read_bytes().strip() != b"%d" % FORMAT:
                raise TraceError(
                    f"{directory} was written by a newer whyidle. Upgrade, or choose another folder."
                )
            return
        if directory.exists() and not directory.is_dir():
            raise TraceError(f"{directory} is a file. Give -o a folder.")
        for name in (INDEX, CSV, PARQUET):
            if os.path.lexists(directory / name):
                raise not_ours(directory / name)
        write(marker, b"%d\n" % FORMAT)

    def recall(self, trace: Path, stamp: str) -> Summary | None:
        entry_file, report = self._files(trace)
        try:
            entry = msgspec.json.decode(entry_file.read_bytes(), type=Entry)
        except (OSError, ValueError, msgspec.DecodeError):
            return None
        return entry.summary if entry.stamp == stamp and report.is_file() else None

    def keep(self, trace: Path, stamp: str, summary: Summary, html: bytes | None) -> None:
        """Failures are not remembered: their cause may be gone next time."""
        entry_file, report = self._files(trace)
        entry_file.unlink(missing_ok=True)
        if html is None:
            report.unlink(missing_ok=True)
            return
        summary.row.report = f"{REPORTS}/{report.name}"
        write(report, html)
        write(entry_file, msgspec.json.encode(Entry(stamp, summary)))

    def comparison(self, a: Path, b: Path) -> Path:
        """Where the page goes that compares two traces, as they now are."""
        both = " ".join(f"{os.path.realpath(each)} {stamp(each)}" for each in (a, b))
        return self.directory / REPORTS / f"change-{hashlib.sha256(os.fsencode(both)).hexdigest()[:12]}.html"

    def _files(self, trace: Path) -> tuple[Path, Path]:
        real = Path(os.path.realpath(trace))
        digest = hashlib.sha256(os.fsencode(real)).hexdigest()[:12]
        name = re.sub(r"[^A-Za-z0-9_-]+", "_", real.name)[:60] + "-" + digest
        return self.directory / STATE / f"{name}.json", self.directory / REPORTS / f"{name}.html"


def write(path: Path, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)
