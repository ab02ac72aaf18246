"""The capture folder: native traces, and capture.json, which describes them and the machine."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
import shutil
import time
from pathlib import Path
from typing import Any

from ..errors import CaptureError
from ..messages import Note, say
from . import machine, made
from .files import HELPER, HELPERS, PHASE, SAMPLES, START, WORK, replace, write_json, write_whole
from .notes import in_words
from .smi import Gpus

DESCRIPTION = "capture.json"
FORMAT, VERSION = "whyidle-capture", 3
JOIN_HELPERS_EVERY = 3.0  # seconds
_OF_A_CAPTURE = re.compile(r"capture\.json|report\.html|.*\.(samples\.gz|trace\.json\.gz|xplane\.pb)")
_TIERS = {None: 0, "time": 1, "module": 2}  # and 3 for the sources that show training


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


def move_aside(path: Path) -> Path | None:
    """If the folder holds a finished capture and nothing else, give it another name, and return that."""
    with contextlib.suppress(OSError, ValueError):
        names = os.listdir(path)
        if DESCRIPTION in names and all(map(_OF_A_CAPTURE.fullmatch, names)):
            numbered = (path.with_name(f"{path.name}.{number}") for number in itertools.count(1))
            return path.rename(next(each for each in numbered if not os.path.lexists(each)))
    return None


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
        self.made = made.now()
        self.notes: list[dict[str, str]] = []
        self._join_at = 0.0
        self._told: set[str] = set()
        self._statuses: dict[Path, dict[str, Any]] = {}
        self._versions: dict[Path, tuple[int, int, int]] = {}
        self._written: dict[str, Any] | None = None
        self._in_nsys_trace: list[dict[str, Any]] | None = None

    def all_statuses(self) -> list[dict[str, Any]]:
        for file in self.work.glob("process-*.json"):
            with contextlib.suppress(OSError, ValueError):  # if it is being replaced, its last version stands
                stat = file.stat()
                version = (stat.st_ino, stat.st_mtime_ns, stat.st_size)
                if version != self._versions.get(file):
                    self._statuses[file] = _with_notes_in_words(json.loads(file.read_bytes()))
                    self._versions[file] = version
        return list(self._statuses.values())

    def statuses(self) -> list[dict[str, Any]]:
        """Return those of the processes with the best kind of step, and not of their helpers."""
        statuses = [status for status in self.all_statuses() if not status.get("withdrawn")]
        best = max(map(_tier, statuses), default=0)
        return [status for status in statuses if _tier(status) == best]

    def all_notes(self) -> list[dict[str, str]]:
        return self.notes + [known for status in self.all_statuses() for known in status["notes"]]

    def report_failure(self, message: str) -> None:
        """Tell the user now, and the capture's reader later."""
        self.notes.append(in_words(Note("capture_failed", message)))
        say(message)

    def tell_new_notes(self) -> None:
        """Failures are left out, since the process that met one has told of it at once."""
        for note in self.all_notes():
            if note["message"] not in self._told and note["code"] != "capture_failed":
                self._told.add(note["message"])
                say(note["message"])

    def describe(self, nsys_trace: dict[str, Any] | None = None) -> bool:
        """Write capture.json if there is a trace. nsys makes one trace of all processes."""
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
            entry.update({**_entry(first), **_whole_run(latest)})
        self._write("nsys", [{**entry, "file": nsys_trace["file"]}], self._in_nsys_trace)
        return True

    def describe_from_samples(self) -> bool:
        """If a program ended with no trace, let its samples stand in for one."""
        sampled = [status for status in self.statuses() if status.get("is_worth_reading")]
        if not sampled:
            return False
        status = min(
            sampled, key=lambda each: (each.get("rank") or 0, -each["whole_run"]["run"]["duration_ns"])
        )
        has_steps = status["whole_run"]["run"]["steps"] > 1
        entry = {
            **_entry(status),
            "file": status["samples_file"],
            "sampled": True,
            "stacks": True,
            "step_source": status["source"] if has_steps else "time",
            "machine": status.get("machine", {}),
        }
        if not status["notes"]:  # else its own notes say why no profiler ran
            short = Note("short_program" if has_steps else "short_program.no_steps")
            self.notes.append(status.get("unrecorded_note") or in_words(short))
        self.notes.append(in_words(Note("sampled")))
        if status.get("gpus"):
            self.notes.append(in_words(Note("device_events_missing")))
        self._write("samples", [entry], [status])
        return True

    def _write(self, engine: str, traces: list[dict[str, Any]], statuses: list[dict[str, Any]]) -> None:
        notes = self.all_notes() + [known for status in statuses for known in status["trace_notes"]]
        in_use = {uuid for status in statuses for uuid in status.get("gpus", [])}
        description = {
            "format": FORMAT,
            "version": VERSION,
            "engine": engine,
            "made": self.made,
            "machine": {**self.machine, **self.gpus.facts(in_use)},
            "traces": traces,
            "helpers": self._join_helpers(),
            "gpu_samples": self.gpus.samples(in_use),
            "other_gpu_processes": self.gpus.others(in_use),
            "notes": list({known["message"]: known for known in notes}.values()),
        }
        if description != self._written:
            write_json(self.path / DESCRIPTION, description, indent=1)
            self._written = description

    def _join_helpers(self, at_once: bool = False) -> str | None:
        """Returns the file's name, if there are any. Compressed files may simply be put end to end."""
        if at_once or time.monotonic() >= self._join_at:
            self._join_at = time.monotonic() + JOIN_HELPERS_EVERY
            if joined := b"".join(file.read_bytes() for file in self.work.glob(HELPER.format("*"))):
                write_whole(self.work / HELPERS, joined)
                replace(self.work / HELPERS, self.path / HELPERS)
        return HELPERS if (self.path / HELPERS).exists() else None

    def close(self) -> None:
        """Leave the description and the files that it names."""
        traces = {status["trace"].get("file", START) for status in self.all_statuses() if "trace" in status}
        with contextlib.suppress(OSError):
            if self._written and (helpers := self._join_helpers(at_once=True)):
                write_json(self.path / DESCRIPTION, {**self._written, "helpers": helpers}, indent=1)
        shutil.rmtree(self.work, ignore_errors=True)  # from here on, no process can add a file
        samples = {file.name for file in self.path.glob(SAMPLES.format("*"))}
        entries = self._written["traces"] if self._written else []
        kept = {entry.get(key) for entry in entries for key in ("file", "samples")}
        for status in self._statuses.values():
            if status.get("samples_file") not in kept:
                traces |= {file.name for file in self.path.glob(PHASE.format(status.get("id"), "*"))}
        for name in {START, *traces, *samples} - kept:
            with contextlib.suppress(OSError):
                (self.path / name).unlink()


def _tier(status: dict[str, Any]) -> int:
    return _TIERS.get(status.get("source"), len(_TIERS))


def _with_notes_in_words(status: dict[str, Any]) -> dict[str, Any]:
    for key in ("notes", "trace_notes"):
        status[key] = [in_words(note) for note in status.get(key, [])]
    if status.get("unrecorded_note"):
        status["unrecorded_note"] = in_words(status["unrecorded_note"])
    return status


def _whole_run(status: dict[str, Any]) -> dict[str, Any]:
    return {**status.get("whole_run", {}), "samples": status.get("samples_file")}


def _entry(status: dict[str, Any]) -> dict[str, Any]:
    """A process's entry in `traces`."""
    entry = {**status.get("trace", {}), **_whole_run(status)}
    return {**entry, "rank": entry.get("rank") or status.get("rank") or 0}
