"""Writes a fix of the catalogue as an edit of one program. Each way that fixes.toml names is listed here."""

import re
from collections.abc import Sequence

from whyidle.analyze.diagnosis import fixes
from whyidle.analyze.diagnosis.fixes import Recipe
from whyidle.capture.errors import CaptureError
from whyidle.trials.edits import CannotEdit
from whyidle.trials.writing import (
    accumulation,
    averages,
    graphs,
    loaders,
    models,
    needless,
    removals,
    settings,
)
from whyidle.trials.writing.draft import Draft, Program

WAYS = {
    way.__name__: way
    for way in (
        accumulation.one_batch,
        averages.foreach_average,
        graphs.jit_updates,
        graphs.replay_model,
        graphs.step_graph,
        loaders.loader,
        loaders.pinned_copies,
        loaders.whole_batches,
        models.autocast,
        models.compile,
        models.on_model,
        models.optimizer,
        needless.no_checkpointing,
        needless.no_gradients,
        needless.on_cpu,
        needless.pad_to_longest,
        needless.sparse_embedding,
        needless.stack_arrays,
        removals.remove_calls,
        removals.skip_function,
        removals.unset_variables,
        settings.anomaly_detection,
        settings.argument,
        settings.setting,
        settings.setting_at_start,
        settings.threads,
    )
}


def recipe_for(program: Program, id: str, value: str = "") -> Recipe:
    """If the fix has no edit for this kind of program, it is written in its framework's general form."""
    known, framework = program.report._program, program.report.framework
    given = {"workers": value, "cores": value, "name": value, "function": value.rpartition(".")[2]}
    for audiences in (known.audiences, [framework or "", "python", "any"]):
        if recipe := fixes.recipe(id, audiences, {"cores": "1"} | known.words | (given if value else {})):
            return recipe
    raise CannotEdit(f"it cannot be written for this {framework or 'kind of'} program")


def write(program: Program, recipes: Sequence[Recipe]) -> Draft:
    """Each of them must change something."""
    draft = Draft(program)
    written = draft.edit()
    for recipe in recipes:
        if recipe.needs_gpu and not program.report.devices and "gpu" not in program.report.machine:
            raise CannotEdit("the program uses no GPU")
        before = written
        if not _is_so_already(program, recipe):
            try:
                WAYS[recipe.edit](draft, recipe)
                written = draft.edit()
            except (CannotEdit, CaptureError):
                raise
            except Exception as error:
                # A form of code that no way foresees must not cost the user the report or the other fixes.
                raise CannotEdit("the code has a form that whyidle does not understand") from error
        if written == before:
            raise CannotEdit("the program is so already")
    return draft


def _is_so_already(program: Program, recipe: Recipe) -> bool:
    fact, slow_values, _ = recipe.setting or ("", "", "")
    value = program.report.machine.get(fact)
    # The other ways see for themselves, as a setting may be on for only a part of each step.
    return (
        recipe.edit == "setting" and value is not None and not re.fullmatch(slow_values, value, re.IGNORECASE)
    )
