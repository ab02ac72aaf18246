"""The capture folder: native traces, and capture.json, which describes them and the machine."""

from __future__ import annotations

import contextlib
import json
import shutil
import time
from pathlib import Path
from typing import Any

from ..errors import CaptureError
from . import machine
from .files import START, WORK, write_json
from .smi import Gpus

DESCRIPTION = "capture.json"
FORMAT, VERSION = "whyidle-capture", 1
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
        self.machine = {**machine.host_facts(), **self.gpus.facts}
        self.notes: list[dict[str, str]] = []
        self._statuses: dict[Path, dict[str, Any]] = {}
        self._written: dict[str, Any] | None = None

    def all_statuses(self) -> list[dict[str, Any]]:
        for file in self.work.glob("process-*.json"):
            with contextlib.suppress(OSError, ValueError):  # being replaced: the last version stands
                self._statuses[file] = json.loads(file.read_bytes())
        return list(self._statuses.values())

    def statuses(self) -> list[dict[str, Any]]:
        """The processes that matter: beside one that trains, a helper that only waits or acts does not."""
        statuses = self.all_statuses()
        best = max((_TIERS.get(status.get("source"), 3) for status in statuses), default=0)
        return [status for status in statuses if _TIERS.get(status.get("source"), 3) == best]

    def describe(self, whole: dict[str, Any] | None = None) -> bool:
        """Write capture.json if there is a trace. `whole` is one trace of all processes, as nsys makes."""
        if whole is not None and self._written is not None:
            return True  # nsys has stopped, so what the processes do now is not in its trace
        statuses = [status for status in self.statuses() if "trace" in status]
        statuses.sort(key=lambda status: (status["trace"]["rank"] or 0, status["span"][0]))
        traces = [{**status["trace"], "rank": status["trace"]["rank"] or 0} for status in statuses]
        spans = [status["span"] for status in statuses]
        if whole is not None:
            spans = spans or [whole["span"]]
            alone = {"rank": 0, "stacks": False, "step_source": "time", "threads": whole["threads"]}
            traces = [{**(traces[0] if traces else alone), "file": whole["file"]}]
        traces = [trace for trace in traces if "file" in trace]
        if not traces:
            return False
        notes = self.notes + [note for status in self.all_statuses() for note in status["notes"]]
        notes += [note for status in statuses for note in status["trace_notes"]]
        description = {
            "format": FORMAT,
            "version": VERSION,
            "engine": "nsys" if whole else statuses[0]["engine"],
            "machine": self.machine,
            "traces": traces,
            "gpu_samples": self.gpus.samples(spans),
            "other_gpu_processes": self.gpus.others,
            "notes": list({note["message"]: note for note in notes}.values()),
        }
        if description != self._written:
            write_json(self.path / DESCRIPTION, description, indent=1)
            self._written = description
        return True

    def close(self) -> None:
        """Leave the description and the traces that it names."""
        kept = {trace["file"] for trace in self._written["traces"]} if self._written else set()
        unwanted = {status.get("trace", {}).get("file", START) for status in self.all_statuses()} - kept
        for name in {START, *unwanted}:
            with contextlib.suppress(OSError):
                (self.path / name).unlink()
        shutil.rmtree(self.work, ignore_errors=True)
