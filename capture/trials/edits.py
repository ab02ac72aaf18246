"""Writes fixes into copies of the user's source files, and makes a diff of those."""

from __future__ import annotations

import ast
import bisect
import codecs
import difflib
import itertools
import os
import re
from typing import Any, Iterator, Sequence

Site = Sequence[Sequence[Any]]  # the user's frames, outermost first: a path, a line and perhaps a variable


class CannotEdit(Exception):
    """The code is not of a form that is safe to edit, so the fix is given in words."""


class Source:
    """One file. Each change refers to its first text, so that changes do not move each other."""

    def __init__(self, text: str) -> None:
        self.text = text.encode()  # Python counts columns in bytes
        self.tree = ast.parse(self.text)
        self._starts = [0, *itertools.accumulate(map(len, self.text.splitlines(keepends=True)))]
        self._starts[0] = len(codecs.BOM_UTF8) * self.text.startswith(codecs.BOM_UTF8)
        self._newline = "\r\n" if b"\r\n" in self.text else "\n"
        self.changes: list[tuple[int, int, str]] = []  # each a start, an end and the new text

    def edited(self) -> bytes:
        text = self.text
        in_order = sorted(dict.fromkeys(self.changes), key=lambda each: each[:2])
        for start, end, new in reversed(in_order):
            text = text[:start] + new.encode() + text[end:]
        return text

    def line_at(self, offset: int) -> int:
        return bisect.bisect(self._starts, offset)

    def _span(self, node: Any) -> tuple[int, int]:
        start, end = self._starts[node.lineno - 1], self._starts[node.end_lineno - 1]
        return start + node.col_offset, end + node.end_col_offset

    def nodes(self, kinds: Any, line: int | None = None) -> list[Any]:
        """The nodes of these kinds that hold the line, outermost first."""
        found: list[Any] = [node for node in ast.walk(self.tree) if isinstance(node, kinds)]
        return [node for node in found if line is None or node.lineno <= line <= node.end_lineno]

    def calls(self, name: str, line: int | None = None) -> list[ast.Call]:
        """`name` is a pattern for the last part of what is called."""
        return [call for call in self.nodes(ast.Call, line) if re.fullmatch(name, name_of(call.func))]

    def replace(self, node: Any, code: str) -> None:
        self.changes.append((*self._span(node), code))

    def set_keyword(self, call: ast.Call, name: str, value: str) -> None:
        given = {keyword.arg: keyword.value for keyword in call.keywords}
        if name in given:
            return self.replace(given[name], value)
        # The argument may be hidden in `**settings`, or be among the positional ones.
        if None in given or len(call.args) > 3 or any(isinstance(each, ast.Starred) for each in call.args):
            raise CannotEdit
        closing = self._span(call)[1] - 1
        ends = [self._span(each)[1] for each in (*call.args, *given.values())]
        at = min(max(ends, default=closing), closing)
        brackets = re.match(rb"(\s*\))*", self.text[at:closing])  # around the last argument
        at += brackets.end() if brackets else 0
        self.changes.append((at, at, f"{', ' if ends else ''}{name}={value}"))

    def remove(self, statement: Any) -> None:
        blocks = (block for node in ast.walk(self.tree) for _, block in ast.iter_fields(node))
        block = next(each for each in blocks if isinstance(each, list) and statement in each)
        others_stay = any(
            (*self._lines(each), "") not in self.changes for each in block if each is not statement
        )
        (first, last), (start, end) = self._lines(statement), self._span(statement)
        is_alone = not self.text[first:start].strip() and self.text[end:last].strip()[:1] in (b"", b"#")
        self.changes.append((first, last, "") if others_stay and is_alone else (start, end, "pass"))

    def _lines(self, node: Any) -> tuple[int, int]:
        return self._starts[node.lineno - 1], self._starts[node.end_lineno]

    def insert_before(self, statement: Any, code: str) -> None:
        at = self._lines(statement)[0]
        indent = self.text[at : self._span(statement)[0]].decode()
        if indent.strip():
            raise CannotEdit
        self.changes.append((at, at, indent + code + self._newline))

    def need_import(self, module: str) -> None:
        imports = [node for node in self.tree.body if isinstance(node, (ast.Import, ast.ImportFrom))]
        plain = [alias for node in imports if isinstance(node, ast.Import) for alias in node.names]
        if not any(alias.name.partition(".")[0] == module and not alias.asname for alias in plain):
            if not imports:
                raise CannotEdit
            # After the first row of imports, since the script may set variables before them.
            rest = self.tree.body[self.tree.body.index(imports[0]) :]
            *_, last = itertools.takewhile(imports.__contains__, rest)
            at = self._lines(last)[1]
            self.changes.append((at, at, f"import {module}{self._newline}"))


def name_of(node: Any) -> str:
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


class Sources:
    def __init__(self) -> None:
        self.files: dict[str, Source] = {}

    def add(self, texts: dict[str, str]) -> None:
        for path in texts.keys() - self.files.keys():
            try:
                self.files[path] = Source(texts[path])
            except SyntaxError:  # the program's Python may be newer than ours
                continue

    def at(self, frame: Sequence[Any]) -> tuple[Source, int]:
        if frame[0] not in self.files:
            raise CannotEdit
        return self.files[frame[0]], frame[1]

    def innermost(self, sites: Sequence[Site]) -> Iterator[tuple[Source, int]]:
        if not sites or not all(sites):
            raise CannotEdit
        return (self.at(site[-1]) for site in sites)

    def remove_calls(self, sites: Sequence[Site], name: str) -> None:
        for source, line in self.innermost(sites):
            calls = source.calls(name, line)
            statements = [each for each in source.nodes(ast.Expr, line) if each.value in calls]
            source.remove(only(statements))

    def set_keyword(self, sites: Sequence[Site], callee: str, name: str, value: str) -> bool:
        """Change the calls at these sites. Returns whether there were any."""
        calls = [
            (source, call) for source, line in self.innermost(sites) for call in source.calls(callee, line)
        ]
        for source, call in calls:
            source.set_keyword(call, name, value)
        return bool(calls)

    def set_in_trainer(self, sites: Sequence[Site], callee: str, name: str, value: str) -> None:
        """Where a trainer made the call, its own setting is changed. That is looked for in the same files."""
        files = {frame[0] for site in sites for frame in site} & self.files.keys()
        source, call = only(
            [(self.files[path], call) for path in files for call in self.files[path].calls(callee)]
        )
        source.set_keyword(call, name, value)

    def before_loop(self, site: Site, code: str, module: str | None = None) -> None:
        """`site` is where a step ended. `{}` in the code stands for its variable. Trainers hide the loop."""
        for frame in site:
            source, line = self.at(frame)
            if loops := source.nodes((ast.For, ast.While), line):
                break
        if not site:
            raise CannotEdit
        statement = loops[0] if loops else source.nodes(ast.stmt, line)[-1]
        names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
        assigned = {node.id for node in names if isinstance(node.ctx, ast.Store)}
        if "{}" in code and (not frame[2] or frame[2] in assigned):
            raise CannotEdit
        if module:
            source.need_import(module)
        source.insert_before(statement, code.replace("{}", frame[2] or ""))

    def diff(self, folder: str) -> bytes:
        """`git apply` takes it in that folder."""
        lines: list[bytes] = []
        for path, source in sorted(self.files.items()):
            # A tab ends a name that holds spaces.
            old, new = (os.fsencode(f"{side}/{relative(path, folder)}\t") for side in "ab")
            before, after = (re.findall(rb"[^\n]*\n|[^\n]+", text) for text in (source.text, source.edited()))
            lines += difflib.diff_bytes(difflib.unified_diff, before, after, old, new)
        return b"".join(
            line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines
        )


def relative(path: str, folder: str) -> str:
    """A path within the folder is shortened. Both may be from a server with another system than ours."""
    path, folder = path.replace("\\", "/"), folder.replace("\\", "/").rstrip("/") + "/"
    return path[len(folder) :] if path.startswith(folder) else path


def only(found: Sequence[Any]) -> Any:
    if len(found) != 1:
        raise CannotEdit
    return found[0]
