"""One Python file of the user's, as LibCST reads it."""

import functools
import itertools
import re
from collections.abc import Iterator
from typing import TypeVar

import libcst as cst
from libcst import metadata
from libcst.helpers import get_full_name_for_node

from whyidle.analyze.results.origins import Stack
from whyidle.trials.edits import CannotEdit

Node = TypeVar("Node", bound=cst.CSTNode)
Kinds = type[Node] | tuple[type[Node], ...]


def name_of(node: cst.CSTNode) -> str:
    """A node's dotted name, such as `torch.optim.Adam`. For a call, the name of what is called."""
    return get_full_name_for_node(node) or ""


def last_name(node: cst.CSTNode) -> str:
    return name_of(node).rpartition(".")[2]


def text_of(node: cst.CSTNode | None) -> str | None:
    """The value of a plain string."""
    return str(node.evaluated_value) if isinstance(node, cst.SimpleString) else None


def key_of(node: cst.CSTNode) -> str | None:
    """The string in `table["key"]`."""
    return text_of(getattr(node.slice[0].slice, "value", None)) if isinstance(node, cst.Subscript) else None


def keyword_of(call: cst.Call, name: str) -> cst.Arg | None:
    return next((arg for arg in call.args if arg.keyword and arg.keyword.value == name), None)


def code_of(node: cst.CSTNode) -> str:
    return cst.Module([]).code_for_node(node)


def is_upload(call: cst.Call) -> bool:
    """Whether it is such as `x.to(device)` or `x.cuda()`."""
    given = " ".join(code_of(arg.value) for arg in call.args)
    is_to_gpu = last_name(call) == "to" and re.search("cuda|device|rank", given, re.IGNORECASE)
    return isinstance(call.func, cst.Attribute) and bool(is_to_gpu or last_name(call) == "cuda")


class Source:
    def __init__(self, name: str, path: str, text: bytes) -> None:
        self.name, self.path = name, path
        try:
            self.module = cst.parse_module(text)
        except (cst.ParserSyntaxError, SyntaxError, UnicodeError):
            raise CannotEdit(f"{name} cannot be read as Python") from None
        if self.module.bytes != text:
            raise CannotEdit(f"{name} could not be written back as it is")
        self._tree = cst.MetadataWrapper(self.module, unsafe_skip_copy=True)
        self._positions = self._tree.resolve(metadata.PositionProvider)
        starts = {node: (at.start.line, at.start.column) for node, at in self._positions.items()}
        outer_first = list(starts)[::-1]
        self._in_order = sorted(outer_first, key=starts.__getitem__)
        self.parents = self._tree.resolve(metadata.ParentNodeProvider)

    def lines(self, node: cst.CSTNode) -> range:
        return range(self._positions[node].start.line, self._positions[node].end.line + 1)

    def is_on(self, stack: Stack, node: cst.CSTNode) -> bool:
        return any(file == self.name and line in self.lines(node) for file, line in stack)

    def nodes(self, kind: Kinds[Node], line: int | None = None) -> list[Node]:
        """The nodes of a kind that hold the line, in the order of their starts, and the outer first."""
        found = (node for node in self._in_order if isinstance(node, kind))
        return [node for node in found if line is None or line in self.lines(node)]

    def calls(self, pattern: str, line: int | None = None) -> list[cst.Call]:
        return [
            call for call in self.nodes(cst.Call, line) if re.fullmatch(pattern, self.full_name(call.func))
        ]

    def full_name(self, node: cst.CSTNode) -> str:
        """The name with its import followed: after `from gc import collect as tidy`, `gc.collect`."""
        first, dot, rest = name_of(node).partition(".")
        return self._imported.get(first, first) + dot + rest

    @functools.cached_property
    def _imported(self) -> dict[str, str]:
        found = {}
        for alias in self.nodes(cst.ImportAlias):
            module = getattr(self.parents[alias], "module", None)
            name = ".".join(filter(None, [module and name_of(module), alias.evaluated_name]))
            found[alias.evaluated_alias or alias.evaluated_name] = name
        return found

    def around(self, node: cst.CSTNode, kind: Kinds[Node]) -> Iterator[Node]:
        """The nodes of that kind that hold this one, or are it; the innermost first."""
        each: cst.CSTNode | None = node
        while each is not None:
            if isinstance(each, kind):
                yield each
            each = self.parents.get(each)

    def within(self, outer: cst.CSTNode, kind: Kinds[Node]) -> list[Node]:
        return [node for node in self.nodes(kind) if outer in self.around(node, type(outer))]

    def statement_of(self, node: cst.CSTNode) -> cst.BaseStatement:
        """The innermost one that stands in a block by itself, as an `elif` does not."""
        found = self.around(node, cst.BaseStatement)
        return next(each for each in found if isinstance(self.parents[each], cst.Module | cst.IndentedBlock))

    def unused_name(self, wanted: str) -> str:
        used = {
            each.value for each in self.nodes(cst.Name) if getattr(self.parents[each], "attr", 0) is not each
        }
        return next(name for at in itertools.count() if (name := wanted + "_" * at) not in used)

    def bindings(self, node: cst.CSTNode, name: str) -> list[metadata.Assignment]:
        """All assignments that give the name a value, as seen from the node."""
        scope = self._tree.resolve(metadata.ScopeProvider).get(node)
        return [each for each in (scope[name] if scope else ()) if isinstance(each, metadata.Assignment)]


def is_import(statement: cst.CSTNode) -> bool:
    return isinstance(statement, cst.SimpleStatementLine) and isinstance(
        statement.body[0], cst.Import | cst.ImportFrom
    )
