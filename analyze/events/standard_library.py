"""Tells a file of Python's own from a user's file of the same name, by the functions that it defines."""

import functools
import os
import re
import sys
from pathlib import Path

FOLDER = Path(os.__file__).parent
# Each of these modules is a single file in some versions of Python, and a package in others.
RESHAPED = ("pathlib", "re", "string", "sysconfig", "zipfile")


def has(path: str, functions: set[str]) -> bool:
    """Whether a file with these functions is the standard library's. The trace's Python may not be ours."""
    module = re.split(r"/|\.py$", path)[0]
    if module not in sys.stdlib_module_names or not re.fullmatch(r"[\w/]+\.py", path):
        return False
    if not (FOLDER / "queue.py").exists():  # this Python came without its source, so the name must do
        return True
    defined = _defined_in(module, path)
    named = {name for name in functions if not name.startswith("<")}
    if defined is None or not named:
        return defined is not None
    # Private names come and go between versions, so an unknown private name proves nothing.
    strangers = [name for name in named - defined if not name.startswith("_")]
    return len(named & defined) > len(strangers)


@functools.lru_cache(maxsize=1024)
def _defined_in(module: str, path: str) -> frozenset[str] | None:
    """Return the names of the functions in a file of the standard library, or None if it has no such file."""
    files = [FOLDER / path]
    if module in RESHAPED:
        files = [FOLDER / f"{module}.py", *FOLDER.glob(f"{module}/*.py")]
    texts = [file.read_text("utf-8", "replace") for file in files if os.path.isfile(file)]
    return frozenset(re.findall(r"def (\w+)", "\n".join(texts))) if texts else None
