"""The ways to write a fix that is one setting: a line of its own, a trainer's argument, or a removal."""

import re

import libcst as cst

from whyidle.analyze.diagnosis.fixes import Recipe
from whyidle.trials.edits import CannotEdit
from whyidle.trials.writing import outside
from whyidle.trials.writing.draft import Draft, only
from whyidle.trials.writing.source import Source, code_of, is_import, last_name, name_of, text_of
from whyidle.trials.writing.values import Setting

_MODULE_OF = {"tf": "tensorflow"}


def argument(draft: Draft, recipe: Recipe) -> None:
    """The code is a call such as `TrainingArguments(..., tf32=True)`."""
    call = cst.ensure_type(cst.parse_expression(recipe.code.removeprefix("@")), cst.Call)
    name, value = cst.ensure_type(call.args[-1].keyword, cst.Name).value, code_of(call.args[-1].value)
    give_argument(Setting(draft, name, value), last_name(call), recipe.callee)


def give_argument(setting: Setting, callee: str, pattern: str = "") -> None:
    """Give it to the program's one call of that name, or else to the flags from which a library calls it."""
    draft, program = setting.draft, setting.draft.program
    pattern, hint = pattern or rf"(.*\.)?\w*{callee}", "function|compile" if pattern else callee
    calls = program.calls(pattern, hint)
    bare = [
        (source, each.decorator)
        for source, each in program.nodes(cst.Decorator, hint)
        if not isinstance(each.decorator, cst.Call)
        and re.fullmatch(pattern, source.full_name(each.decorator))
    ]
    if bare and not calls:
        source, decorator = only(bare, f"use of {callee}")
        return draft.of(source).replace(decorator, f"{code_of(decorator)}({setting.name}={setting.value})")
    if calls or not any(program.sources_with("HfArgumentParser|TrlParser|LightningCLI")):
        return setting.give(*only(calls, f"call of {callee}()"))
    name = f"trainer.{setting.name}" if callee == "Trainer" else setting.name
    configs = outside.configs_in_command(draft)
    # A script that is given only a config file takes no flags.
    if configs and configs[-1] == draft.command[-1] and not draft.command[-2].startswith("-"):
        if not outside.set_by_name(draft, [name], setting.value):
            outside.add_to_config(draft, configs[-1], name, setting.value)
    else:
        value = setting.value.strip('"').replace(": True", ": true")
        outside.set_parsed_field(draft, name, value)


def _change_existing(draft: Draft, code: str) -> bool:
    """If the program makes this very setting in one place, it is changed there."""
    wanted = cst.ensure_type(cst.parse_statement(code), cst.SimpleStatementLine).body[0]
    found: list[tuple[Source, cst.BaseExpression]] = []
    if isinstance(wanted, cst.Assign):
        name, value = name_of(wanted.targets[0].target), wanted.value
        for source, assignment in draft.program.nodes(cst.Assign, name.rpartition(".")[2]):
            if source.full_name(assignment.targets[0].target) == name:
                found.append((source, assignment.value))
    elif (call := cst.ensure_type(getattr(wanted, "value", None), cst.Call)).args:
        name, value = last_name(call), call.args[-1].value
        keys = [text_of(arg.value) for arg in call.args[:-1]]  # as in `jax.config.update("key", value)`
        for source, each in draft.program.calls(rf".*\.{name}", name):
            is_same = name_of(each).partition(".")[0] == name_of(call).partition(".")[0]
            if is_same and each.args and [text_of(arg.value) for arg in each.args[:-1]] == keys:
                found.append((source, each.args[-1].value))
    if len(found) != 1:
        return False
    source, old = found[0]
    Setting(draft, name, code_of(value), stack=[(source.name, source.lines(old)[0])]).give_to(source, old)
    return True


def setting(draft: Draft, recipe: Recipe) -> None:
    """The line goes before the loop, by when the program has made its own settings."""
    if _change_existing(draft, recipe.code):
        return
    source, line = draft.program.innermost(draft.program.origins.loop)
    statement: cst.CSTNode = source.nodes(cst.BaseStatement, line)[-1]
    for outer, line in ((draft.program.source(name), line) for name, line in draft.program.origins.loop):
        if loops := outer.nodes((cst.For, cst.While), line):  # a trainer hides its own
            source, statement = outer, loops[0]
            break
    statement = source.statement_of(statement)
    draft.of(source).need_import(statement, recipe.code.partition(".")[0])
    draft.of(source).insert(statement, recipe.code)


def setting_at_start(draft: Draft, recipe: Recipe) -> None:
    """The line goes right after the script's imports, since it counts only before the first op."""
    if _change_existing(draft, recipe.code):
        return
    source = draft.program.innermost(draft.program.origins.loop[:1])[0]
    alias = recipe.code.partition(".")[0]
    module = _MODULE_OF.get(alias, alias)
    for statement in source.module.body:
        if is_import(statement) and re.search(r"\b(keras|tensorflow|jax|flax)\b", code_of(statement)):
            imported = f"import {module}" + f" as {alias}" * (alias != module)
            is_there = re.search(rf"\b{imported}\b(?![.]| as)", code_of(statement))
            for code in [recipe.code] if is_there else [imported, recipe.code]:
                draft.of(source).insert(statement, code, after=True)
            return
    raise CannotEdit(f"{source.name} does not import {module}")


def threads(draft: Draft, recipe: Recipe) -> None:
    program, count = draft.program, re.findall(r"\d+", recipe.code)[-1]
    if program.report.machine.get("torch.num_threads") == count:
        raise CannotEdit("the program uses that many already")
    is_given = "env.OMP_NUM_THREADS" in program.report.machine or not program.origins.loop
    if is_given and not any(program.sources_with("set_num_threads|OMP_NUM_THREADS")):
        outside.set_variable(draft, "OMP_NUM_THREADS", count)
    else:
        setting(draft, recipe)


def _catches_errors_of_step(draft: Draft) -> str:
    """The place of an `except` within the loop that lets the steps go on after any of their errors."""
    for name, line in draft.program.origins.loop:
        source = draft.program.source(name)
        for attempt in source.nodes(cst.Try, line):
            for handler in attempt.handlers if any(source.around(attempt, (cst.For, cst.While))) else ():
                kinds = code_of(handler.type) if handler.type else "Exception"
                if re.search(r"\b(RuntimeError|Exception)\b", kinds) and not source.within(
                    handler, cst.Raise
                ):
                    return f"{name}:{source.lines(handler)[0]}"
    return ""


def anomaly_detection(draft: Draft, recipe: Recipe) -> None:
    if place := _catches_errors_of_step(draft):
        raise CannotEdit(
            f"{place} may count on its error to skip a step with a NaN, which would reach the weights"
        )
    for entry in draft.program.origins.of("anomaly_detection"):
        source, line = draft.program.innermost(entry.made)
        calls = source.calls(r".*\b(set_)?detect_anomaly", line)
        if not calls:
            give_argument(Setting(draft, "detect_anomaly", "False"), "Trainer")
        elif last_name(calls[0]) == "detect_anomaly":  # the other form serves in a `with` too
            draft.of(source).need_import(calls[0], "torch")
            draft.of(source).replace(calls[0], "torch.autograd.set_detect_anomaly(False)")
        else:
            Setting(draft, "mode", "False", stack=entry.made).give_to(source, calls[0].args[0].value)
