"""The program that is to be edited, and an edit of it while that is being written."""

import itertools
import posixpath
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import libcst as cst

from whyidle.analyze.results import Report
from whyidle.analyze.results.origins import Entry, Stack
from whyidle.trials.edits import CannotEdit, Edit
from whyidle.trials.writing.changes import Changes
from whyidle.trials.writing.source import Kinds, Node, Source, name_of

Found = TypeVar("Found")
Open = Callable[[str], tuple[str, bytes | None]]  # gives a file's real path, and its content if it has any


class Program:
    """The user's program, as a recording has shown it. It ran with the edit `base`."""

    def __init__(self, report: Report, base: Edit, open: Open) -> None:
        self.report, self.base, self._open = report, base, open
        self.origins = report._program.origins
        self.unused_loaders: set[int] = set()  # by position: those that the timed steps do not reach
        self._sources: dict[str, Source] = {}

    def with_edit(self, edit: Edit) -> "Program":
        """Its files can be read, but the recording's lines may no longer fit them."""
        return Program(self.report, edit, self._open)

    def read(self, name: str) -> tuple[str, bytes | None]:
        path, content = self._open(posixpath.join(self.origins.folder.replace("\\", "/"), name))
        return path, self.base.files.get(path, content)

    def source(self, name: str) -> Source:
        if name not in self._sources:
            path, content = self.read(name)
            if content is None or zlib.crc32(content) != self.origins.files.get(name):
                raise CannotEdit(f"{name} is not a file that is still as it was recorded")
            self._sources[name] = Source(name, path, content)
        return self._sources[name]

    def sources_with(self, pattern: str) -> Iterator[Source]:
        """Only the user's files that hold the pattern are parsed."""
        for name in self.origins.files:
            if re.search(pattern.encode(), self.read(name)[1] or b""):
                yield self.source(name)

    def mentions(self, pattern: str) -> str:
        """The first place in the user's files that has the pattern outside a comment, or nothing."""
        for name in self.origins.files:
            for number, line in enumerate((self.read(name)[1] or b"").splitlines(), 1):
                if re.search(pattern.encode(), line.partition(b"#")[0]):
                    return f"{name}:{number}"
        return ""

    def nodes(self, kind: Kinds[Node], hint: str) -> Iterator[tuple[Source, Node]]:
        """`hint` is a pattern for a word that each file with a wanted node has."""
        return ((source, node) for source in self.sources_with(hint) for node in source.nodes(kind))

    def calls(self, pattern: str, hint: str) -> list[tuple[Source, cst.Call]]:
        return [(source, call) for source in self.sources_with(hint) for call in source.calls(pattern)]

    def callers(self, source: Source, function: cst.FunctionDef) -> list[tuple[Source, cst.Call]]:
        name = function.name.value
        if name == "__init__":
            name = next(source.around(function, cst.ClassDef)).name.value
        return [
            (outer, call)
            for outer, call in self.calls(rf"(.*\.)?{name}", name)
            if not isinstance(outer.parents[call], cst.Decorator)  # as `@hydra.main()` is no call of `main`
            and (outer is source or name_of(call) not in map(name_of, outer.nodes(cst.FunctionDef)))
        ]

    def timed_loaders(self) -> dict[int, Entry]:
        """The loaders that the timed steps use, by position."""
        loaders = enumerate(self.origins.of("loader"))
        return {at: each for at, each in loaders if each.used is not None and at not in self.unused_loaders}

    def blamed_line(self, fix: str) -> tuple[Source, int]:
        """The place of the finding that has that fix."""
        places = [each.place for each in self.report.findings if any(one.id == fix for one in each.fixes)]
        for place, name in itertools.product(places, self.origins.files):
            file = "/" + (place.file or "").replace("\\", "/")
            if place.line and (file.endswith(f"/{name}") or f"/{name}".endswith(file)):
                return self.source(name), place.line
        raise CannotEdit("no finding names a line of yours for it")

    def innermost(self, stack: Stack) -> tuple[Source, int]:
        if not stack:
            raise CannotEdit("the place is in a library, and not in your own code")
        return self.source(stack[-1][0]), stack[-1][1]


class Draft:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.command, self.variables = list(program.base.command), dict(program.base.variables)
        self.texts: dict[str, bytes | None] = {}  # of new files, and those that are not Python, by real path
        self.loader_settings: dict[int, dict[str, int]] = {}  # that each loader is to have, by its position
        self.reaches_others = False  # whether it changes a value that unmeasured code may use too
        self._changes: dict[Source, Changes] = {}

    def of(self, source: Source) -> Changes:
        return self._changes.setdefault(source, Changes(source))

    def texts_of(self, names: Iterable[str]) -> dict[str, str]:
        """Files that are not Python, as they now are, by real path. Each character stands for one byte."""
        files = dict(map(self.program.read, names))
        return {path: (self.texts.get(path, old) or b"").decode("latin-1") for path, old in files.items()}

    def replace_in_text(self, path: str, match: re.Match[str], new: str) -> None:
        """The match is in one of `texts_of`, and its group `old` is replaced."""
        start, end = match.span("old")
        self.texts[path] = (match.string[:start] + new + match.string[end:]).encode("latin-1")

    def edit(self) -> Edit:
        edited = {source.path: changes.result() for source, changes in self._changes.items()}
        files = (
            self.program.base.files
            | self.texts
            | {path: text for path, text in edited.items() if text != self.program.read(path)[1]}
        )
        return Edit(tuple(self.command), files, dict(self.variables), self.program.base.variant)


def only(found: list[Found], what: str) -> Found:
    if len(found) != 1:
        raise CannotEdit(f"your code has {'more than one' if found else 'no'} {what}")
    return found[0]
