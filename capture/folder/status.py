"""What one process of the program tells the launcher."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from ..messages import note
from .files import WORK, write_json


class Status:
    """A file in the work folder, which is rewritten whole."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.id = os.urandom(4).hex()  # process ids repeat across the nodes of a job
        self.fields: dict[str, Any] = {"pid": os.getpid(), "notes": []}

    def update(self, **fields: Any) -> None:
        self.fields.update(fields)
        write_json(self.folder / WORK / f"process-{self.id}.json", self.fields)

    def add_note(self, code: str, message: str) -> None:
        self.update(notes=[*self.fields["notes"], note(code, message)])
