"""Copies the tables of an nsys export into DuckDB as they are. The rows pass as Arrow, not through Python."""

from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
from adbc_driver_sqlite import StatementOptions, dbapi

from whyidle.analyze.readers import foreign
from whyidle.analyze.readers.source import Progress
from whyidle.analyze.storage.database import Database
from whyidle.analyze.storage.errors import TraceError

BATCH_ROWS = 122_880  # one of DuckDB's row groups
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


def stage(db: Database, uri: str, progress: Progress) -> None:
    try:
        present = _columns_by_table(uri)
        if "StringIds" not in present:
            foreign.refuse(foreign.TABLES, set(present))
            raise TraceError("this SQLite database is no Nsight Systems export: it has no StringIds table.")
        filled = []
        for staged, (table, columns) in TABLES.items():
            types = (f'"{c}" {"VARCHAR" if c in TEXT_COLUMNS else "BIGINT"}' for c in columns.split())
            db.connection.execute(f"CREATE TABLE nsys.{staged} ({', '.join(types)})")
            if wanted := [column for column in columns.split() if column in present.get(table, ())]:
                filled += [(staged, table, wanted, rows) for rows in _shares(uri, table, db.threads)]
        with db.threads_of_our_own(), ThreadPoolExecutor(db.threads) as pool:
            for done, _ in enumerate(pool.map(lambda each: _copy(db, uri, *each), filled)):
                progress("Reading the export's tables", done, len(filled))
    except (dbapi.Error, pa.ArrowException, OSError, UnicodeError) as error:
        raise TraceError(
            f"this SQLite file is damaged or truncated ({error}). Copy or export it again."
        ) from None


def _columns_by_table(uri: str) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    with dbapi.connect(uri) as export, export.cursor() as cursor:
        cursor.execute(
            "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
        )
        for table, column in cursor.fetchall():
            found.setdefault(table, set()).add(column)
    return found


def _shares(uri: str, table: str, threads: int) -> list[tuple[int, int]]:
    """SQLite reads on one thread, so a large table is cut into ranges of row ids, each with both its ends."""
    with dbapi.connect(uri) as export, export.cursor() as cursor:
        cursor.execute(f"SELECT (SELECT min(rowid) FROM {table}), (SELECT max(rowid) FROM {table})")
        [(first, last)] = cursor.fetchall()
    if first is None:
        return []
    size = max((last - first) // threads + 1, BATCH_ROWS)
    return [(start, min(start + size - 1, last)) for start in range(first, last + 1, size)]


def _copy(db: Database, uri: str, staged: str, table: str, columns: list[str], rows: tuple[int, int]) -> None:
    # SQLite lets any cell hold any type, and the driver goes by the first rows. So the casts make each column
    # uniform, and a first row, which is dropped again, has a value of each type.
    first, cast, decoded = [], [], []
    for column in columns:
        is_text = column in TEXT_COLUMNS
        first.append(f"""{"x''" if is_text else 0} AS [{column}]""")
        cast.append(f"CAST([{column}] AS {'BLOB' if is_text else 'INTEGER'})")
        decoded.append(f"""decode("{column}", 'replace') AS "{column}\"""" if is_text else f'"{column}"')
    with dbapi.connect(uri) as export, export.cursor() as cursor, db.session() as session:
        cursor.adbc_statement.set_options(**{StatementOptions.BATCH_ROWS.value: str(BATCH_ROWS)})
        share = f"{table} WHERE rowid BETWEEN {rows[0]} AND {rows[1]}"
        cursor.execute(f"SELECT {', '.join(first)} UNION ALL SELECT {', '.join(cast)} FROM {share}")
        for number, batch in enumerate(cursor.fetch_record_batch()):
            session.connection.register("batch", batch.slice(1 if number == 0 else 0))
            session.connection.execute(
                f"INSERT INTO nsys.{staged} BY NAME SELECT {', '.join(decoded)} FROM batch"
            )
