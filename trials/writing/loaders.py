"""The ways to write a fix of a DataLoader."""

import ast
import re

import libcst as cst

from whyidle.analyze.diagnosis.fixes import Recipe
from whyidle.analyze.results.origins import Entry, Stack
from whyidle.trials.edits import CannotEdit
from whyidle.trials.writing.draft import Draft, Program, only
from whyidle.trials.writing.extracting import piece_of
from whyidle.trials.writing.frozen import Piece
from whyidle.trials.writing.settings import give_argument
from whyidle.trials.writing.source import Source, code_of, is_upload, keyword_of, last_name, name_of
from whyidle.trials.writing.values import Setting

_OWN_GENERATOR = r"self\.\w+ *=.*\b(Random|RandomState|default_rng|Generator)\("


def loader(draft: Draft, recipe: Recipe) -> None:
    """The code is such as `DataLoader(..., num_workers=8)`. A Trainer puts `dataloader_` before each name."""
    name, value = re.findall(r"(?:dataloader_)?(\w+)=(\w+)", recipe.code)[0]
    program = draft.program
    starts_anew = name == "num_workers" and "forks" not in program.report._program.audiences
    if starts_anew and not program.mentions(r"__name__\s*==\s*.__main__"):
        raise CannotEdit("each worker would run the script anew, since it has no `__main__` guard")
    _set_for_loaders(draft, name, value)


def _set_for_loaders(draft: Draft, name: str, value: str) -> list[Entry]:
    """Only the loaders that the timed steps use are changed. Returns those."""
    program, number = draft.program, 1 if value == "True" else int(value)
    loaders, used = program.origins.of("loader"), program.timed_loaders()
    if not used:
        raise CannotEdit("the timed steps use no DataLoader")
    now = {at: each.settings | draft.loader_settings.get(at, {}) for at, each in used.items()}
    wanted = [
        at
        for at in used
        if now[at][name] != number and (now[at]["num_workers"] or name != "persistent_workers")
    ]
    if not wanted and name == "persistent_workers":
        raise CannotEdit("the DataLoader has no workers, or keeps them already")
    makers = {at: _maker(program, used[at], name) for at in wanted}
    stacks = [maker[0] for maker in makers.values() if maker]
    for at, maker in makers.items():
        draft.loader_settings.setdefault(at, {})[name] = number
        old = str(bool(now[at][name]) if value == "True" else now[at][name])
        if maker is None:
            give_argument(Setting(draft, f"dataloader_{name}", value, old), "TrainingArguments")
            continue
        stack, source, call = maker
        if any(
            each.made == stack and each.used is None and each.dataset != used[at].dataset for each in loaders
        ):
            raise CannotEdit(f"{source.name}:{stack[-1][1]} also makes a loader that was not measured")
        workers = keyword_of(call, "num_workers")
        # Kept workers are an error with no workers, and a flag may ask for none.
        may_be_none = name == "persistent_workers" and workers and not isinstance(workers.value, cst.Integer)
        needs = f"{_as_operand(workers.value)} > 0" if workers and may_be_none else ""
        Setting(draft, name, value, old, stack, stacks, needs).give(source, call)
    if name == "num_workers" and draft.reaches_others:
        _check_other_datasets(program, list(used.values()))
    return list(used.values())


def _as_operand(node: cst.BaseExpression) -> str:
    is_simple = isinstance(node, cst.Name | cst.Attribute | cst.Subscript | cst.Call)
    return code_of(node) if is_simple else f"({code_of(node)})"


def _check_other_datasets(program: Program, measured: list[Entry]) -> None:
    """A flag may also feed a loader that no trial reaches, such as a final test's."""
    names = {name for each in measured for name in (each.dataset, each.whole_dataset)}
    for _, kind in program.nodes(cst.ClassDef, "Dataset"):
        name, bases = kind.name.value, " ".join(last_name(base.value) for base in kind.bases)
        if name in names or "Dataset" not in bases:
            continue
        repeats = "IterableDataset" in bases and "num_workers" not in code_of(kind)
        if repeats or (re.search(_OWN_GENERATOR, code_of(kind)) and program.calls(rf"(.*\.)?{name}", name)):
            raise CannotEdit(
                f"the same setting may give workers to {name}, which was not measured, and "
                f"whose {'samples' if repeats else 'random numbers'} they would repeat"
            )


def _maker(program: Program, used: Entry, name: str) -> tuple[Stack, Source, cst.Call] | None:
    """The user's call that made it. A trainer may have made it from the user's, for the same dataset."""
    for entry in [
        used,
        *(each for each in program.origins.of("loader") if each.dataset_id == used.dataset_id),
    ]:
        for source, line in [program.innermost(entry.made)] if entry.made else []:
            for call in source.nodes(cst.Call, line):
                is_loader = re.search(rf"(Loader|\b{entry.kind}|__init__)$", source.full_name(call.func))
                if is_loader or keyword_of(call, name):
                    return entry.made, source, call
    return None


def pinned_copies(draft: Draft, recipe: Recipe) -> None:
    """Pins the batches, and lets the loop's first copy of each to the GPU go on without waiting."""
    for entry in _set_for_loaders(draft, "pin_memory", "True"):
        source, line = draft.program.innermost(entry.used or [])
        for loop in (loop for loop in source.nodes(cst.For, line) if line in source.lines(loop.iter)):
            batches = set(re.findall(r"\w+", code_of(loop.target)))
            for node in source.within(loop.body, (cst.Call, cst.Name)):
                if isinstance(node, cst.Call) and _is_copy_to_gpu(node, batches):
                    draft.of(source).set_keyword(node, "non_blocking", "True")
                elif isinstance(node, cst.Name) and _is_given_new_value(source, node):
                    batches.discard(node.value)


def _is_copy_to_gpu(call: cst.Call, batches: set[str]) -> bool:
    """A copy the other way is wrong if it is read before it has ended."""
    return name_of(call).rpartition(".")[0] in batches and is_upload(call)


def _is_given_new_value(source: Source, name: cst.Name) -> bool:
    """`x = x.to(device)` does not count, since its right side is still the loader's."""
    target = next(source.around(name, cst.AssignTarget), None)
    return target is not None and not re.search(
        rf"\b{name.value}\S*\.(to|cuda)\(", code_of(source.parents[target])
    )


_MAKES_TENSOR = r"torch\.(tensor|as_tensor|from_numpy)"
_WHOLE_BATCHES = """class {name}(torch.utils.data.Dataset):
    # It takes all the rows of a batch from the table at once.
    def __init__(self, table):
        self.table = table

    def __len__(self):
        return len(self.table)

    def __getitem__(self, row):
        return self.table[row]

    __getitems__ = __getitem__
"""


def whole_batches(draft: Draft, recipe: Recipe) -> None:
    program = draft.program
    if place := program.mentions(r"\.dataset\.\w"):
        raise CannotEdit(f"{place} looks into a loader's dataset")
    timed = program.timed_loaders().values()
    entries = [each for each in timed if _takes_many_rows(program, each.whole_dataset or each.dataset)]
    if not entries:
        raise CannotEdit("the dataset is not one that is known to take many rows in one index")
    for source, line in dict.fromkeys(program.innermost(entry.made) for entry in entries):
        call = only(
            source.calls(r"((torch\.utils\.)?data\.(dataloader\.)?)?DataLoader", line),
            "DataLoader on that line",
        )
        _check_only_tables(program, source, call)
        if keyword_of(call, "collate_fn") or any(arg.star for arg in call.args):
            raise CannotEdit("the loader may have a `collate_fn` of its own")
        name, changes = source.unused_name("WholeBatches"), draft.of(source)
        *_, top = source.around(call, cst.BaseStatement)
        table = (keyword_of(call, "dataset") or call.args[0]).value
        changes.need_import(top, "torch")
        changes.define(top, _WHOLE_BATCHES.format(name=name))
        changes.replace(table, f"{name}({code_of(table)})")
        changes.set_keyword(call, "collate_fn", "torch.utils.data.default_convert")


def _check_only_tables(program: Program, source: Source, call: cst.Call) -> None:
    """Another dataset may fail on many rows in one index, or mix them up, long after the timed steps."""
    made = [each for each in program.origins.of("loader") if source.is_on(each.made[-1:], call)]
    if not all(
        each.kind == "DataLoader" and _takes_many_rows(program, each.whole_dataset or each.dataset)
        for each in made
    ):
        raise CannotEdit(f"{source.name}:{source.lines(call)[0]} also makes another kind of loader")
    for function in source.around(call, cst.FunctionDef):
        for outer, caller in program.callers(source, function):
            if not any(outer.is_on(each.made, caller) for each in made):
                raise CannotEdit(f"{function.name.value}() also serves calls that were not measured")


def _takes_many_rows(program: Program, dataset: str) -> bool:
    """A class of the user's does if all that it does is to index its tables, and convert what it gets."""
    methods = [
        piece_of(source, method)
        for source, method in program.nodes(cst.FunctionDef, rf"class {dataset}\b")
        if method.name.value == "__getitem__"
        and any(kind.name.value == dataset for kind in source.around(method, cst.ClassDef))
    ]
    return dataset in ("Tensor", "TensorDataset") or any(map(_only_picks, methods))


def _only_picks(piece: Piece) -> bool:
    method = piece.node
    assert isinstance(method, ast.FunctionDef)
    index = method.args.args[-1].arg
    values = [getattr(each, "value", None) for each in method.body]
    rows = set(piece.names(ast.Store))

    def picks(value: ast.expr | None) -> bool:
        match value:
            case ast.Tuple(elts=parts) | ast.List(elts=parts) | ast.Dict(values=parts):
                return all(map(picks, parts))
            case ast.Call(args=[row]):
                return bool(re.fullmatch(_MAKES_TENSOR, ast.unparse(value.func))) and picks(row)
            case ast.Call(func=ast.Attribute(value=row, attr="float" | "long"), args=[]):
                return picks(row)
            case ast.Name(id=name):
                return name in rows - {index}
        return value is not None and bool(re.fullmatch(rf"self\.\w+\[{index}(, :)?\]", ast.unparse(value)))

    return all(map(picks, values[bool(ast.get_docstring(method)) :]))
