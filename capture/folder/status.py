"""What one process of the program tells the launcher."""

from __future__ import annotations

import contextlib
import os
import threading
from pathlib import Path
from typing import Any

from .files import WORK, replace, write_json


class Status:
    """A file in the work folder, which is rewritten whole."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.id = os.urandom(4).hex()  # process ids repeat across the nodes of a job
        self.fields: dict[str, Any] = {"pid": os.getpid(), "notes": []}
        self._file = folder / WORK / f"process-{self.id}.json"
        self._lock = threading.RLock()
        self._closed = False

    def update(self, **fields: Any) -> None:
        with self._lock:
            if not self._closed:
                self.fields = {**self.fields, **fields}
                # A process may outlive its launcher, and with it the work folder.
                with contextlib.suppress(FileNotFoundError):
                    write_json(self._file, self.fields)

    def add_note(self, note: dict[str, str]) -> None:
        self.update(notes=[*self.fields["notes"], note])

    def close(self, **fields: Any) -> None:
        """The last word, which a slower thread cannot overwrite."""
        with self._lock:
            self.update(**fields)
            self._closed = True

    def take_back(self) -> None:
        """If it has said anything: this process does not count."""
        if self._file.exists():
            self.update(source=None, stage="aside", done=False, timeline=None, withdrawn=True)

    def move_into_capture(self, file: Path) -> None:
        replace(file, self.folder / file.name)
