"""Copies this package to where the program's Python, which need not have whyidle, will import it."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Iterator

from ..folder.description import Folder
from ..options import VARIABLE, Options

_PACKAGE = Path(__file__).parent.parent


def sources() -> dict[str, bytes]:
    """This package, laid out to be imported from a folder on the path."""
    return {
        f"whyidle/capture/{file.relative_to(_PACKAGE).as_posix()}": file.read_bytes()
        for file in _PACKAGE.rglob("*.py")
        if file.parent.name != "attach"
    }


@contextlib.contextmanager
def python_environment(folder: Folder, options: Options) -> Iterator[dict[str, str]]:
    """Yield the environment variables that make each Python process start our agent."""
    # The copy goes in the capture folder if possible, since a job's other nodes cannot see our /tmp.
    code = Path(tempfile.mkdtemp(dir=None if os.pathsep in str(folder.work) else folder.work))
    try:
        files = {**sources(), "sitecustomize.py": Path(__file__).with_name("startup.py").read_bytes()}
        for name, text in files.items():
            (code / name).parent.mkdir(parents=True, exist_ok=True)
            (code / name).write_bytes(text)
        yield {
            "KINETO_LOG_LEVEL": "6",  # or the profiler writes to the program's standard error
            **os.environ,
            "PYTHONPATH": os.pathsep.join(filter(None, [str(code), os.environ.get("PYTHONPATH")])),
            VARIABLE: json.dumps({"folder": str(folder.path), "options": options._asdict()}),
        }
    finally:
        shutil.rmtree(code, ignore_errors=True)
