"""Reads the user's code for changes that a loader's workers would miss or lose, as each has only a copy.

A run shows such a change only if it happens early. A curriculum may begin after hours.
"""

import ast
from collections.abc import Iterator

from whyidle.analyze.results.origins import Entry, Stack
from whyidle.trials.writing import frozen
from whyidle.trials.writing.draft import Program
from whyidle.trials.writing.frozen import Piece

# A loader calls these methods of its dataset, of that one's transforms and of its `collate_fn`.
_READERS = ("__getitem__", "__getitems__", "__iter__", "__next__", "__call__", "forward")
_OF_TENSORS = {"data", "grad"}  # `weight.data = ...` does not set a dataset's `self.data`
_SHARES_MEMORY = r"share_memory|\b(Value|Array|Manager|SharedMemory)\("


class Copies:
    """`loader` is from a timed run, which has seen which of the user's functions its dataset holds."""

    def __init__(self, program: Program, loader: Entry) -> None:
        self._code, self._loader = frozen.Code(program, needs_all=False), loader
        self._held = [each for each in self._code.functions() if self._code.name_of(each) in loader.functions]
        called = [each for each in self._held if self._is_called_by_loader(each)]
        self._reading = [each for each in self._code.reached_from(called) if each in self._held]
        self.may_be_shared = bool(program.mentions(_SHARES_MEMORY))

    def _is_called_by_loader(self, function: Piece) -> bool:
        kind, _, name = self._code.name_of(function).rpartition(".")
        return name in _READERS or not kind

    def missed(self, at_step: Stack, are_kept: bool) -> Iterator[str]:
        """What the loop changes while workers live: during a pass, or at any time if they are kept."""
        begins_pass = self._loader.used or []
        loops = [
            loop
            for loop in self._code.loops_around(at_step + begins_pass)
            if are_kept or not any(_holds(loop, *frame) for frame in begins_pass)
        ]
        yield from filter(None, (frozen.changed_by(loop, self._reading) for loop in loops))
        read = {name for piece in self._reading for name in _lasting_names(piece)}
        for piece in self._code.reached_from(loops + self._code.callbacks() * are_kept):
            if piece not in self._reading:
                yield from self._changes(piece, read)

    def _changes(self, piece: Piece, read: set[str]) -> Iterator[str]:
        own = piece.own_names()
        batches = {name for loop in piece.walk(ast.For) for name in Piece("", loop.target).names(ast.Store)}
        for statement in piece.walk(ast.Global):
            yield from (
                f"{piece.place(statement)} changes `{name}`" for name in read.intersection(statement.names)
            )
        for _, target in _changed_in(piece):
            *owners, name = ast.unparse(target).split(".")
            if not owners:
                is_read = name in read - own
            elif owners == ["self"]:
                is_read = name in read and piece in self._held
            else:  # a library's dataset reads its own attributes unseen
                is_read = name in (read | {"transform"}) - _OF_TENSORS or owners[-1].endswith("dataset")
            if is_read and batches.isdisjoint(owners[:1]):
                yield f"{piece.place(target)} changes `{ast.unparse(target)}`"

    def lost(self) -> Iterator[str]:
        """What the dataset collects as it is read, and the rest of the program looks at."""
        collected = {
            ast.unparse(target).removeprefix("self.")
            for piece in self._reading
            for node, target in _changed_in(piece)
            # A plain assignment may only open a file, which each worker does for itself.
            if node is not target and ast.unparse(target).startswith("self.")
        }
        for file in self._code.files:
            for node in (each for each in file.walk(ast.Attribute) if each.attr in collected - _OF_TENSORS):
                is_within = any(_holds(each, file.file, node.lineno) for each in self._held)
                if not is_within and ast.unparse(node.value) != "self":
                    yield f"{file.place(node)} reads `{ast.unparse(node)}`"


def _holds(block: Piece, file: str, line: int) -> bool:
    """Whether the line is in the body of a loop or of a function."""
    body = getattr(block.node, "body", [])
    return file == block.file and body[0].lineno <= line <= body[-1].end_lineno


def _lasting_names(function: Piece) -> Iterator[str]:
    """The globals that it reads, and the attributes that it reads of those and of `self`."""
    own = function.own_names()
    yield from set(function.names(ast.Load)) - own
    for node in function.walk(ast.Attribute):
        if frozen.root_of(node) not in own - {"self"}:
            yield node.attr


def _changed_in(piece: Piece) -> Iterator[tuple[ast.AST, ast.expr]]:
    """Each change, with what it changes: `data.sizes` for `data.sizes[0] = 1` and `data.sizes.append(1)`."""
    for node in ast.walk(piece.node):
        if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
            target: ast.expr = node
        elif isinstance(node, ast.AugAssign):
            target = node.target
        elif (
            isinstance(node, ast.Call)
            and isinstance(node.func, ast.Attribute)
            and frozen.changed_by_call(node)
        ):
            target = node.func.value
        else:
            continue
        while isinstance(target, ast.Subscript):
            target = target.value
        yield node, target
