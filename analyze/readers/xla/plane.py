"""Copies the planes, lines and events of an xplane.pb into the staging tables of read.sql."""

from collections.abc import Iterable
from typing import Any, BinaryIO

import numpy as np
from google.protobuf.message import DecodeError

from whyidle.analyze.readers.source import Source
from whyidle.analyze.readers.xla import FRAMEWORK_STATS, wire
from whyidle.analyze.storage.arrays import Array
from whyidle.analyze.storage.database import Database
from whyidle.analyze.storage.errors import TraceError

CORRELATION, STEP, DETAILS, FRAMEWORK = range(4)
ROLES = {
    "correlation_id": CORRELATION,
    "step_num": STEP,
    "memcpy_details": DETAILS,
    "memset_details": DETAILS,
    "kernel_details": DETAILS,
} | dict.fromkeys(FRAMEWORK_STATS, FRAMEWORK)
PLANE_STATS = ("compute_cap_major", "compute_cap_minor", "core_count", "memory_size")
ABSENT = -1  # stands for NULL in the staging table, because NumPy's integers have no NULL
COLUMNS = ("label", "offset", "duration", "correlation", "step", "details", "framework")
LATEST_NS = 4 * 10**18  # later times are damage, and would overflow
LONGEST_NOTE = 300


def stage(db: Database, source: Source) -> None:
    path = source.unpacked(db.scratch)
    size = path.stat().st_size
    space, cut_short = wire.Space(), source.cut_short
    with path.open("rb") as file:
        stager = _Stager(db, file, source, size)
        try:
            for field in wire.fields(file, 0, size):
                if field.number == wire.PLANE_OF_SPACE:
                    stager.plane(field)
                else:
                    space.MergeFromString(wire.read(file, field))
        except EOFError:
            cut_short = True
        except DecodeError:
            raise TraceError("this xplane.pb profile is damaged. Copy or record it again.") from None
    if cut_short:
        # The names of a plane's events come after them, so half a plane is of no use.
        if not stager.events:
            raise TraceError("this xplane.pb profile ends before any whole part of it. Copy it again.")
        db.warn(
            "truncated",
            "The file ends early. The CPU or some GPUs may be missing altogether, so what looks idle or "
            "unused may be missing data. Copy or record the profile again.",
        )
    db.append("xla.details", {"id": np.arange(len(stager.details)), "text": _objects(stager.details)})
    db.facts({"machine.host": _text(b", ".join(space.hostnames))})
    for note in dict.fromkeys(_text(note)[:LONGEST_NOTE] for note in [*space.errors, *space.warnings]):
        if "dropped" in note.lower():
            db.warn("events_dropped", f"The profiler dropped events, so record fewer steps. It says: {note}")
        else:
            db.warn("profiler_error", f"The profiler reported a problem: {note}")


class _Stager:
    def __init__(self, db: Database, file: BinaryIO, source: Source, size: int) -> None:
        self.db, self.file, self.source, self.size = db, file, source, size
        self.planes = self.events = 0
        self.details: dict[str, int] = {}

    def plane(self, whole: wire.Field) -> None:
        try:
            self._plane(whole)
        except EOFError:
            raise DecodeError("a field is longer than its plane") from None

    def _plane(self, whole: wire.Field) -> None:
        plane, lines = wire.Plane(), []
        for field in wire.fields(self.file, whole.body, whole.end):
            if field.number == wire.LINE_OF_PLANE:
                lines.append(field)
            elif plane.name != b"/host:metadata":  # that plane has whole compiled programs, and no events
                plane.MergeFromString(wire.read(self.file, field))
        self.planes += 1
        name = _text(plane.name)
        words = {entry.key: _text(entry.value.name) for entry in plane.stat_metadata}
        stats = {words.get(stat.metadata_id): _value(stat, words) for stat in plane.stats}
        if name == "Task Environment" and stats.get("simulated"):
            self.db.facts({"simulated": "true"})
        model = stats.get("gpu_device_name") or f"{stats.get('device_vendor', '')} GPU".strip()
        known = {key: stats.get(key) for key in PLANE_STATS}
        self.db.ask("readers/xla/read.add_plane", plane=self.planes, title=name, model=model, **known)
        labels = {entry.key: entry.value for entry in plane.event_metadata}
        self.db.append(
            "xla.labels",
            {
                "plane": np.full(len(labels), self.planes),
                "label": np.array(list(labels), np.int64),
                "name": _objects(_text(label.name) for label in labels.values()),
                "display": _objects(_text(label.display_name) for label in labels.values()),
            },
        )
        roles = {key: ROLES[word] for key, word in words.items() if word in ROLES}
        for line in lines:
            self._line(line, roles, words, on_host=name.startswith("/host"))

    def _line(self, whole: wire.Field, roles: dict[int, int], words: dict[int, str], on_host: bool) -> None:
        number, name, origin = 0, "", 0  # a line's own fields come before its events
        for run in wire.runs(self.file, whole.body, whole.end):
            line = wire.Line.FromString(run)
            number, name = number or line.id & 0xFFFFFFFF, name or _text(line.name)
            origin = origin or line.timestamp_ns
            if abs(origin) > LATEST_NS:
                raise DecodeError("a line starts at an impossible time")
            rows = np.array(self._rows(line.events, roles, words, on_host), np.int64)
            columns = dict(zip(COLUMNS, rows.reshape(-1, len(COLUMNS)).T, strict=True))
            start = origin + _nanoseconds(columns.pop("offset"))
            columns |= {"start_ns": start, "end_ns": start + _nanoseconds(columns.pop("duration"))}
            columns |= {"plane": np.full(len(start), self.planes), "line": np.full(len(start), number)}
            self.db.append("xla.events", columns)
            self.events += len(start)
            self.source.progress("Reading", self.file.tell(), self.size)
        self.db.ask("readers/xla/read.add_line", plane=self.planes, line=number, title=name)

    def _rows(self, events: Any, roles: dict[int, int], words: dict[int, str], on_host: bool) -> list[int]:
        """Return the COLUMNS of each event, in one flat list. This loop takes most of the reader's time."""
        rows: list[int] = []
        role_of, known = roles.get, self.details
        for event in events:
            duration = event.duration_ps
            if on_host and not duration:
                continue  # an instant, such as a note of an allocation
            correlation = step = details = ABSENT
            framework = 0
            for stat in event.stats[:]:  # a slice is much quicker to walk than the container
                role = role_of(stat.metadata_id)
                if role is None:
                    continue
                if role == FRAMEWORK:
                    framework = 1
                elif role == CORRELATION:
                    correlation = stat.unsigned or stat.signed
                elif role == STEP:
                    step = stat.signed or stat.unsigned
                else:
                    details = known.setdefault(_value(stat, words), len(known))
            rows += (event.metadata_id, event.offset_ps, duration, correlation, step, details, framework)
        return rows


def _nanoseconds(picoseconds: Array) -> Array:
    return np.asarray(picoseconds // 1000 + (picoseconds % 1000 >= 500))


def _value(stat: Any, words: dict[int, str]) -> str:
    if stat.reference:
        return words.get(stat.reference, "")
    return _text(stat.text) or str(stat.unsigned or stat.signed or "")


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _objects(texts: Iterable[str]) -> Array:
    return np.array(list(texts), dtype=object)
