"""What the user's source says of a function: its class, its notebook cell, and the text of a line."""

from __future__ import annotations

import functools
import linecache
import re
import sys

from ...functions import Function

LONGEST_TEXT = 200


def text_of(function: Function, line: int) -> str | None:
    return linecache.getline(function.code.co_filename, line).strip()[:LONGEST_TEXT] or None


@functools.lru_cache(maxsize=4096)
def class_of(function: Function) -> str | None:
    qualified = getattr(function.code, "co_qualname", None)
    if qualified is None:  # before Python 3.11
        return _class_in_source(function)
    outer = str(qualified).split(".")[:-1]
    return outer[-1] if outer and not outer[-1].startswith("<") else None


def cell_of(function: Function) -> int | None:
    """The N of IPython's `In [N]`."""
    path = function.code.co_filename
    named = re.match(r"<ipython-input-(\d+)-", path)
    if named:
        return int(named[1])
    # Jupyter names a cell's file by its content, and keeps the numbers apart.
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)
    numbers = getattr(getattr(get_shell(), "compile", None), "_filename_map", {})
    return int(numbers[path]) if path in numbers else None


def _class_in_source(function: Function) -> str | None:
    """The class whose body the function is written in: the nearest line above that is indented less."""
    lines = linecache.getlines(function.code.co_filename)[: function.code.co_firstlineno]
    if not lines:
        return None
    depth = _indentation(lines[-1])
    for line in reversed(lines):
        opens = re.match(r"\s*(class|def|async def) +(\w+)", line)
        if opens and _indentation(line) < depth:
            return opens[2] if opens[1] == "class" and depth else None
    return None


def _indentation(line: str) -> int:
    return len(line) - len(line.lstrip())
