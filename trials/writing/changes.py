"""The changes that a draft makes to one Python file."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import libcst as cst

from whyidle.trials.edits import CannotEdit
from whyidle.trials.writing.source import Source, is_import, keyword_of

Statements = list[Any]
_GONE = cst.Pass()  # stands for a removed statement. It stays only after `if condition:` on the same line.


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
        self._defined: dict[cst.CSTNode, dict[str, None]] = defaultdict(dict)
        self._moved: dict[cst.CSTNode, Statements] = {}  # each is filled in as its block is left
        self._left_behind: dict[cst.CSTNode, str] = {}
        self._functions: dict[cst.CSTNode, tuple[Sequence[cst.CSTNode], str, str]] = {}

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

    def define(self, statement: cst.CSTNode, code: str) -> None:
        """Insert a class or a function, with empty lines around it."""
        self._defined[statement][code] = None

    def move_into_function(
        self, statements: Sequence[cst.CSTNode], before: cst.CSTNode, head: str, tail: str
    ) -> None:
        """`before` is a statement that holds them. They take their other changes along."""
        self._moved.update({each: [] for each in statements})
        self._functions[before] = statements, head, tail

    def leave_behind(self, moved: cst.CSTNode, code: str) -> None:
        self._left_behind[moved] = code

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
        bindings = self._source.bindings(node, module)
        if any(not isinstance(each.node, cst.Import) for each in bindings):
            raise CannotEdit(f"`{module}` names something else in {self._source.name}")
        if not bindings:
            self.add_import(node, f"import {module}")

    def add_import(self, node: cst.CSTNode, code: str) -> None:
        """It goes after the first row of imports, since the script may set variables before them."""
        source, top = self._source, self._source.module.body
        first = next((at for at, each in enumerate(top) if is_import(each)), len(top))
        last = next((at for at in range(first, len(top)) if not is_import(top[at])), len(top)) - 1
        if first < len(top) and source.lines(top[last])[0] <= source.lines(node)[0]:
            self.insert(top[last], code, after=True)
        else:
            self.insert(source.statement_of(node), code)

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
            groups.append([*before, *self._with_definitions(original, own), *after])
        for at, original in reversed(list(enumerate(originals))):
            if original in self._wrapped:
                count, head = self._wrapped[original]
                body = [each for group in groups[at : at + count] for each in group]
                groups[at : at + count] = [[_with_body(head, body)], *([] for _ in range(count - 1))]
        for at, original in enumerate(originals):
            if original in self._moved:
                left = self._left_behind.get(original)
                self._moved[original], groups[at] = groups[at], [cst.parse_statement(left)] if left else []
        return [each for group in groups for each in group]

    def _with_definitions(self, original: cst.CSTNode, own: Statements) -> Statements:
        found: Statements = [cst.parse_statement(code) for code in self._defined.get(original, ())]
        if original in self._functions:
            statements, head, tail = self._functions[original]
            body = [each for moved in statements for each in self._moved[moved]]
            found.append(_with_body(head, [*body, cst.parse_statement(tail)] if tail else body))
        gap = [cst.EmptyLine(indent=False)] * (2 if original in self._source.module.body else 1)
        return (
            [
                each.with_changes(leading_lines=gap + [line for line in each.leading_lines if line.comment])
                for each in found + own
            ]
            if found
            else own
        )


def _with_body(head: str, body: Statements) -> cst.BaseStatement:
    return cst.parse_statement(f"{head} pass").with_changes(body=cst.IndentedBlock(body))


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
