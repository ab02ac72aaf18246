"""The ways to write a fix that spares the program some work."""

import re

import libcst as cst

from whyidle.analyze.diagnosis.fixes import Recipe
from whyidle.trials.edits import CannotEdit
from whyidle.trials.writing import models, outside, settings
from whyidle.trials.writing.draft import Draft, only
from whyidle.trials.writing.source import code_of, keyword_of, last_name, name_of, text_of
from whyidle.trials.writing.values import Setting


def on_cpu(draft: Draft, recipe: Recipe) -> None:
    program = draft.program
    if program.report.framework != "torch":
        is_jax = program.report.framework == "jax"
        return outside.set_variable(
            draft, *(("JAX_PLATFORMS", "cpu") if is_jax else ("CUDA_VISIBLE_DEVICES", "-1"))
        )
    choices = [
        (source, each.value)
        for source, each in program.nodes(cst.Assign, "(?i)device")
        if last_name(each.targets[0].target).lower() == "device" and "cuda" in code_of(each.value)
    ]
    if len(choices) == 1:
        source, value = choices[0]
        draft.of(source).replace(
            value, 'torch.device("cpu")' if "torch.device" in code_of(value) else '"cpu"'
        )
    else:
        outside.set_variable(draft, "CUDA_VISIBLE_DEVICES", "-1")
    if program.origins.loop:  # threads cost such small ops more than they gain
        settings.setting(draft, recipe._replace(code="torch.set_num_threads(1)"))


def stack_arrays(draft: Draft, recipe: Recipe) -> None:
    source, line = draft.program.blamed_line(recipe.id)
    call = only(
        source.calls(r"torch\.(tensor|as_tensor|(Float|Long)?Tensor)", line), "such call on that line"
    )
    if last_name(call.args[0].value) == "stack":
        raise CannotEdit("the program is so already")
    numpy = "np" if source.full_name(cst.Name("np")) == "numpy" else "numpy"
    if numpy == "numpy":
        draft.of(source).need_import(call, numpy)
    draft.of(source).replace(call.args[0].value, f"{numpy}.stack({code_of(call.args[0].value)})")


def sparse_embedding(draft: Draft, recipe: Recipe) -> None:
    """Only plain SGD gives the same update from a sparse gradient."""
    program = draft.program
    is_plain = not program.mentions(r"momentum|weight_decay|clip_grad|fused\s*=")
    if not (is_plain and {each.kind for each in program.origins.of("optimizer")} == {"SGD"}):
        raise CannotEdit("with any optimizer but plain SGD, it changes what the model learns")
    for source, call in program.calls(r"(torch\.)?nn\.Embedding(Bag)?", "Embedding"):
        Setting(draft, "sparse", "True", "False").give(source, call)


def no_checkpointing(draft: Draft, recipe: Recipe) -> None:
    program, pattern = draft.program, r"(use_)?grad(ient)?_checkpointing"
    found = False
    for source, call in program.calls(".*", "_checkpointing"):
        small = source.parents[call]
        if re.fullmatch(rf"(set_|enable_)?{pattern}(_enable)?", last_name(call)) and isinstance(
            small, cst.Expr
        ):
            draft.of(source).remove(small)
            found = True
        for name in (arg.keyword.value for arg in call.args if arg.keyword):
            if re.fullmatch(pattern, name):
                Setting(draft, name, "False").give(source, call)
                found = True
    if found or outside.set_by_name(draft, ["gradient_checkpointing"], "False"):
        return
    calls = program.calls(r"torch\.utils\.checkpoint\.checkpoint", "checkpoint")
    if not calls:
        raise CannotEdit("the place that turns it on was not found")
    for source, call in calls:
        function, *others = (arg for arg in call.args if arg is not keyword_of(call, "use_reentrant"))
        given = ", ".join(
            code_of(arg.with_changes(comma=cst.MaybeSentinel.DEFAULT)).strip() for arg in others
        )
        callee = code_of(function.value)
        draft.of(source).replace(call, f"({callee})({given})" if "lambda" in callee else f"{callee}({given})")


def no_gradients(draft: Draft, recipe: Recipe) -> None:
    if place := draft.program.mentions(r"\.backward\(|autograd\.grad|\boptim\b|Trainer"):
        raise CannotEdit(f"the program may need gradients elsewhere ({place})")
    for entry in models.in_use(draft.program):
        source, statement = models.called_by(draft.program, entry)
        draft.of(source).need_import(statement, "torch")
        draft.of(source).wrap([statement], recipe.code)


def pad_to_longest(draft: Draft, recipe: Recipe) -> None:
    """Samples that are padded one by one could no longer be stacked, so only a batch's padding is changed."""
    program = draft.program
    given = (
        keyword_of(call, name)
        for _, call in program.calls(".*", "collat")
        for name in ("collate_fn", "data_collator")
    )
    collating = {last_name(arg.value) for arg in given if arg}
    found = [
        (source, padding.value)
        for source, call in program.calls(".*", "max_length")
        if (padding := keyword_of(call, "padding")) and text_of(padding.value) == "max_length"
        if "Collator" in name_of(call)
        or any(each.name.value in collating for each in source.around(call, cst.FunctionDef))
    ]
    source, value = only(found, '`padding="max_length"` in the code that makes a batch')
    draft.of(source).replace(value, '"longest"')
