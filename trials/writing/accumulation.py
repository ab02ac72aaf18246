"""The way to write one large batch in place of several whose gradients are accumulated."""

import re

import libcst as cst

from whyidle.analyze.diagnosis.fixes import Recipe
from whyidle.analyze.results.origins import Entry
from whyidle.trials.edits import CannotEdit
from whyidle.trials.writing import settings
from whyidle.trials.writing.draft import Draft, only
from whyidle.trials.writing.extracting import loops_around
from whyidle.trials.writing.source import Source, code_of, keyword_of
from whyidle.trials.writing.values import Setting, number_of


def one_batch(draft: Draft, recipe: Recipe) -> None:
    """The batch grows by the number of batches in an update, and that number becomes 1."""
    known, loaders = draft.program.report._program, draft.program.origins.used_loaders()
    times = int(known.words.get("passes", 1))
    if times < 2:
        raise CannotEdit("no accumulation over tiny batches was found")
    if "hf_trainer" in known.audiences:
        size = str(times * loaders[0].batch_size)
        for name, value in (("per_device_train_batch_size", size), ("gradient_accumulation_steps", "1")):
            settings.give_argument(Setting(draft, name, value), "TrainingArguments")
    elif "lightning" in known.audiences:
        settings.give_argument(Setting(draft, "accumulate_grad_batches", "1"), "Trainer")
        _grow_loaders_batch(draft, times, loaders[-1])  # its first check of the validation comes before
    else:
        source, loop = _update_at_each_batch(draft)
        if loaders:
            _grow_loaders_batch(draft, times, loaders[0])
        else:
            _grow_constant(draft, times, source, loop)


def divisor_in(statement: cst.CSTNode) -> cst.BaseExpression | None:
    """The N of `if ... % N == 0:`, which may go on with `or`."""
    test = statement.test if isinstance(statement, cst.If) and not statement.orelse else None
    test = test.left if isinstance(test, cst.BooleanOperation) and isinstance(test.operator, cst.Or) else test
    left = test.left if isinstance(test, cst.Comparison) and code_of(test).endswith("== 0") else None
    is_remainder = isinstance(left, cst.BinaryOperation) and isinstance(left.operator, cst.Modulo)
    return cst.ensure_type(left, cst.BinaryOperation).right if is_remainder else None


def _update_at_each_batch(draft: Draft) -> tuple[Source, cst.For]:
    source, line = draft.program.innermost(draft.program.origins.loop)
    loop = loops_around(source, line)[-1]
    tests = [each for each in loop.body.body if line in source.lines(each)]
    divisor = only([by for each in tests if (by := divisor_in(each))], "`if ... % N == 0:` around the update")
    rest = "".join(code_of(each) for each in loop.body.body if each not in tests)
    if (
        not isinstance(loop, cst.For)
        or "range(" in code_of(loop.iter)
        or re.search(r"\b(break|return)\b|\.step\(", rest)
    ):
        raise CannotEdit("the loop counts batches, so larger ones would change its length or its schedule")
    if isinstance(divisor, cst.Integer):
        raise CannotEdit("the number of batches in an update has no name, so its other uses cannot be found")
    Setting(draft, code_of(divisor), "1", is_for_all=True).give_to(source, divisor)
    return source, loop


def _grow_constant(draft: Draft, times: int, source: Source, loop: cst.For) -> None:
    names = source.within(loop.iter, cst.Name)
    sizes = [
        (each, size) for each in names if "batch" in each.value.lower() and (size := number_of(source, each))
    ]
    name, size = only(sizes, "constant for the batch's size in the loop's head")
    Setting(draft, name.value, str(times * size), is_for_all=True).give_to(source, name)


def _grow_loaders_batch(draft: Draft, times: int, entry: Entry) -> None:
    source, line = draft.program.innermost(entry.made)
    call = only(source.calls(".*Loader", line), "DataLoader on that line")
    if (drops := keyword_of(call, "drop_last")) and code_of(drops.value) != "False":
        raise CannotEdit("with `drop_last`, a larger batch would leave out other samples")
    setting = Setting(draft, "batch_size", str(times * entry.batch_size), stack=entry.made)
    if call.args[1:] and not (call.args[1].keyword or call.args[1].star):
        setting.give_to(source, call.args[1].value)
    else:
        setting.give(source, call)
