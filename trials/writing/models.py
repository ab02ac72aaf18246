"""The ways to write a fix of a model or of its optimizer."""

from collections.abc import Sequence

import libcst as cst

from whyidle.analyze.diagnosis.findings.per_op import FOREACH, FUSED
from whyidle.analyze.diagnosis.fixes import Recipe
from whyidle.analyze.results.origins import Entry
from whyidle.trials.edits import CannotEdit
from whyidle.trials.writing.draft import Draft, Program
from whyidle.trials.writing.settings import give_argument
from whyidle.trials.writing.source import Source, code_of, keyword_of, last_name, name_of
from whyidle.trials.writing.values import Setting


def optimizer(draft: Draft, recipe: Recipe) -> None:
    for entry in draft.program.origins.of("optimizer"):
        if entry.is_torchs and entry.kind in (*FUSED, *FOREACH):
            make_fused(draft, entry)


def make_fused(draft: Draft, entry: Entry) -> None:
    """An optimizer that has no fused form gets its `foreach` form."""
    form = "fused" if entry.kind in FUSED else "foreach"
    if entry.settings[form]:
        return
    if form == "fused":
        _check_fusing(draft.program)
    source, line = draft.program.innermost(entry.made)
    if calls := source.calls(rf"(.*\.)?{entry.kind}", line):
        Setting(draft, form, "True", stack=entry.made).give(source, calls[0])
        if form == "fused" and keyword_of(calls[0], "foreach"):
            draft.of(source).set_keyword(calls[0], "foreach", "None")
    elif entry.kind == "AdamW" and "hf_trainer" in draft.program.report._program.audiences:
        give_argument(Setting(draft, "optim", '"adamw_torch_fused"'), "TrainingArguments")
    else:
        raise CannotEdit(
            f"no call of {entry.kind}() stands in {source.name}:{line}, which makes the optimizer"
        )


def _check_fusing(program: Program) -> None:
    if place := program.mentions(r"sparse\s*=\s*True"):
        raise CannotEdit(f"a fused optimizer takes no sparse gradients ({place})")
    if (place := program.mentions("gradient_clip_val")) and program.mentions(r"precision\s*=|16-mixed"):
        raise CannotEdit(f"Lightning cannot clip a fused optimizer's gradients in mixed precision ({place})")
    if (place := program.mentions(r"(?i)opt\w*\.load_state_dict")) and program.mentions("GradScaler"):
        raise CannotEdit(f"the GradScaler would fail once an older checkpoint is resumed ({place})")


def in_use(program: Program) -> list[Entry]:
    """The models that are trained, or all models if none is."""
    found = program.origins.of("model")
    if not found:
        raise CannotEdit("no model was called that is not compiled already")
    return [entry for entry in found if entry.trains] or found


def compile(draft: Draft, recipe: Recipe) -> None:
    """The model's weights keep their names, and a copy of it runs its own weights."""
    options = recipe.code.partition("(")[2].removesuffix(")")
    for entry in in_use(draft.program):
        source, statement, name = named_by(draft.program, entry)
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


def on_model(draft: Draft, recipe: Recipe) -> None:
    """The code is a call on `model`, which lays its weights out anew."""
    if place := draft.program.mentions("safetensors"):
        raise CannotEdit(f"safetensors refuses to save weights in that layout ({place})")
    for entry in in_use(draft.program):
        source, statement, name = named_by(draft.program, entry)
        draft.of(source).need_import(statement, "torch")
        draft.of(source).insert(statement, name + recipe.code.removeprefix("model"), after=True)


def named_by(program: Program, entry: Entry) -> tuple[Source, cst.BaseStatement, str]:
    """The model's name and the statement that gives it, past any `__init__` or function that returns it."""
    for name, line in reversed(entry.made):
        source = program.source(name)
        *_, small = [None, *source.nodes(cst.BaseSmallStatement, line)]
        value = getattr(small, "value", None)
        if not isinstance(value, cst.Call):
            break
        # In `Wrapper(Model())`, the name is not the model's.
        if source.calls(rf"(.*\.)?{entry.kind}", line) and entry.kind not in name_of(value).split("."):
            break
        if isinstance(small, cst.Assign) and isinstance(small.targets[0].target, cst.Name | cst.Attribute):
            return source, source.statement_of(small), code_of(small.targets[0].target)
        if not isinstance(small, cst.Return) and last_name(value) != "__init__":
            break
    raise CannotEdit(f"the line that gives the {entry.kind} a name of its own was not found")


def called_by(program: Program, entry: Entry) -> tuple[Source, cst.BaseStatement]:
    source, line = program.innermost(entry.used or [])
    statement = source.statement_of(source.nodes(cst.Call, line)[-1])
    if not isinstance(statement, cst.SimpleStatementLine):
        raise CannotEdit(f"the model is called in the head of a loop or a test, in {source.name}:{line}")
    return source, statement


def autocast(draft: Draft, recipe: Recipe) -> None:
    """The block takes in the statements from the model's call up to the backward pass, and so the loss."""
    starts: dict[cst.CSTNode, tuple[Source, Sequence[cst.CSTNode], str]] = {}  # by block
    for entry in in_use(draft.program):
        source, statement = called_by(draft.program, entry)
        if any(
            "autocast" in code_of(item) for each in source.around(statement, cst.With) for item in each.items
        ):
            raise CannotEdit("the program uses mixed precision already")
        block = source.parents[statement]
        assert isinstance(block, cst.Module | cst.IndentedBlock)
        rest: Sequence[cst.CSTNode] = block.body[block.body.index(statement) :]
        starts.setdefault(block, (source, rest, recipe.code.replace("cuda", entry.device or "")))
    for source, rest, head in starts.values():
        end = next((at for at, each in enumerate(rest) if ".backward(" in code_of(each)), 1)
        draft.of(source).need_import(rest[0], "torch")
        draft.of(source).wrap(rest[: max(end, 1)], head)
