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
_NO_CHANGE = ("", "np", "numpy", "torch")  # `np.append()` returns a new array
_SHARES_MEMORY = r"share_memory|\b(Value|Array|Manager|SharedMemory)\("


def may_be_shared(program: Program) -> bool:
    """Workers do see a change to shared memory."""
    return bool(program.mentions(_SHARES_MEMORY))


class Copies:
    """`loader` is from a timed run, which has seen which of the user's functions its dataset holds."""

    def __init__(self, program: Program, loader: Entry) -> None:
        self._code = code = frozen.Code(program, needs_all=False)
        self._loader = loader
        self._held = {each for each in code.functions() if code.name_of(each) in loader.functions}
        self._called = [each for each in self._held if self._is_called_by_loader(each)]
        self._reading = self._held.intersection(code.reached_from(self._called))
        self._read = {each for piece in self._reading for each in _lasting_values(piece)}
        self._owners = self._names_of_dataset()

    def _is_called_by_loader(self, function: Piece) -> bool:
        kind, _, name = self._code.name_of(function).rpartition(".")
        return name in _READERS or not kind

    def _names_of_dataset(self) -> set[str]:
        """What the code calls the dataset and its parts, such as `train_set` in `self.train_set`."""
        kinds = {name.partition(".")[0] for name in self._loader.functions if "." in name}
        names = {"dataset", "transform", *self._code.names_of_instances(*kinds, self._loader.dataset)}
        for call in (each for file in self._code.files for each in file.walk(ast.Call)):
            if call.args and getattr(call.func, "attr", getattr(call.func, "id", "")) == "DataLoader":
                names.add(ast.unparse(call.args[0]))
        return set(map(_last_name, names))

    def missed(self, at_step: Stack, are_kept: bool) -> Iterator[str]:
        """What the loop changes while workers live: during a pass, or at any time if they are kept."""
        begins_pass = self._loader.used or []
        loops = [
            loop
            for loop in self._code.loops_around(at_step + begins_pass)
            if are_kept or not any(_holds(loop, *frame) for frame in begins_pass)
        ]
        yield from filter(None, (frozen.changed_by(loop, list(self._reading)) for loop in loops))
        pieces = self._code.reached_from(loops + self._code.callbacks() * are_kept)
        given = {name for piece in pieces for name in self._given_the_dataset(piece)}
        for piece in (each for each in pieces if each not in self._reading):
            is_given = _last_name(self._code.name_of(piece)) in given
            parameters = {each.arg for each in piece.walk(ast.arg) if is_given}
            parameters -= set() if piece in self._held else {"self"}
            batches = {name for loop in piece.walk(ast.For) for name in Piece("", loop.target).own_names()}
            yield from self._changes(piece, (self._owners - batches) | parameters)

    def _given_the_dataset(self, piece: Piece) -> Iterator[str]:
        """The functions to which it passes the dataset, and the dataset's methods that it calls."""
        for call in piece.walk(ast.Call):
            values = [getattr(call.func, "value", None), *call.args, *(each.value for each in call.keywords)]
            if any(getattr(each, "attr", getattr(each, "id", "")) in self._owners for each in values):
                yield _last_name(ast.unparse(call.func))

    def _changes(self, piece: Piece, owners: set[str]) -> Iterator[str]:
        """`owners` are the names that the dataset and its parts have in this piece."""
        for statement in piece.walk(ast.Global):
            for name in (name for name in statement.names if ("", name) in self._read):
                yield f"{piece.place(statement)} changes `{name}`"
        for node, target in _changed_in(piece):
            owner, name = _owner_and_name(target)
            if owner in owners:  # a library's dataset reads its own attributes unseen
                is_read = ("self", name) in self._read or not self._called or name == "transform"
            elif owner:  # such as `args.size`, which the dataset reads as `self.args.size`
                is_read = owner != "self" and (owner, name) in self._read
            else:  # a global, or settings that the dataset was given
                is_setting = _has_named_entry(node) and ("self", name) in self._read
                is_read = (is_setting or ("", name) in self._read) and name not in piece.own_names()
            if is_read:
                yield f"{piece.place(target)} changes `{ast.unparse(target)}`"

    def lost(self) -> Iterator[str]:
        """What the dataset collects as it is read, and the rest of the program looks at."""
        # A plain assignment may only open a file, which each worker does for itself.
        changes = (each for piece in self._called for each in _changed_in(piece))
        collected = {_owner_and_name(target) for node, target in changes if node is not target}
        for file in self._code.files if collected else []:
            for node in (each for each in file.walk(ast.Attribute) if ("self", each.attr) in collected):
                if _owner_and_name(node)[0] in self._owners:
                    yield f"{file.place(node)} reads `{ast.unparse(node)}`"


def _last_name(code: str) -> str:
    return code.rpartition(".")[2]


def _owner_and_name(node: ast.expr) -> tuple[str, str]:
    """Such as `dataset` and `size` for `loader.dataset.size`. A variable has no owner."""
    owner, _, name = ast.unparse(node).rpartition(".")
    return _last_name(owner), name


def _has_named_entry(node: ast.AST) -> bool:
    return isinstance(node, ast.Subscript) and isinstance(getattr(node.slice, "value", None), str)


def _holds(block: Piece, file: str, line: int) -> bool:
    """Whether the line is in the body of a loop or of a function."""
    body = getattr(block.node, "body", [])
    return file == block.file and body[0].lineno <= line <= body[-1].end_lineno


def _lasting_values(function: Piece) -> Iterator[tuple[str, str]]:
    """The globals that it reads, and the attributes that it reads of those and of `self`."""
    own = function.own_names() - {"self"}
    nodes: Iterator[ast.expr] = function.walk((ast.Name, ast.Attribute))
    return (_owner_and_name(node) for node in nodes if frozen.root_of(node) not in own)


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
            and frozen.changed_by_call(node) not in _NO_CHANGE
        ):
            target = node.func.value
        else:
            continue
        while isinstance(target, ast.Subscript):
            target = target.value
        yield node, target
