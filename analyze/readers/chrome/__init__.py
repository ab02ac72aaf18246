"""Chrome trace JSON, as torch.profiler, TensorFlow and JAX write it."""

import itertools
import re
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from duckdb import DuckDBPyConnection

from whyidle.analyze.errors import TraceError
from whyidle.analyze.readers import xla
from whyidle.analyze.readers.chrome.stream import EventStream
from whyidle.analyze.readers.source import Source
from whyidle.analyze.storage.database import Database, query

SETTINGS = ("with_stack", "record_shapes", "profile_memory")
DEVICE_PROPERTIES = {
    "compute_major": "computeMajor",
    "compute_minor": "computeMinor",
    "multiprocessors": "numSms",
    "memory_bytes": "totalGlobalMem",
}
# Times since 1970 do not fit a double, and old traces have text for ids. The types that hold those are slow.
QUICK_TYPES = {"time": "DOUBLE", "id": "BIGINT"}
GENERAL_TYPES = {"time": "DECIMAL(24, 3)", "id": "VARCHAR"}
TORCH_STATEMENTS = ("names", "spans", "activities", "others", "inputs", "grids", "collectives")


def read(db: Database, source: Source) -> None:
    stream = EventStream(source)
    pieces = filter(lambda piece: len(piece) > len(b"[]"), stream.pieces())
    first = next(pieces, b"[]")
    pieces = itertools.chain([first], pieces)  # type: ignore[assignment]
    db.ask("readers/chrome/read.prepare")
    if b'"cat"' not in first and (b'"process_name"' in first or "highres-ticks" in str(stream.header)):
        _load(db, pieces, _parse_xla)
        xla.read_events(db)
    else:
        _load(db, pieces, _TorchParser())
        _finish_torch(db, stream)
    db.ask("readers/chrome/read.clean_up")
    if stream.header.get("simulated") is True:
        db.fact("simulated", "true")
    _warn_of_damage(db, stream)


def _parse_xla(cursor: DuckDBPyConnection, file: dict[str, object]) -> None:
    cursor.execute(query("readers/chrome/read.xla_piece"), file | GENERAL_TYPES)


class _TorchParser:
    types = QUICK_TYPES

    def __call__(self, cursor: DuckDBPyConnection, file: dict[str, object]) -> None:
        types = self.types
        cursor.execute(query("readers/chrome/read.torch_piece"), file | types)
        if (
            types is QUICK_TYPES
            and cursor.execute(query("readers/chrome/read.needs_general_types")).fetchall()[0][0]
        ):
            self.types = GENERAL_TYPES
            cursor.execute(query("readers/chrome/read.torch_piece"), file | GENERAL_TYPES)
        cursor.execute("".join(query(f"readers/chrome/read.{part}") for part in TORCH_STATEMENTS))


def _load(
    db: Database, pieces: Iterable[bytes], parse: Callable[[DuckDBPyConnection, dict[str, object]], None]
) -> None:
    """DuckDB parses an array on one thread, so several pieces are parsed at once while the next is cut."""

    def load(file: Path) -> None:
        with db.connection.cursor() as cursor:
            parse(cursor, {"file": str(file), "size": max(file.stat().st_size, 1 << 20)})
        file.unlink()

    running: deque[Future[None]] = deque()
    with ThreadPoolExecutor(db.threads) as pool:
        for number, piece in enumerate(pieces):
            file = db.scratch / f"piece{number}.json"
            file.write_bytes(piece)
            running.append(pool.submit(load, file))
            if len(running) > db.threads or db.threads == 1:
                running.popleft().result()
        for task in running:
            task.result()


def _finish_torch(db: Database, stream: EventStream) -> None:
    db.ask("readers/chrome/read.finish")
    db.fact("format", "torch")
    skipped = db.ask("readers/chrome/read.skipped").fetchall()
    if skipped:
        kinds = ", ".join(f"{count:,} {category}" for category, count in skipped[:6])
        if not db.ask("readers/chrome/read.anything_read").fetchall()[0][0]:
            raise TraceError(f"this is no torch.profiler, TensorFlow or JAX trace. Its events: {kinds}.")
        db.warn("unknown_events", f"Events of kinds that whyidle does not read were left out: {kinds}.")
    stream.repaired += db.ask("readers/chrome/read.restore_backslashes").fetchall()[0][0]
    _describe(db, stream.header)


def _describe(db: Database, header: dict[str, Any]) -> None:
    listed = header.get("deviceProperties")
    for device in listed if isinstance(listed, list) else []:
        if isinstance(device, dict) and re.fullmatch("[0-9]{1,5}", str(device.get("id"))):
            db.device(int(device["id"]), device.get("name") or "GPU")
            properties = {column: _whole(device.get(key)) for column, key in DEVICE_PROPERTIES.items()}
            db.ask("readers/chrome/read.device_properties", device=int(device["id"]), **properties)
    db.ask("readers/chrome/read.recording", clock_base_ns=_whole(header.get("baseTimeNanoseconds")))
    if isinstance(job := header.get("distributedInfo"), dict):
        db.fact("rank", job.get("rank"))
        db.fact("world_size", job.get("world_size"))
    for setting in SETTINGS:
        db.fact(f"profiler.{setting}", "on" if header.get(setting) else None)
    for key, fact in (("cuda_runtime_version", "cuda"), ("cuda_driver_version", "cuda_driver")):
        if isinstance(version := header.get(key), int) and version > 0:
            db.fact(f"machine.{fact}", f"{version // 1000}.{version % 1000 // 10}")
    db.fact("machine.hip", header.get("hip_runtime_version"))
    db.fact("machine.host", header.get("host_name"))


def _whole(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 1 << 63 else None


def _warn_of_damage(db: Database, stream: EventStream) -> None:
    if stream.truncated:
        db.warn(
            "truncated",
            "The file ends early, so only its complete events were read. Profilers do not write in time "
            "order: what looks idle may be missing data. Copy or record the trace again.",
        )
    if stream.repaired:
        db.warn("repaired", f"The file is not valid JSON; {stream.repaired:,} place(s) were repaired.")
    if stream.lost:
        db.warn("invalid_events", f"{stream.lost:,} event(s) were damaged beyond repair and left out.")
    if stream.trailing_text:
        db.warn("invalid_events", "Text follows the end of the event list. Were two files joined?")
