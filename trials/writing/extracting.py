"""Moves statements of a loop into a function before it, for a decorator to replay or to compile."""

import ast
import re

import libcst as cst

from whyidle.trials.edits import CannotEdit
from whyidle.trials.writing import frozen
from whyidle.trials.writing.draft import Draft
from whyidle.trials.writing.frozen import Piece
from whyidle.trials.writing.source import Source, code_of, is_upload, key_of

Loop = cst.For | cst.While
_NUMBERS = r"range|(.*\.)?(trange|count)"


def loops_around(source: Source, line: int) -> list[Loop]:
    """Those in the line's own function, the outermost first."""
    start = max((source.lines(each)[0] for each in source.nodes(cst.FunctionDef, line)), default=0)
    loops: list[Loop] = source.nodes((cst.For, cst.While), line)
    return [each for each in loops if source.lines(each)[0] > start]


class Extraction:
    """`statements` lie in the loop, in their order. The function is called where `first` of them stood."""

    def __init__(
        self, draft: Draft, source: Source, loop: Loop, statements: list[cst.BaseStatement], first: int = 0
    ) -> None:
        self._draft, self._source, self._loop, self._statements = draft, source, loop, statements
        self._first = statements[first]
        self._lines = {line for each in statements for line in source.lines(each)}
        self._code = frozen.Code(draft.program)
        self.inside = [piece_of(source, each) for each in statements]
        self._made = list(dict.fromkeys(name for each in self.inside for name in each.names(ast.Store)))
        self._whole = piece_of(source, loop)
        self._read_first: list[str] = []
        for at, piece in enumerate(self.inside):
            made = {name for each in self.inside[:at] for name in each.names(ast.Store)}
            self._read_first += _read_before_made(piece, made)
        varying = self._whole.names(ast.Store)
        self._arguments = {name: name for name in self._read_first if name in varying}  # by parameter

    def reached(self, with_models: bool) -> list[Piece]:
        return self._code.reached_from(self.inside + self._code.models() * with_models)

    def others(self) -> list[Piece]:
        """The rest of the loop, and what that calls."""
        simple = (each for each in self._whole.walk(ast.stmt) if not hasattr(each, "body"))
        rest = [Piece(self._source.name, each) for each in simple if each.lineno not in self._lines]
        return self._code.reached_from(rest)

    def obstacle(self, with_models: bool, spared: tuple[str, ...] = ()) -> str:
        """What the function could not do more than once. The `spared` names are of things with no state."""
        own = (set(self._made) - set(self._read_first)) | set(spared)
        for piece in self.inside:
            if piece.jumps():
                return f"{piece.place()} may leave the step"
            for node in piece.walk((ast.If, ast.IfExp, ast.While)):
                test = Piece(piece.file, getattr(node, "test", node))
                if varying := set(test.names(ast.Load)) & {*self._made, *self._arguments}:
                    return f"{piece.place(node)} branches on `{min(varying)}`"
        if counters := self._counters() & set(self._arguments):
            return f"it uses the counter `{min(counters)}`"
        reached = self.reached(with_models)
        effects = [frozen.effect_of(each, own if each in self.inside else ()) for each in reached]
        effects.append(frozen.changed_by(self._whole, reached))
        return next(filter(None, effects), "") or frozen.changed_meanwhile(reached, self.others())

    def _counters(self) -> set[str]:
        """The names that count the loop's turns."""
        found = set()
        for node in self._whole.walk((ast.For, ast.AugAssign)):
            if isinstance(node, ast.AugAssign) and isinstance(node.value, ast.Constant):
                found.add(ast.unparse(node.target))
            elif isinstance(node, ast.For):
                names, called = Piece("", node.target).names(ast.Store), Piece("", node.iter).called()
                counts = any(re.fullmatch(_NUMBERS, each) for each in called[:2])
                found.update(names if counts else names[:1] * ("enumerate" in called))
        return found

    def pass_on_gpu(self) -> None:
        """A graph's inputs must be on the GPU, so each `x.to(device)` of an argument goes into the call."""
        source, moved = self._source, {}
        for call in (call for each in self._statements for call in source.within(each, cst.Call)):
            if is_upload(call):
                what = cst.ensure_type(call.func, cst.Attribute).value
                root = re.split(r"\W", code_of(what))[0]
                if root in self._arguments and isinstance(what, cst.Name | cst.Subscript | cst.Attribute):
                    moved[call] = root, what
        for call, (root, what) in moved.items():
            if isinstance(what, cst.Name):
                name = root
            else:
                name = source.unused_name(re.sub(r"\W+", "_", key_of(what) or code_of(what)).strip("_"))
                uses = sum(each.id == root for piece in self.inside for each in piece.walk(ast.Name))
                if uses == sum(other == root for other, _ in moved.values()):
                    self._arguments.pop(root, None)
            self._arguments[name] = code_of(call)
            self._draft.of(source).replace(call, name)

    def write(self, decorator: str, name: str) -> None:
        source, changes = self._source, self._draft.of(self._source)
        name = source.unused_name(name)
        scope = next(source.around(self._loop, cst.FunctionDef), source.module)
        used = {
            each.value
            for each in source.within(scope, cst.Name)
            if source.lines(each)[0] not in self._lines and _is_variable(source, each)
        }
        results = ", ".join(each for each in self._made if each in used or each in self._read_first)
        call = f"{name}({', '.join(self._arguments.values())})"
        changes.move_into_function(
            self._statements,
            before=self._loop,
            head=f"@{decorator}\ndef {name}({', '.join(self._arguments)}):",
            tail=f"return {results}" if results else "",
        )
        changes.leave_behind(self._first, f"{results} = {call}" if results else call)


def piece_of(source: Source, statement: cst.CSTNode) -> Piece:
    """The same statement as `ast` has it, with its true lines."""
    tree = ast.parse(code_of(statement.with_changes(leading_lines=[])))
    ast.increment_lineno(tree, source.lines(statement)[0] - 1)
    if len(tree.body) != 1:
        raise CannotEdit(f"{source.name}:{source.lines(statement)[0]} has several statements on one line")
    return Piece(source.name, tree.body[0])


def _read_before_made(piece: Piece, made: set[str]) -> list[str]:
    if not isinstance(piece.node, ast.With):
        return [name for name in piece.names(ast.Load) if name not in made]
    found, made = [], set(made)
    for each in (Piece(piece.file, node) for node in (*piece.node.items, *piece.node.body)):
        found += _read_before_made(each, made)
        made.update(each.names(ast.Store))
    return found


def _is_variable(source: Source, name: cst.Name) -> bool:
    parent = source.parents[name]
    return getattr(parent, "attr", None) is not name and getattr(parent, "keyword", None) is not name
