"""The capture folder: native traces, and capture.json, which describes them and the machine."""

from __future__ import annotations

import contextlib
import json
import shutil
import time
from pathlib import Path
from typing import Any

from ..errors import CaptureError
from ..messages import note, say
from . import machine, sampled_trace
from .files import START, WORK, write_json
from .smi import Gpus

DESCRIPTION = "capture.json"
FORMAT, VERSION = "whyidle-capture", 2
_TIERS = {None: 0, "time": 1, "module": 2}  # and 3 for the sources that show training
_SHORT_PROGRAM = note(
    "short_program",
    "The program ended before its steps were timed and profiled. Let it run longer, or use --warmup 0.",
)
_SHORT_NO_STEPS = note(
    "short_program", "The program ended soon, and made no steps. To profile it anyway, add --seconds 10."
)
_SAMPLED = note(
    "sampled", "No profiler ran, so this trace has only Python stacks, sampled 50 times a second."
)
_NO_KERNELS = note("device_events_missing", "The program used a GPU, and its side was not recorded.")


def claim(path: Path | None) -> Path:
    """Make an empty folder for a capture. One that holds anything is never written to."""
    try:
        if path is None:
            name = time.strftime("whyidle-%Y%m%d-%H%M%S")
            for suffix in ("", *(f"-{number}" for number in range(2, 1000))):
                with contextlib.suppress(FileExistsError):
                    Path(name + suffix).mkdir()
                    return Path(name + suffix)
            path = Path(name)
        path.mkdir(parents=True, exist_ok=True)
        if any(path.iterdir()):
            raise CaptureError(f"{path} is not empty. Name a new folder, so that nothing in it is lost.")
    except OSError as error:
        raise CaptureError(f"cannot make the capture folder: {error}. Name another folder.") from error
    return path


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.work = self.path / WORK
        try:
            self.work.mkdir()
        except OSError as error:
            raise CaptureError(
                f"cannot write in the capture folder: {error}. Name another folder."
            ) from error
        self.gpus = Gpus()
        self.machine = machine.host_facts()
        self.notes: list[dict[str, str]] = []
        self._statuses: dict[Path, dict[str, Any]] = {}
        self._versions: dict[Path, tuple[int, int, int]] = {}
        self._written: dict[str, Any] | None = None
        self._in_nsys_trace: list[dict[str, Any]] | None = None

    def all_statuses(self) -> list[dict[str, Any]]:
        for file in self.work.glob("process-*.json"):
            with contextlib.suppress(OSError, ValueError):  # being replaced: the last version stands
                stat = file.stat()
                version = (stat.st_ino, stat.st_mtime_ns, stat.st_size)
                if version != self._versions.get(file):
                    self._statuses[file] = json.loads(file.read_bytes())
                    self._versions[file] = version
        return list(self._statuses.values())

    def statuses(self) -> list[dict[str, Any]]:
        """The processes that matter: beside one that trains, a helper that only waits or acts does not."""
        statuses = [status for status in self.all_statuses() if not status.get("withdrawn")]
        best = max(map(_tier, statuses), default=0)
        return [status for status in statuses if _tier(status) == best]

    def all_notes(self) -> list[dict[str, str]]:
        return self.notes + [known for status in self.all_statuses() for known in status["notes"]]

    def report_failure(self, message: str) -> None:
        """Tell the user now, and the capture's reader later."""
        self.notes.append(note("capture_failed", message))
        say(message)

    def describe(self, nsys_trace: dict[str, Any] | None = None) -> bool:
        """Write capture.json if there is a trace. nsys makes one of all processes."""
        statuses = [status for status in self.statuses() if "trace" in status]
        statuses.sort(key=lambda status: (status["trace"]["rank"] or 0, status["span"][0]))
        if nsys_trace is not None:
            return self._describe_nsys(statuses, nsys_trace)
        statuses = [status for status in statuses if "file" in status["trace"]]
        if statuses:
            self._write(statuses[0]["engine"], [_entry(status) for status in statuses], statuses)
        return bool(statuses)

    def _describe_nsys(self, statuses: list[dict[str, Any]], nsys_trace: dict[str, Any]) -> bool:
        if self._in_nsys_trace is None:  # nsys has stopped, so later recordings are not in its trace
            self._in_nsys_trace = statuses
        entry = {"rank": 0, "stacks": False, "step_source": "time", "threads": nsys_trace["threads"]}
        for first in (self._in_nsys_trace or self.statuses())[:1]:
            latest = next(status for status in self.all_statuses() if status["pid"] == first["pid"])
            entry.update({**_entry(first), **latest.get("whole_run", {})})
        self._write("nsys", [{**entry, "file": nsys_trace["file"]}], self._in_nsys_trace)
        return True

    def describe_from_samples(self) -> bool:
        """For a program that ended with no trace: make one from the stacks that were sampled."""
        statuses = [
            status
            for status in self.statuses()
            if status.get("timeline") and sampled_trace.is_worth_writing(status["timeline"])
        ]
        if not statuses:
            return False
        status = min(
            statuses, key=lambda status: (status.get("rank") or 0, -len(status["timeline"]["samples"]))
        )
        steps = sampled_trace.write(self.path / sampled_trace.NAME, status["timeline"], status["pid"])
        entry = {
            **_entry(status),
            "file": sampled_trace.NAME,
            "sampled": True,
            "stacks": True,
            "step_source": status["source"] if steps else "time",
            "unprofiled_step_ns": [],
            "profiled_step_ns": [],
            "machine": status.get("machine", {}),
        }
        if not status["notes"]:  # else they say why
            self.notes.append(status.get("unrecorded_note") or (_SHORT_PROGRAM if steps else _SHORT_NO_STEPS))
        self.notes += [_SAMPLED, *([_NO_KERNELS] if status.get("gpus") else [])]
        self._write("samples", [entry], [status])
        return True

    def _write(self, engine: str, traces: list[dict[str, Any]], statuses: list[dict[str, Any]]) -> None:
        notes = self.all_notes() + [known for status in statuses for known in status.get("trace_notes", [])]
        in_use = {uuid for status in statuses for uuid in status.get("gpus", [])}
        description = {
            "format": FORMAT,
            "version": VERSION,
            "engine": engine,
            "machine": {**self.machine, **self.gpus.facts(in_use)},
            "traces": traces,
            "gpu_samples": self.gpus.samples(in_use),
            "other_gpu_processes": self.gpus.others(in_use),
            "notes": list({known["message"]: known for known in notes}.values()),
        }
        if description != self._written:
            write_json(self.path / DESCRIPTION, description, indent=1)
            self._written = description

    def close(self) -> None:
        """Leave the description and the traces that it names."""
        kept = {trace["file"] for trace in self._written["traces"]} if self._written else set()
        unwanted = {status.get("trace", {}).get("file", START) for status in self.all_statuses()} - kept
        for name in {START, *unwanted}:
            with contextlib.suppress(OSError):
                (self.path / name).unlink()
        shutil.rmtree(self.work, ignore_errors=True)


def _tier(status: dict[str, Any]) -> int:
    return _TIERS.get(status.get("source"), len(_TIERS))


def _entry(status: dict[str, Any]) -> dict[str, Any]:
    """A process's entry in `traces`."""
    entry = {**status.get("trace", {}), **status.get("whole_run", {})}
    return {**entry, "rank": entry.get("rank") or status.get("rank") or 0}
