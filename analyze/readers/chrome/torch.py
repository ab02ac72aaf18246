"""Reads the events and the header of a torch.profiler trace."""

import re
from typing import Any

from whyidle.analyze.readers import foreign
from whyidle.analyze.readers.chrome.loading import GENERAL_TYPES, QUICK_TYPES, Piece
from whyidle.analyze.results.wording import text_of
from whyidle.analyze.storage.database import Database
from whyidle.analyze.storage.errors import TraceError
from whyidle.analyze.storage.session import Session

SQL = "readers/chrome/torch"
SETTINGS = ("with_stack", "record_shapes", "profile_memory")
DEVICE_PROPERTIES = ("computeMajor", "computeMinor", "numSms", "totalGlobalMem")
# Each of these statements runs only if the query `contents` finds rows for it in the piece.
STATEMENTS = ("spans", "others", "call_stacks", "inputs", "grids", "collectives", "copy_directions", "syncs")


class TorchReader:
    def __init__(self, db: Database) -> None:
        self.db = db
        self._types = QUICK_TYPES
        self._contents: set[str] = set()
        db.ask(f"{SQL}.prepare")

    def parse(self, session: Session, piece: Piece) -> bool:
        """Returns whether the piece has begin or end events."""
        types = self._types
        contents = _stage(session, piece, types)
        if "needs_general_types" in contents and types is QUICK_TYPES:
            self._types = GENERAL_TYPES
            contents = _stage(session, piece, GENERAL_TYPES)
        session.ask(f"{SQL}.every_piece", position=piece.number << 32)
        for name in STATEMENTS:
            if name in contents:
                session.ask(f"{SQL}.{name}")
        if "memory" in contents:
            session.ask(f"{SQL}.memory", **piece.parameters, **self._types)
        self._contents.update(contents)
        return "pairs" in contents

    def finish(self, header: dict[str, Any]) -> int:
        """Returns how many names were repaired."""
        db = self.db
        _describe_run(db, header)
        skipped = dict(db.ask(f"{SQL}.skipped").fetchall())
        if skipped:
            self._tell_of_skipped(skipped)
        # torch lists other accelerators in deviceProperties too, and they must not pass for unused GPUs.
        if "activities" in self._contents or not foreign.accelerator(skipped):
            _describe_devices(db, header.get("deviceProperties"))
        if db.one(f"{SQL}.calling_processes") > 1:
            db.run("readers/chrome/processes")
        if "copy_directions" in self._contents:
            db.ask(f"{SQL}.direct_copies")
        if "call_stacks" in self._contents:
            db.ask(f"{SQL}.call_sites")
        db.ask(f"{SQL}.finish")
        return int(db.one(f"{SQL}.restore_backslashes"))

    def _tell_of_skipped(self, skipped: dict[str, int]) -> None:
        kinds = ", ".join(f"{count:,} {category}" for category, count in list(skipped.items())[:6])
        if not self._contents & {"spans", "activities"}:
            foreign.refuse(foreign.CATEGORIES, map(str, skipped))
            raise TraceError(f"this is no torch.profiler, TensorFlow or JAX trace. Its events: {kinds}.")
        self.db.warn("unknown_events", f"Events of kinds that whyidle does not read were left out: {kinds}.")
        self.db.facts({"other_accelerator": foreign.accelerator(skipped)})


def _stage(session: Session, piece: Piece, types: dict[str, str]) -> set[str]:
    """Fill the table `piece`, and return the kinds of content that it holds."""
    session.ask(f"{SQL}.piece", **piece.parameters, **types)
    [contents] = session.dicts(f"{SQL}.contents")
    return {name for name, holds in contents.items() if holds}


def _describe_devices(db: Database, listed: object) -> None:
    for device in listed if isinstance(listed, list) else []:
        if isinstance(device, dict) and (number := _whole(device.get("id"))) is not None and number < 100_000:
            title = text_of(device.get("name") or "GPU")
            properties = {key: _whole(device.get(key)) for key in DEVICE_PROPERTIES}
            db.ask(f"{SQL}.device", device=number, title=title, **properties)


def _describe_run(db: Database, header: dict[str, Any]) -> None:
    facts = {"machine.hip": header.get("hip_runtime_version"), "machine.host": header.get("host_name")}
    if isinstance(job := header.get("distributedInfo"), dict):
        facts |= {key: job.get(key) for key in ("rank", "world_size")}
    facts |= {f"profiler.{setting}": "on" for setting in SETTINGS if header.get(setting)}
    for key, fact in (("cuda_runtime_version", "cuda"), ("cuda_driver_version", "cuda_driver")):
        if isinstance(version := header.get(key), int) and version > 0:
            facts[f"machine.{fact}"] = f"{version // 1000}.{version % 1000 // 10}"
    db.facts(facts | {"format": "torch"})


def _whole(value: object) -> int | None:
    """A tool that saves the file again may write 8 as 8.0, or as "8"."""
    match = re.fullmatch(r"([0-9]{1,18})(\.0+)?", str(value))
    return int(match[1]) if match else None
