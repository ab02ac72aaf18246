"""The files through which the launcher and the program's processes talk."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

WORK = ".work"  # inside the capture folder while the program runs: our code, and each process's part
START = "start"  # a file of this name in the capture folder ends the wait


def write_json(path: Path, value: Any, indent: int | None = None) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    partial.write_text(json.dumps(value, indent=indent) + "\n", encoding="ascii")
    os.replace(partial, path)
