"""One Python file of the user's, as LibCST reads it, and the changes that a draft makes to it."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import libcst as cst
from libcst import metadata
from libcst.helpers import get_full_name_for_node

from whyidle.trials.edits import CannotEdit

Node = TypeVar("Node", bound=cst.CSTNode)
Statements = list[Any]
_GONE = cst.Pass()  # stands for a removed statement. It stays only after `if condition:` on the same line.


def name_of(node: cst.CSTNode) -> str:
    """A node's dotted name, such as `torch.optim.Adam`. For a call, the name of what is called."""
    return get_full_name_for_node(node) or ""


def last_name(node: cst.CSTNode) -> str:
    return name_of(node).rpartition(".")[2]


def text_of(node: cst.CSTNode | None) -> str | None:
    """The value of a plain string."""
    return str(node.evaluated_value) if isinstance(node, cst.SimpleString) else None


def keyword_of(call: cst.Call, name: str) -> cst.Arg | None:
    return next((arg for arg in call.args if arg.keyword and arg.keyword.value == name), None)


def code_of(node: cst.CSTNode) -> str:
    return cst.Module([]).code_for_node(node)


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

    def nodes(self, kind: type[Node], line: int | None = None) -> list[Node]:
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

    def around(self, node: cst.CSTNode, kind: type[Node]) -> Iterator[Node]:
        """The nodes of that kind that hold this one, or are it; the innermost first."""
        each: cst.CSTNode | None = node
        while each is not None:
            if isinstance(each, kind):
                yield each
            each = self.parents.get(each)

    def is_within(self, node: cst.CSTNode, outer: cst.CSTNode) -> bool:
        return any(each is outer for each in self.around(node, type(outer)))

    def statement_of(self, node: cst.CSTNode) -> cst.BaseStatement:
        """The innermost one that stands in a block by itself, as an `elif` does not."""
        found = self.around(node, cst.BaseStatement)  # type: ignore[type-abstract]
        return next(each for each in found if isinstance(self.parents[each], cst.Module | cst.IndentedBlock))

    def bindings(self, node: cst.CSTNode, name: str) -> list[metadata.Assignment]:
        """All assignments that give the name a value, as seen from the node."""
        scope = self._tree.resolve(metadata.ScopeProvider).get(node)
        return [each for each in (scope[name] if scope else ()) if isinstance(each, metadata.Assignment)]


class Changes(cst.CSTTransformer):
    """Each refers to the file's first form, so those of several fixes do not move each other."""

    def __init__(self, source: Source) -> None:
        super().__init__()
        self._source = source
        self._of_node: dict[cst.CSTNode, list[Callable[[Any], Any]]] = defaultdict(list)
        self._before: dict[cst.CSTNode, dict[str, None]] = defaultdict(dict)  # each an ordered set of lines
        self._after: dict[cst.CSTNode, dict[str, None]] = defaultdict(dict)
        self._gone: set[cst.CSTNode] = set()
        self._wrapped: dict[cst.CSTNode, tuple[int, str]] = {}

    def result(self) -> bytes:
        return self._source.module.visit(self).bytes

    def change(self, node: cst.CSTNode, into: Callable[[Any], Any]) -> None:
        self._of_node[node].append(into)

    def replace(self, node: cst.CSTNode, code: str) -> None:
        self.change(node, lambda _: cst.parse_expression(code))

    def insert(self, statement: cst.CSTNode, code: str, after: bool = False) -> None:
        (self._after if after else self._before)[statement][code] = None

    def wrap(self, statements: Sequence[cst.CSTNode], head: str) -> None:
        self._wrapped[statements[0]] = len(statements), head

    def remove(self, small: cst.BaseSmallStatement, leaving: Sequence[cst.BaseExpression] = ()) -> None:
        """`leaving` are expressions that must still be worked out."""
        left = [cst.Expr(each) for each in leaving]
        self.change(small, lambda _: cst.FlattenSentinel(left) if left else _GONE)

    def remove_whole(self, statement: cst.CSTNode) -> None:
        self._gone.add(statement)

    def set_keyword(self, call: cst.Call, name: str, value: str) -> None:
        self.change(call, lambda now: _with_keyword(now, name, cst.parse_expression(value)))

    def need_import(self, node: cst.CSTNode, module: str) -> None:
        """Add an import if the module does not have its own name at that node."""
        source = self._source
        bindings = source.bindings(node, module)
        if any(not isinstance(each.node, cst.Import) for each in bindings):
            raise CannotEdit(f"`{module}` names something else in {source.name}")
        if not bindings:
            # After the first row of imports, since the script may set variables before them.
            top = source.module.body
            first = next((at for at, each in enumerate(top) if is_import(each)), len(top))
            last = next((at for at in range(first, len(top)) if not is_import(top[at])), len(top)) - 1
            if first < len(top) and source.lines(top[last])[0] <= source.lines(node)[0]:
                self.insert(top[last], f"import {module}", after=True)
            else:
                self.insert(source.statement_of(node), f"import {module}")

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        node = updated_node
        if isinstance(node, cst.Module | cst.IndentedBlock):
            node = node.with_changes(body=self._block(original_node.body, node.body))
        elif isinstance(node, cst.SimpleStatementLine | cst.SimpleStatementSuite) and _GONE in node.body:
            *others, last = [each for each in node.body if each is not _GONE] or [_GONE]
            last = last if last is _GONE else last.with_changes(semicolon=cst.MaybeSentinel.DEFAULT)
            node = node.with_changes(body=[*others, last])
        for into in self._of_node.get(original_node, ()):
            node = into(node)
        return node

    def _block(self, originals: Sequence[Any], updated: Sequence[Any]) -> Statements:
        groups: list[Statements] = []
        comments: Statements = []  # that stood above statements which are gone
        for original, statement in zip(originals, updated, strict=True):
            is_gone = original in self._gone or (
                isinstance(statement, cst.SimpleStatementLine) and statement.body[0] is _GONE
            )
            comments += statement.leading_lines
            own = [] if is_gone else [statement.with_changes(leading_lines=comments)]
            comments = comments if is_gone else []
            before, after = (
                map(cst.parse_statement, each.get(original, ())) for each in (self._before, self._after)
            )
            groups.append([*before, *own, *after])
        for at, original in reversed(list(enumerate(originals))):
            if original in self._wrapped:
                count, head = self._wrapped[original]
                body = cst.IndentedBlock([each for group in groups[at : at + count] for each in group])
                groups[at : at + count] = [[cst.parse_statement(f"{head} pass").with_changes(body=body)]]
        return [each for group in groups for each in group]


def is_import(statement: cst.CSTNode) -> bool:
    return isinstance(statement, cst.SimpleStatementLine) and isinstance(
        statement.body[0], cst.Import | cst.ImportFrom
    )


def _with_keyword(call: cst.Call, name: str, value: cst.BaseExpression) -> cst.Call:
    if given := keyword_of(call, name):
        return call.with_changes(
            args=[arg.with_changes(value=value) if arg is given else arg for arg in call.args]
        )
    tight = cst.SimpleWhitespace("")
    new = cst.Arg(value, cst.Name(name), cst.AssignEqual(tight, tight))
    if not call.args:
        return call.with_changes(args=[new])
    *earlier, last = call.args
    if isinstance(last.value, cst.GeneratorExp) and not last.value.lpar:
        last = last.with_deep_changes(last.value, lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
    # The new argument is laid out as the last one is: on the same line, or on one of its own.
    gap = getattr(earlier[-1].comma, "whitespace_after", None) if earlier else call.whitespace_before_args
    ending = last.comma.whitespace_after if isinstance(last.comma, cst.Comma) else last.whitespace_after_arg
    if isinstance(gap, cst.ParenthesizedWhitespace) and isinstance(ending, cst.ParenthesizedWhitespace):
        gap = gap.with_changes(first_line=ending.first_line, empty_lines=[])  # a comment stays with its line
        ending = ending.with_changes(first_line=cst.TrailingWhitespace())
    else:
        gap = cst.SimpleWhitespace(" ")
    if isinstance(last.comma, cst.Comma):
        new = new.with_changes(comma=cst.Comma(whitespace_after=ending))
    else:
        new = new.with_changes(whitespace_after_arg=ending)
    last = last.with_changes(comma=cst.Comma(whitespace_after=gap), whitespace_after_arg=tight)
    return call.with_changes(args=[*earlier, last, new])
