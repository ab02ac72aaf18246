"""Stacks as the samples file has them, with what only the running program knows of the user's source."""

from __future__ import annotations

import linecache
import re
import sys
from typing import Any

from ...functions import Function, Stack
from ...owners import USER
from ...secrets import mask_line

LONGEST_TEXT = 200
# A function that uses these names may be the other side of a queue or a pipe.
_HANDING_OVER = frozenset(["put", "put_nowait", "send", "send_bytes", "get", "get_nowait", "recv"])


def describe_stacks(stacks: list[Stack], with_text: bool) -> dict[str, Any]:
    number_of: dict[Function, int] = {}
    numbered = [
        [(number_of.setdefault(function, len(number_of)), line) for function, line in stack]
        for stack in stacks
    ]
    functions: list[dict[str, Any]] = [{"name": function.label()} for function in number_of]
    for function, entry in zip(number_of, functions):
        if uses := _HANDING_OVER.intersection(function.code.co_names):
            entry["uses"] = " ".join(sorted(uses))
    for function, line in {frame for stack in stacks for frame in stack if frame[0].owner == USER}:
        entry = functions[number_of[function]]
        if "text" not in entry:
            entry.update({"class": _class_of(function), "cell": _cell_of(function), "text": {}})
        if with_text:
            text = linecache.getline(function.code.co_filename, line).strip()
            # The line is cut only afterwards, since half of a key would not be known as one.
            entry["text"][line] = mask_line(text[: 2 * LONGEST_TEXT])[:LONGEST_TEXT]
    return {"functions": functions, "stacks": numbered}


def _class_of(function: Function) -> str | None:
    outer = getattr(function.code, "co_qualname", "").split(".")[:-1]  # from Python 3.11
    return outer[-1] if outer and not outer[-1].startswith("<") else None


def _cell_of(function: Function) -> int | None:
    """Return the N of the notebook cell `In [N]` in which the function is defined."""
    path = function.code.co_filename
    named = re.match(r"<ipython-input-(\d+)-", path)
    if named:
        return int(named[1])
    # Jupyter names a cell's file by its content, and keeps the numbers apart.
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)
    numbers = getattr(getattr(get_shell(), "compile", None), "_filename_map", {})
    return int(numbers[path]) if path in numbers else None
