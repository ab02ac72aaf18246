"""Turns the frames that py-spy saw into functions, as a recording from inside the program has them."""

import contextlib
import functools
import linecache
import os
import re
import warnings
from collections.abc import Iterator
from types import CodeType

from whyidle.capture import owners
from whyidle.capture.attach.py_spy import Frame
from whyidle.capture.functions import Function, Stack, without_imported_libraries

# The job's Python need not be ours, so its libraries are known by their folders alone.
_LIBRARY_FOLDER = re.compile(r".*/((site|dist)-packages|lib(64)?/python\d[\d.]*t?|Lib)/")
_CONSOLE_COMMAND = re.compile(r"/(bin/[^/.]+|Scripts/[^/]+\.exe/__main__\.py)$")
_NO_CODE = compile("", "", "exec")


class SeenFunction(Function):
    __slots__ = ("_traced",)

    def __init__(self, code: CodeType, traced: str, owner: str) -> None:
        self.code, self.name, self.owner = code, code.co_name, owner
        self._traced, self.path = traced, traced if traced.startswith(("/", "<")) else f"/{traced}"

    def label(self, line: int | None = None) -> str:
        return f"{self._traced}({line or self.code.co_firstlineno}): {self.name}"


class Source:
    def __init__(self, pid: int, started: float, script: str) -> None:
        """Paths in the folder of the `script` are given from there, as a profiler does."""
        self._pid, self._started = pid, started
        self._folder = script.replace("\\", "/").rpartition("/")[0] + "/"
        self._functions: dict[tuple[str, str], SeenFunction] = {}
        self.edited: set[str] = set()  # since the job started, so that their lines have moved
        self.stack_of = functools.cache(self._stack_of)
        self._readable = functools.cache(self._path_to_read)

    def _stack_of(self, frames: tuple[Frame, ...]) -> Stack:
        return without_imported_libraries(tuple((self._function_of(frame), frame.line) for frame in frames))

    def modules(self) -> dict[str, list[str]]:
        """How the paths of the user's modules begin, and those of the installed ones."""
        found: dict[str, set[str]] = {"own": set(), "installed": set()}
        for function in self._functions.values():
            if not (traced := function.label().rpartition("(")[0]).startswith(("/", "<")):
                whose = "own" if function.owner == owners.USER else "installed"
                found[whose].add("".join(traced.partition("/")[:2]))
        return {whose: sorted(roots) for whose, roots in found.items()}

    def _function_of(self, frame: Frame) -> SeenFunction:
        key = frame.file, frame.function
        if key not in self._functions:
            path = frame.file.replace("\\", "/")
            if library := _LIBRARY_FOLDER.match(path):
                traced, owner = path[library.end() :], owners.LIBRARY
            elif _CONSOLE_COMMAND.search(path):
                traced, owner = path.rpartition("/")[2], owners.LIBRARY
            else:
                traced = path.removeprefix(self._folder) if self._folder != "/" else path
                owner = owners.USER if owners.owner_of(frame.file) == owners.USER else owners.LIBRARY
            file = self._readable(frame.file) if owner == owners.USER else ""
            self._functions[key] = SeenFunction(_code_of(frame, file), traced, owner)
        return self._functions[key]

    def _path_to_read(self, file: str) -> str:
        """Empty if the file is gone or has changed. Through /proc, it is found in a container too."""
        through = f"/proc/{self._pid}/root{file}" if os.path.isabs(file) else f"/proc/{self._pid}/cwd/{file}"
        for path in (through, *[file] * os.path.isabs(file)):
            if os.path.isfile(path):
                if os.path.getmtime(path) <= self._started + 1:
                    return path
                self.edited.add(os.path.basename(file))
        return ""


def _code_of(frame: Frame, file: str) -> CodeType:
    """The function in that file, which is compiled and never run. Without the file, a stand-in."""
    name = frame.function.rpartition(".")[2]
    for code in _all_code_in(file):
        if code.co_name == name and any(line == frame.line for _, _, line in code.co_lines()):
            return code
    line = max(frame.line, 1)
    return _NO_CODE.replace(co_filename=file, co_name=name, co_qualname=frame.function, co_firstlineno=line)


@functools.cache
def _all_code_in(file: str) -> list[CodeType]:
    def within(code: CodeType) -> Iterator[CodeType]:
        yield code
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from within(constant)

    # The job's Python may be newer than ours.
    with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        return list(within(compile("".join(linecache.getlines(file)), file, "exec", dont_inherit=True)))
    return []
