"""Nsight Systems: SQLite exports, and reports that `nsys` can export."""

import re
import shlex
import shutil
import subprocess

from whyidle.analyze.readers.source import Source
from whyidle.analyze.storage.database import Database
from whyidle.analyze.storage.errors import TraceError


def read_report(db: Database, source: Source) -> None:
    name = source.path.name
    advice = (
        "On the machine that recorded it, run this, and give whyidle the .sqlite file:\n"
        f"  nsys export --type=sqlite -o {shlex.quote(source.path.stem + '.sqlite')} {shlex.quote(name)}"
    )
    nsys = shutil.which("nsys")
    if not nsys:
        raise TraceError(f"only nsys can read this Nsight Systems report, and it is not on PATH. {advice}")
    report = source.unpacked(db.scratch).resolve()
    if report.suffix not in (".nsys-rep", ".qdrep"):  # nsys refuses a report with another suffix
        report = shutil.copyfile(report, db.scratch / "report.nsys-rep")
    export = db.scratch / "export.sqlite"
    source.progress("Exporting with nsys", 0, 0)
    done = subprocess.run(
        [nsys, "export", "--type=sqlite", f"--output={export}", str(report)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode or not export.exists():
        said = " ".join((done.stderr or done.stdout).split())[-300:]
        raise TraceError(f"the nsys here could not export it, and may be too old ({said}). {advice}")
    read_export(db, Source(export, source.progress))


def read_export(db: Database, source: Source) -> None:
    from whyidle.analyze.readers.nsys import staging  # its libraries are slow to import

    # SQLite wants a Windows share's server in the path, not as the URI's host.
    uri = re.sub("^file://(?!/)", "file:////", source.unpacked(db.scratch).resolve().as_uri())
    db.ask("readers/nsys/read.prepare")
    # For an immutable file SQLite takes no lock and writes no journal, so a read-only folder is fine.
    staging.stage(db, f"{uri}?immutable=1&mode=ro", source.progress)
    db.run("readers/nsys/devices")
    db.ask("readers/nsys/read.convert")
    db.facts({"format": "nsys"})
