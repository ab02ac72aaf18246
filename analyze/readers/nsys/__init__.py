"""Nsight Systems: SQLite exports, and reports that `nsys` can export."""

import contextlib
import re
import shlex
import shutil
import sqlite3
import subprocess

from whyidle.analyze.errors import TraceError
from whyidle.analyze.readers import foreign
from whyidle.analyze.readers.source import Source
from whyidle.analyze.storage.database import Database

BATCH = 50_000
CUPTI = "CUPTI_ACTIVITY_KIND_"
ACTIVITY = "start end deviceId streamId correlationId globalPid"
TEXT_COLUMNS = {"text", "value", "name"}
# Each staging table is filled from this table and these columns of the export. A table or a column may be
# absent, since nsys writes only what it recorded.
TABLES = {
    "strings": ("StringIds", "id value"),
    "kernels": (
        CUPTI + "KERNEL",
        ACTIVITY + " demangledName shortName gridX gridY gridZ blockX blockY blockZ",
    ),
    "copies": (CUPTI + "MEMCPY", ACTIVITY + " bytes copyKind srcKind dstKind"),
    "memsets": (CUPTI + "MEMSET", ACTIVITY + " bytes"),
    "graphs": (CUPTI + "GRAPH_TRACE", ACTIVITY),
    "calls": (CUPTI + "RUNTIME", "start end globalTid correlationId nameId"),
    "syncs": (CUPTI + "SYNCHRONIZATION", "streamId correlationId globalPid eventId"),
    "event_records": (CUPTI + "CUDA_EVENT", "streamId correlationId globalPid eventId"),
    "driver_overhead": (CUPTI + "OVERHEAD", "start end globalTid nameId"),
    "profiler_overhead": ("PROFILER_OVERHEAD", "start end globalTid nameId"),
    "os_calls": ("OSRT_API", "start end globalTid nameId"),
    "ranges": ("NVTX_EVENTS", "start end eventType text textId globalTid"),
    "samples": ("COMPOSITE_EVENTS", "id start globalTid"),
    "frames": ("SAMPLING_CALLCHAINS", "id symbol module unresolved kernelMode stackDepth"),
    "threads": ("ThreadNames", "nameId globalTid"),
    "gpus": ("TARGET_INFO_GPU", "id cuDevice name smCount computeMajor computeMinor totalMemory"),
    "visible_gpus": ("TARGET_INFO_CUDA_DEVICE", "gpuId cudaId pid"),
    "diagnostics": ("DIAGNOSTIC_EVENT", "timestamp severity text"),
    "session": ("ANALYSIS_DETAILS", "duration"),
    "export": ("META_DATA_EXPORT", "name value"),
    "system": ("TARGET_INFO_SYSTEM_ENV", "name value"),
}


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
    # SQLite wants a Windows share's server in the path, not as the URI's host.
    uri = re.sub("^file://(?!/)", "file:////", source.unpacked(db.scratch).resolve().as_uri())
    # For an immutable file SQLite takes no lock and writes no journal, so a read-only folder is fine.
    with contextlib.closing(sqlite3.connect(f"{uri}?immutable=1", uri=True)) as export:
        export.text_factory = lambda text: text.decode(errors="replace")
        try:
            listed = export.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            present = {name for (name,) in listed}
            if "StringIds" not in present:
                foreign.refuse(foreign.TABLES, present)
                raise TraceError(
                    "this SQLite database is no Nsight Systems export: it has no StringIds table."
                )
            db.ask("readers/nsys/read.prepare")
            for staged, (table, columns) in TABLES.items():
                source.progress(f"Reading {staged.replace('_', ' ')}", 0, 0)
                _stage(db, export if table in present else None, table, columns.split(), staged)
        except sqlite3.DatabaseError as error:
            raise TraceError(
                f"this SQLite file is damaged or truncated ({error}). Copy or export it again."
            ) from None
    db.run("readers/nsys/devices")
    db.ask("readers/nsys/read.convert")
    db.fact("format", "nsys")


def _stage(
    db: Database, export: sqlite3.Connection | None, table: str, columns: list[str], staged: str
) -> None:
    import pyarrow as pa

    types = {column: "VARCHAR" if column in TEXT_COLUMNS else "BIGINT" for column in columns}
    declared = ", ".join(f'"{column}" {kind}' for column, kind in types.items())
    db.connection.execute(f"CREATE TABLE nsys.{staged} ({declared})")
    if export is None:
        return
    present = {row[1] for row in export.execute(f"PRAGMA table_info({table})")}
    # SQLite lets any cell hold any type; the casts make each column uniform.
    wanted = [f"CAST([{c}] AS {t})" if c in present else "NULL" for c, t in types.items()]
    row = pa.struct([(c, pa.string() if t == "VARCHAR" else pa.int64()) for c, t in types.items()])
    cursor = export.execute(f"SELECT {', '.join(wanted)} FROM {table}")
    while rows := cursor.fetchmany(BATCH):
        db.connection.from_arrow(pa.Table.from_struct_array(pa.array(rows, row))).insert_into(
            f"nsys.{staged}"
        )
