"""The ways to write a fix of a model or of its optimizer."""

import libcst as cst

from whyidle.analyze.diagnosis import fixes
from whyidle.analyze.diagnosis.findings.per_op import FOREACH, FUSED
from whyidle.analyze.diagnosis.fixes import Recipe
from whyidle.trials.edits import CannotEdit
from whyidle.trials.origins import Entry
from whyidle.trials.writing.draft import Draft, Program
from whyidle.trials.writing.settings import argument
from whyidle.trials.writing.source import Source, code_of, keyword_of, last_name, name_of
from whyidle.trials.writing.values import Setting


def optimizer(draft: Draft, recipe: Recipe) -> None:
    for entry in draft.program.origins.of("optimizer"):
        form = "fused" if entry.kind in FUSED else "foreach"
        if not entry.is_torchs or entry.kind not in (*FUSED, *FOREACH) or entry.settings[form]:
            continue
        source, line = draft.program.innermost(entry.made)
        if calls := source.calls(rf"(.*\.)?{entry.kind}", line):
            Setting(draft, form, "True", stack=entry.made).give(source, calls[0])
            if form == "fused" and keyword_of(calls[0], "foreach"):
                draft.of(source).set_keyword(calls[0], "foreach", "None")
        elif entry.kind == "AdamW" and "hf_trainer" in draft.program.report._program.audiences:
            argument(draft, recipe._replace(code=fixes.catalogue()["fused_adamw_in_trainer"]["code"]))
        else:
            raise CannotEdit(
                f"no call of {entry.kind}() stands in {source.name}:{line}, which makes the optimizer"
            )


def _models(program: Program) -> list[Entry]:
    """The models that are trained, or all models if none is."""
    found = program.origins.of("model")
    if not found:
        raise CannotEdit("no model was called that is not compiled already")
    return [entry for entry in found if entry.trains] or found


def compile(draft: Draft, recipe: Recipe) -> None:
    """The model's weights keep their names, and a copy of it runs its own weights."""
    options = recipe.code.partition("(")[2].removesuffix(")")
    for entry in _models(draft.program):
        source, assignment = _assignment_of(draft.program, entry)
        name, statement = code_of(assignment.targets[0].target), source.statement_of(assignment)
        if entry.is_torchs:
            _compile_at_call(draft, entry, name, options)
        else:
            draft.of(source).insert(statement, f"{name}.compile({options})", after=True)


def _compile_at_call(draft: Draft, entry: Entry, name: str, options: str) -> None:
    """`model.compile()` compiles nothing if the class is torch's own, such as Sequential."""
    source, line = draft.program.innermost(entry.used or [])
    calls = [call for call in source.nodes(cst.Call, line) if code_of(call.func) == name]
    if not calls:
        raise CannotEdit(f"torch compiles no {entry.kind} in place, and `{name}` is called by another name")
    changes, arguments = draft.of(source), ", ".join(filter(None, [name, options]))
    bound = [each.node for each in source.bindings(calls[0], name)]
    if (
        len(bound) == 1
        and not isinstance(bound[0], cst.Param)
        and not source.bindings(calls[0], f"compiled_{name}")
    ):
        statement, compiled = source.statement_of(bound[0]), f"compiled_{name}"
        changes.need_import(statement, "torch")
        changes.insert(statement, f"{compiled} = torch.compile({arguments})", after=True)
    else:  # each call then finds the compiled code in torch's cache
        compiled = f"torch.compile({arguments})"
        changes.need_import(calls[0], "torch")
    for call in calls:
        changes.replace(call.func, compiled)


def _assignment_of(program: Program, entry: Entry) -> tuple[Source, cst.Assign]:
    """The statement that names the model, past its own `__init__` and any function that returns it."""
    for name, line in reversed(entry.made):
        source = program.source(name)
        *_, small = [None, *source.nodes(cst.BaseSmallStatement, line)]  # type: ignore[type-abstract]
        value = getattr(small, "value", None)
        if not isinstance(value, cst.Call):
            break
        # In `Wrapper(Model())`, the name is not the model's.
        if source.calls(rf"(.*\.)?{entry.kind}", line) and entry.kind not in name_of(value).split("."):
            break
        if isinstance(small, cst.Assign) and isinstance(small.targets[0].target, cst.Name | cst.Attribute):
            return source, small
        if not isinstance(small, cst.Return) and last_name(value) != "__init__":
            break
    raise CannotEdit(f"the line that gives the {entry.kind} a name of its own was not found")


def autocast(draft: Draft, recipe: Recipe) -> None:
    """The block takes in the statements from the model's call up to the backward pass, and so the loss."""
    starts: dict[cst.CSTNode, tuple[Source, int, str]] = {}  # by block
    for entry in _models(draft.program):
        source, line = draft.program.innermost(entry.used or [])
        statement = source.statement_of(source.nodes(cst.Call, line)[-1])
        if any(
            "autocast" in code_of(item) for each in source.around(statement, cst.With) for item in each.items
        ):
            raise CannotEdit("the program uses mixed precision already")
        if not isinstance(statement, cst.SimpleStatementLine):
            raise CannotEdit(f"the model is called in the head of a loop or a test, in {source.name}:{line}")
        block = source.parents[statement]
        at = _body_of(block).index(statement)
        starts.setdefault(block, (source, at, recipe.code.replace("cuda", entry.device or "")))
    for block, (source, at, head) in starts.items():
        rest = _body_of(block)[at:]
        end = next((at for at, each in enumerate(rest) if ".backward(" in code_of(each)), 1)
        draft.of(source).need_import(rest[0], "torch")
        draft.of(source).wrap(rest[: max(end, 1)], head)


def _body_of(block: cst.CSTNode) -> list[cst.CSTNode]:
    assert isinstance(block, cst.Module | cst.IndentedBlock)
    return list(block.body)
