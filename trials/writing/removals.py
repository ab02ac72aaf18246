"""The ways to write a fix that takes a statement out."""

import re

import libcst as cst

from whyidle.analyze.diagnosis.fixes import Recipe
from whyidle.trials.edits import CannotEdit
from whyidle.trials.writing import outside
from whyidle.trials.writing.draft import Draft
from whyidle.trials.writing.source import Source, code_of, last_name, text_of

# Calls that only read a value, so that nothing is lost if they go with the call that they are an argument of.
_ONLY_READS = re.compile("item|detach|cpu|numpy|tolist|mean|float|int|len|str|round|format")
_ONLY_FREES = re.compile(r"""(?s)[\w.]*(collect|empty_cache|synchronize)\(\w*\)|import .*|["'].*""")


def unset_variables(draft: Draft, recipe: Recipe) -> None:
    in_code = False
    sets = rf"(os\.)?(environ\[|environ\.setdefault\(|putenv\().({recipe.callee}).[],]"
    for source, text in draft.program.nodes(cst.SimpleString, recipe.callee):
        small = next(source.around(text, cst.BaseSmallStatement), None)
        if small and re.fullmatch(recipe.callee, text_of(text) or "") and re.match(sets, code_of(small)):
            draft.of(source).remove(small)
            in_code = True
    for name in () if in_code else recipe.callee.split("|"):
        if draft.program.report.machine.get(f"env.{name}", "0") != "0":
            outside.set_variable(draft, name, None)


def remove_calls(draft: Draft, recipe: Recipe) -> None:
    """Remove the calls that took time in the loop. An argument that may do work is still worked out."""
    calls = {call: source for source, line in _sampled(draft) for call in source.calls(recipe.callee, line)}
    if not calls:
        raise CannotEdit("no such call of yours was seen to take time in the loop")
    for call, source in dict(each for found in calls.items() for each in _measured(draft, *found)).items():
        small = source.parents[call]
        if not isinstance(small, cst.Expr):
            raise CannotEdit(f"the call's result is used, in {source.name}:{source.lines(call)[0]}")
        parts = [getattr(call.func, "value", None), *(arg.value for arg in call.args)]
        leaving = [
            each for each in parts if isinstance(each, cst.BaseExpression) and _may_do_work(source, each)
        ]
        draft.of(source).remove(small, leaving)
        test = next(source.around(small, cst.If), None)
        if test and not leaving and _only_guards(source, test, small):
            draft.of(source).remove_whole(test)


def _measured(draft: Draft, call: cst.Call, source: Source) -> list[tuple[cst.Call, Source]]:
    """A helper that only frees memory may also serve where that is needed, as between two models.

    Then the helper stays as it is, and its calls in the loop go.
    """
    helper = next(source.around(call, cst.FunctionDef), None)
    statements = source.within(helper, cst.BaseSmallStatement) if helper else []
    if not helper or not all(_ONLY_FREES.fullmatch(code_of(each)) for each in statements):
        return [(call, source)]
    callers, sampled = draft.program.callers(source, helper), _sampled(draft)
    in_loop = [
        (each, outer)
        for outer, each in callers
        if any((outer, line) in sampled for line in outer.lines(each))
    ]
    return in_loop if 0 < len(in_loop) < len(callers) else [(call, source)]


def skip_function(draft: Draft, recipe: Recipe) -> None:
    """A hook or a callback has no call of the user's to take out, so it returns at once."""
    sampled = _sampled(draft)
    if any(source.calls(recipe.callee, line) for source, line in sampled):
        return remove_calls(draft, recipe)
    for source, line in sampled:
        for function in source.nodes(cst.FunctionDef, line):
            if re.fullmatch(recipe.callee, function.name.value) and isinstance(
                function.body, cst.IndentedBlock
            ):
                first = function.body.body[0]
                draft.of(source).insert(first, "return", after=function.get_docstring() is not None)
                return
    raise CannotEdit("no function of that name was seen to take time in the loop")


def _sampled(draft: Draft) -> list[tuple[Source, int]]:
    origins = draft.program.origins
    return [draft.program.innermost([each]) for each in origins.lines_in_loop if each[0] in origins.files]


def _only_guards(source: Source, test: cst.If, small: cst.Expr) -> bool:
    """Whether the `if` does nothing once that statement is gone."""
    inside = source.within(test, cst.BaseSmallStatement)
    stands_alone = source.statement_of(test) is test and source.statement_of(small) in (test, *test.body.body)
    return stands_alone and inside == [small] and not _may_do_work(source, test.test)


def _may_do_work(source: Source, expression: cst.CSTNode) -> bool:
    doers = source.within(expression, (cst.Call, cst.NamedExpr, cst.Await, cst.Yield))
    return not all(isinstance(each, cst.Call) and _ONLY_READS.fullmatch(last_name(each)) for each in doers)
