"""What one process of the program tells the launcher."""

from __future__ import annotations

import os
import threading
from pathlib import Path
from typing import Any

from ..messages import Note, say_from_program
from .files import SAMPLES, WORK, WRITE_FAILED, leave_mark, replace, write_json, write_samples


def cannot_write(folder: Path, cause: str | None) -> str:
    return f"Writing to {folder} failed: {cause}. Make room there, or name another folder with -o."


class Status:
    """A file in the work folder, which is rewritten whole."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.id = os.urandom(4).hex()  # process ids repeat across the nodes of a job
        self.fields: dict[str, Any] = {"id": self.id, "pid": os.getpid(), "notes": []}
        self._file = folder / WORK / f"process-{self.id}.json"
        self._lock = threading.RLock()
        self._closed = self._has_failed = False

    def update(self, samples: dict[str, Any] | None = None, **fields: Any) -> None:
        """`samples` go to a file of their own, as they are large and change less often."""
        with self._lock:
            if not self._closed:
                self.fields = {**self.fields, **fields}
                try:
                    if samples is not None:
                        self._write_samples(samples)
                    write_json(self._file, self.fields)
                except FileNotFoundError:
                    pass  # a process may outlive its launcher, and with it the work folder
                except OSError as error:  # the next update may get through
                    self._report_failed_write(error)

    def _write_samples(self, samples: dict[str, Any]) -> None:
        file = self._file.with_name(SAMPLES.format(self.id))
        write_samples(file, {**samples, "pid": os.getpid()})
        self.move_into_capture(file)
        self.fields["samples_file"] = file.name

    def _report_failed_write(self, error: OSError) -> None:
        if not self._has_failed:
            self._has_failed = True
            leave_mark(self.folder, f"{WRITE_FAILED}{error.errno}")
            say_from_program(f"{cannot_write(self.folder, error.strerror)} The program goes on.")

    def add_note(self, note: Note) -> None:
        self.update(notes=[*self.fields["notes"], note])

    def close(self, **fields: Any) -> None:
        """Write the last update, which a slower thread cannot overwrite."""
        with self._lock:
            self.update(**fields)
            self._closed = True

    def take_back(self) -> None:
        """Tell the launcher that this process does not count, if the launcher has heard of it."""
        if self._file.exists():
            self.update(source=None, stage="aside", done=False, withdrawn=True)

    def move_into_capture(self, file: Path) -> None:
        replace(file, self.folder / file.name)
