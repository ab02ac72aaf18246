"""Reads the user's code for what a CUDA graph or `jax.jit` would freeze, as its Python then runs only once.

A short trial cannot see what begins later, such as a schedule, so the code is read and not run.
"""

import ast
import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

from whyidle.analyze.results.origins import Stack
from whyidle.trials.edits import CannotEdit
from whyidle.trials.writing.draft import Program

Node = TypeVar("Node", bound=ast.AST)

# By a pattern for the name that is called: what such a call does.
_CALLS = {
    r".*\.(item|tolist|numpy|cpu)": "reads a result from the GPU",
    r"print|(.*(log\w*|writer|wandb|bar|file)|self)\.(log\w*|info|debug|add_\w+|set_\w+|write)": "logs",
    r"(.*\.)?(random|rng)\.(?!PRNGKey|key|split|fold_in)\w+|time\.\w+": "asks for the time or for chance",
}
_ADDS = (".append", ".appendleft", ".extend", ".insert", ".pop", ".popleft", ".put", ".update")
_TORCHS = r"(?i).*(opt\w*\.step|\.__init__)"  # calls that lead to no method of the user's
_JUMPS = (ast.Break, ast.Continue, ast.Return, ast.Raise, ast.Assert, ast.Yield, ast.YieldFrom, ast.Await)


class Piece(NamedTuple):
    """A statement or a function."""

    file: str
    node: ast.AST

    def walk(self, kind: type[Node] | tuple[type[Node], ...]) -> Iterator[Node]:
        return (each for each in ast.walk(self.node) if isinstance(each, kind))

    def names(self, context: type) -> list[str]:
        """The names that it reads (`ast.Load`) or gives a value (`ast.Store`), in their order."""
        # `total += 1` reads too.
        added_to = [each.target for each in self.walk(ast.AugAssign)] if context is ast.Load else []
        found = [each for each in self.walk(ast.Name) if isinstance(each.ctx, context) or each in added_to]
        targets = (Piece(self.file, each.target) for each in self.walk(ast.comprehension))
        own = {name.id for target in targets for name in target.walk(ast.Name)}
        found.sort(key=lambda each: (each.lineno, each.col_offset))
        return list(dict.fromkeys(each.id for each in found if each.id not in own))

    def own_names(self) -> set[str]:
        """Its parameters, and the names that it gives a value."""
        stored = (each.id for each in self.walk(ast.Name) if isinstance(each.ctx, ast.Store))
        return {*stored, *(each.arg for each in self.walk(ast.arg))}

    def called(self) -> list[str]:
        return [ast.unparse(each.func) for each in self.walk(ast.Call)]

    def place(self, node: ast.AST | None = None) -> str:
        return f"{self.file}:{getattr(node or self.node, 'lineno', 0)}"

    def jumps(self) -> bool:
        return any(self.walk(_JUMPS))


class Code:
    """The user's functions, by the names that may lead to them. That of a method begins with a dot."""

    def __init__(self, program: Program, needs_all: bool = True) -> None:
        self.files: list[Piece] = []
        for name in program.origins.files:
            try:
                self.files.append(Piece(name, ast.parse(program.read(name)[1] or b"")))
            except (SyntaxError, ValueError):  # the program's Python may be newer than ours
                if needs_all:
                    raise CannotEdit(f"{name} cannot be read by the Python that runs whyidle") from None
        self._functions: dict[str, list[Piece]] = defaultdict(list)
        self._properties: dict[str, list[Piece]] = defaultdict(list)
        classes = (each for file in self.files for each in file.walk(ast.ClassDef))
        self._class_of: dict[ast.AST, str] = {member: each.name for each in classes for member in each.body}
        for piece in self.functions():
            node = piece.node
            assert isinstance(node, ast.FunctionDef)
            module = piece.file.rpartition("/")[2].removesuffix(".py")
            if node not in self._class_of:
                names = [node.name, f"{module}.{node.name}"]
            elif node.name == "__call__":
                names = self.names_of_instances(self._class_of[node])
            else:
                names = [f".{node.name}"]
            for name in names:
                self._functions[name].append(piece)
            if any(ast.unparse(each) == "property" for each in node.decorator_list):
                self._properties[node.name].append(piece)

    def names_of_instances(self, *kinds: str) -> list[str]:
        return [name for kind in kinds for name in self._instances[kind]]

    @functools.cached_property
    def _instances(self) -> dict[str, list[str]]:
        """The names that are given the result of a call, by what is called."""
        found: dict[str, list[str]] = defaultdict(list)
        for node in (each for file in self.files for each in file.walk(ast.Assign)):
            for name in Piece("", node.value).called():
                found[name.rpartition(".")[2]] += [_called_as(ast.unparse(target)) for target in node.targets]
        return found

    def functions(self) -> list[Piece]:
        return self._all(ast.FunctionDef)

    def name_of(self, function: Piece) -> str:
        """Such as `Photos.__getitem__`, or `collate` for a function that is no method."""
        return f"{self._class_of.get(function.node, '')}.{getattr(function.node, 'name', '')}".lstrip(".")

    def callbacks(self) -> list[Piece]:
        """A trainer calls these from its own loop."""
        is_callback = re.compile(r"(\w+\.)?(on_\w+|training_step)").fullmatch
        return [each for each in self.functions() if is_callback(self.name_of(each))]

    def loops_around(self, stack: Stack) -> list[Piece]:
        def is_around(loop: Piece, file: str, line: int) -> bool:
            assert isinstance(loop.node, ast.stmt)
            return file == loop.file and loop.node.lineno <= line <= (loop.node.end_lineno or 0)

        return [each for each in self._all(ast.For, ast.While) if any(is_around(each, *at) for at in stack)]

    def models(self) -> list[Piece]:
        return self._functions[".forward"]

    def reached_from(self, pieces: Iterable[Piece]) -> list[Piece]:
        """The pieces, and all that they may call. A method is taken for each one of its name."""
        found = list(pieces)
        known = set(found)
        for piece in found:
            called = [name for name in piece.called() if not re.fullmatch(_TORCHS, name)]
            callees = [each for name in {*called, *map(_called_as, called)} for each in self._functions[name]]
            callees += [
                each for node in piece.walk(ast.Attribute) for each in self._properties[_last_part(node)]
            ]
            found += sorted(set(callees) - known, key=Piece.place)
            known.update(callees)
        return found

    def _all(self, *kinds: type[ast.AST]) -> list[Piece]:
        return [Piece(file.file, each) for file in self.files for each in file.walk(kinds)]

    def obstacle_in_models(self) -> str:
        """A model may also read what the training loop sets, such as a temperature."""
        inside = self.reached_from(self.models())
        loops = self._all(ast.For, ast.While)
        training = [each for each in loops if self._trains(each)] or loops
        outside = [each for each in self.reached_from(training + self.callbacks()) if each not in inside]
        effects = (*(changed_by(loop, inside) for loop in loops), *map(effect_of, inside))
        return next(filter(None, effects), "") or changed_meanwhile(inside, outside + self._all(ast.Global))

    def _trains(self, loop: Piece) -> bool:
        return any(name.endswith(".backward") for each in self.reached_from([loop]) for name in each.called())


def changed_by(loop: Piece, pieces: list[Piece]) -> str:
    """A name that the loop gives new values, and that one of the functions reads without being given it."""
    for piece in (
        each for each in pieces if each.file == loop.file and isinstance(each.node, ast.FunctionDef)
    ):
        if changed := (set(piece.names(ast.Load)) - piece.own_names()) & set(loop.names(ast.Store)):
            return f"the loop at {loop.place()} changes `{min(changed)}`"
    return ""


def _called_as(name: str) -> str:
    """Such as `.step` for `self.annealer.step`."""
    return "." + name.rpartition(".")[2] if "." in name else name


def effect_of(piece: Piece, own: Iterable[str] = ()) -> str:
    """What it does that would be done only once. `own` are the names that do not outlive one call."""
    own = set(own) | (set(piece.names(ast.Store)) if isinstance(piece.node, ast.FunctionDef) else set())
    for node in ast.walk(piece.node):
        if what := _effect(node, own):
            return f"{piece.place(node)} {what}"
    return ""


def _effect(node: ast.AST, own: set[str]) -> str:
    if isinstance(node, ast.Call):
        name = ast.unparse(node.func)
        if name.startswith(("torch.", "jax.", "optax.")):
            return ""
        if name == "next" and not isinstance(node.args[0], ast.Call):
            return f"changes `{ast.unparse(node.args[0])}`"
        if (changed := changed_by_call(node)) and root_of(node.func) not in own:
            return f"changes `{changed}`"
        return next((what for pattern, what in _CALLS.items() if re.fullmatch(pattern, name)), "")
    if isinstance(node, ast.Global | ast.Nonlocal):
        return f"changes `{node.names[0]}`"
    if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name) and node.target.id not in own:
        return f"counts in `{node.target.id}`"
    is_stored = isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store)
    return f"changes `{ast.unparse(node)}`" if is_stored and root_of(node) not in own else ""


def root_of(node: ast.AST) -> str:
    return re.split(r"\W", ast.unparse(node))[0]


def changed_meanwhile(inside: list[Piece], outside: list[Piece]) -> str:
    """An attribute, an entry or a global name that the code inside reads, and the code outside sets."""
    called = {name for piece in inside for name in piece.called()}
    # In `loss.mean()`, the name is no attribute that `meter.mean = ...` sets.
    callees = (call.func for piece in inside for call in piece.walk(ast.Call))
    methods = {each for each in callees if root_of(each) != "self"}
    nodes = (node for piece in inside for node in piece.walk((ast.Attribute, ast.Subscript)))
    read = {_last_part(node) for node in nodes if node not in methods}
    names = {name for piece in inside for name in piece.names(ast.Load)}
    for piece in outside:
        for node in ast.walk(piece.node):
            if isinstance(node, ast.Global | ast.Nonlocal) and (shared := names.intersection(node.names)):
                return f"{piece.place(node)} changes `{min(shared)}`"
            is_set = isinstance(getattr(node, "ctx", None), ast.Store) and _last_part(node)
            if is_set and (_last_part(node) in read or ast.unparse(node) in called):
                return f"{piece.place(node)} changes `{ast.unparse(node)}`"
            if (changed := changed_by_call(node)).rpartition(".")[2] in (read | names) - {""}:
                return f"{piece.place(node)} changes `{changed}`"
    return ""


def changed_by_call(node: ast.AST) -> str:
    """Such as `settings` for `settings.update(...)`."""
    name = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
    return name.rpartition(".")[0] if name.endswith(_ADDS) else ""


def _last_part(node: ast.AST) -> str:
    if isinstance(node, ast.Subscript):
        return str(node.slice.value) if isinstance(node.slice, ast.Constant) else _last_part(node.value)
    return node.attr if isinstance(node, ast.Attribute) else ""
