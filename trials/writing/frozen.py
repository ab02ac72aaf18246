"""Reads the user's code for what a CUDA graph or `jax.jit` would freeze, as its Python then runs only once.

A short trial cannot see what begins later, such as a schedule, so the code is read and not run.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from whyidle.trials.writing.draft import Program

# By a pattern for the name that is called: what such a call does.
_CALLS = {
    r".*\.(item|tolist|numpy|cpu)": "reads a result from the GPU",
    r"print|(.*(log\w*|writer|wandb|bar|file)|self)\.(log\w*|info|debug|add_\w+|set_\w+|write)": "logs",
    r"(.*\.)?(random|rng)\.(?!PRNGKey|key|split|fold_in)\w+|time\.\w+": "asks for the time or for chance",
}
_ADDS = (".append", ".appendleft", ".extend", ".insert", ".pop", ".popleft", ".put", ".update")
_JUMPS = (ast.Break, ast.Continue, ast.Return, ast.Raise, ast.Assert, ast.Yield, ast.YieldFrom, ast.Await)


class Piece(NamedTuple):
    """A statement or a function."""

    file: str
    node: ast.AST

    def walk(self, kind: type | tuple[type, ...] = ast.AST) -> Iterator[ast.AST]:
        return (each for each in ast.walk(self.node) if isinstance(each, kind))

    def names(self, context: type) -> list[str]:
        """The names that it reads (`ast.Load`) or gives a value (`ast.Store`), in their order."""
        nodes = [each for each in ast.walk(self.node) if isinstance(each, ast.Name)]
        if context is ast.Load:  # `total += 1` reads too
            added_to = [each.target for each in ast.walk(self.node) if isinstance(each, ast.AugAssign)]
            found = [each for each in nodes if isinstance(each.ctx, ast.Load) or each in added_to]
        else:
            found = [each for each in nodes if isinstance(each.ctx, context)]
        own = {
            name.id
            for each in ast.walk(self.node)
            if isinstance(each, ast.comprehension)
            for name in ast.walk(each.target)
            if isinstance(name, ast.Name)
        }
        found.sort(key=lambda each: (each.lineno, each.col_offset))
        return list(dict.fromkeys(each.id for each in found if each.id not in own))

    def called(self) -> list[str]:
        return [ast.unparse(each.func) for each in ast.walk(self.node) if isinstance(each, ast.Call)]

    def place(self, node: ast.AST | None = None) -> str:
        return f"{self.file}:{getattr(node or self.node, 'lineno', 0)}"

    def jumps(self) -> bool:
        return any(self.walk(_JUMPS))


class Code:
    """The user's functions, by name."""

    def __init__(self, program: Program) -> None:
        self.trees = {name: ast.parse(program.read(name)[1] or b"") for name in program.origins.files}
        self._functions: dict[str, list[Piece]] = defaultdict(list)
        for file, tree in self.trees.items():
            methods = {
                each for kind in ast.walk(tree) if isinstance(kind, ast.ClassDef) for each in kind.body
            }
            module = file.rpartition("/")[2].removesuffix(".py")
            for node in (each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef)):
                for name in [f".{node.name}"] if node in methods else [node.name, f"{module}.{node.name}"]:
                    self._functions[name].append(Piece(file, node))

    def models(self) -> list[Piece]:
        return self._functions[".forward"]

    def reached_from(self, pieces: Iterable[Piece]) -> list[Piece]:
        """The pieces, and all that they may call. A method is taken for each one of its name."""
        found = list(pieces)
        for piece in found:
            for name in piece.called():
                method = "." + name.rpartition(".")[2] if "." in name else ""
                is_torchs = method in (".step", ".__init__")  # an optimizer's, and not an environment's
                for each in self._functions[name] + ([] if is_torchs else self._functions[method]):
                    found += [each] * (each not in found)
        return found

    def _all(self, kinds: tuple[type, ...]) -> list[Piece]:
        trees = self.trees.items()
        return [Piece(file, each) for file, tree in trees for each in Piece(file, tree).walk(kinds)]

    def obstacle_in_models(self) -> str:
        """A model may also read what the training loop sets, such as a temperature."""
        inside = self.reached_from(self.models())
        loops = [each for each in self._all((ast.For, ast.While)) if ".backward" in " ".join(each.called())]
        for piece in inside:
            own = {*piece.names(ast.Store), *(getattr(each, "arg", "") for each in piece.walk(ast.arg))}
            for loop in (each for each in loops if each.file == piece.file):
                if changed := (set(piece.names(ast.Load)) - own) & set(loop.names(ast.Store)):
                    return f"the loop at {loop.place()} changes `{min(changed)}`"
        effects = map(effect_of, inside)
        return next(filter(None, effects), "") or changed_meanwhile(inside, loops + self._all((ast.Global,)))


def effect_of(piece: Piece, own: Iterable[str] = ()) -> str:
    """What it does that would be done only once. `own` are the names that do not outlive one call."""
    own = set(own) | (set(piece.names(ast.Store)) if isinstance(piece.node, ast.FunctionDef) else set())
    for node in piece.walk():
        if what := _effect(node, own):
            return f"{piece.place(node)} {what}"
    return ""


def _effect(node: ast.AST, own: set[str]) -> str:
    if isinstance(node, ast.Call):
        name = ast.unparse(node.func)
        if name.startswith(("torch.", "jax.", "optax.")):
            return ""
        is_next = name == "next" and not isinstance(node.args[0], ast.Call)
        if is_next or (name.endswith(_ADDS) and _root(node.func) not in own):
            return f"changes `{ast.unparse(node.args[0]) if is_next else name.rpartition('.')[0]}`"
        return next((what for pattern, what in _CALLS.items() if re.fullmatch(pattern, name)), "")
    if isinstance(node, ast.Global | ast.Nonlocal):
        return f"changes `{node.names[0]}`"
    if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name) and node.target.id not in own:
        return f"counts in `{node.target.id}`"
    is_stored = isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store)
    return f"changes `{ast.unparse(node)}`" if is_stored and _root(node) not in own else ""


def _root(node: ast.AST) -> str:
    return re.split(r"\W", ast.unparse(node))[0]


def changed_meanwhile(inside: list[Piece], outside: list[Piece]) -> str:
    """An attribute, an entry or a global name that the code inside reads, and the code outside sets."""
    read = {_last_part(node) for piece in inside for node in piece.walk((ast.Attribute, ast.Subscript))}
    names = {name for piece in inside for name in piece.names(ast.Load)}
    for piece in outside:
        for node in piece.walk():
            if isinstance(node, ast.Global | ast.Nonlocal) and (shared := names.intersection(node.names)):
                return f"{piece.place(node)} changes `{min(shared)}`"
            if isinstance(getattr(node, "ctx", None), ast.Store) and _last_part(node) in read - {""}:
                return f"{piece.place(node)} changes `{ast.unparse(node)}`"
    return ""


def _last_part(node: ast.AST) -> str:
    if isinstance(node, ast.Subscript):
        return str(node.slice.value) if isinstance(node.slice, ast.Constant) else _last_part(node.value)
    return node.attr if isinstance(node, ast.Attribute) else ""
