"""The program's Python functions: what a trace calls them, and whose they are."""

from __future__ import annotations

import functools
import os
import re
import sys
from types import CodeType, FrameType
from typing import Tuple

USER, LIBRARY, STANDARD, OURS = "user", "library", "standard", "ours"
MOST_REMEMBERED = 50_000  # a program may make new code for ever

_OUR_FOLDER = os.path.dirname(sys._getframe().f_code.co_filename) + os.sep
_STANDARD_FOLDER = os.path.dirname(os.__file__)
_PACKAGE_FOLDERS = ("site-packages", "dist-packages")
_IMPORTS = "<frozen importlib"
_GENERATED = ("torchinductor_", "__autograph_generated_")
_RESUMED = re.compile(r"^torch_dynamo_resume_in_(.+)_at_\d+$")  # the rest of a function, after a graph break


class Function:
    __slots__ = ("code", "name", "owner", "path")

    def __init__(self, code: CodeType) -> None:
        self.code = code
        self.name = _RESUMED.sub(r"\1", code.co_name)
        self.path = code.co_filename.replace(os.sep, "/")
        self.owner = _owner(code.co_filename)

    @property
    def file(self) -> str:
        """Its path as torch's profiler writes it: without the folder that it was imported from."""
        return _shorten(self.code.co_filename, tuple(sys.path))

    def label(self, line: int | None = None) -> str:
        """Its name in a trace, which gives the first line."""
        return f"{self.file}({line or self.code.co_firstlineno}): {self.code.co_name}"

    def is_in(self, packages: tuple[str, ...]) -> bool:
        return self.owner != USER and any(f"/{package}/" in self.path for package in packages)


Stack = Tuple[Tuple[Function, int], ...]  # each function with its running line, outermost first

_known: dict[int, Function] = {}  # by id, as equal code may come from two files


def function_of(code: CodeType) -> Function:
    function = _known.get(id(code))
    if function is None:
        if len(_known) > MOST_REMEMBERED:
            _known.clear()
        function = _known[id(code)] = Function(code)
    return function


def read_stack(frame: FrameType | None) -> Stack:
    """Without our own frames."""
    found = []
    while frame is not None:
        function = function_of(frame.f_code)
        if function.owner != OURS:
            found.append((function, frame.f_lineno or 0))
        frame = frame.f_back
    return tuple(reversed(found))


def is_importing(stack: Stack) -> bool:
    return any(function.path.startswith(_IMPORTS) for function, _ in stack)


def without_imported_libraries(stack: Stack) -> Stack:
    """The frames of an import are many and all different, and say no more than its line does."""
    first = None
    for depth, (function, _) in enumerate(stack):
        if function.owner == USER:
            first = None
        elif first is None and function.path.startswith(_IMPORTS):
            first = depth
    return stack if first is None else stack[: first + 1]


def library_folders() -> list[str]:
    folders = [entry for entry in sys.path if os.path.basename(entry) in _PACKAGE_FOLDERS]
    return [*dict.fromkeys(folders), _STANDARD_FOLDER]


def user_folder() -> str:
    """The script's folder; the working one for a notebook, `python -c`, or an installed program."""
    main = sys.modules.get("__main__")
    # Python deletes `__file__` when the script ends, but not its loader.
    script = getattr(main, "__file__", None) or getattr(getattr(main, "__loader__", None), "path", None)
    return os.path.dirname(os.path.abspath(script)) if script and _owner(script) == USER else os.getcwd()


def _owner(path: str) -> str:
    if path.startswith(_OUR_FOLDER):
        return OURS
    if any(os.sep + folder + os.sep in path for folder in _PACKAGE_FOLDERS):
        return LIBRARY
    if path.startswith((_STANDARD_FOLDER + os.sep, "<frozen ")):
        return STANDARD
    if path.startswith("<"):
        typed = path.startswith(("<ipython-input", "<stdin>", "<python-input"))
        return USER if typed or (path == "<string>" and sys.argv[:1] == ["-c"]) else LIBRARY
    console_command = os.path.dirname(path) == os.path.dirname(sys.executable)
    return LIBRARY if console_command or any(mark in path for mark in _GENERATED) else USER


@functools.lru_cache(maxsize=4096)
def _shorten(path: str, search_path: tuple[str, ...]) -> str:
    roots = [os.path.abspath(entry) + os.sep for entry in search_path]
    root = max((root for root in roots if path.startswith(root)), key=len, default="")
    return path[len(root) :].replace(os.sep, "/")
