"""Gives the fixes of a report their edits, as far as the capture and the files at hand allow."""

import contextlib
import posixpath
from dataclasses import replace
from pathlib import Path

from whyidle.analyze.results import Finding, Fix, Place, Report
from whyidle.analyze.results.origins import Stack
from whyidle.trials import writing
from whyidle.trials.edits import CannotEdit, Edit, relative
from whyidle.trials.writing.draft import Program

# What each way edits. The others edit the line that the finding names, or the one before the loop.
_MADE = {
    "loader": "loader",
    "pinned_copies": "loader",
    "optimizer": "optimizer",
    "whole_batches": "loader",
    "compile": "model",
    "on_model": "model",
    "replay_model": "model",
    "anomaly_detection": "anomaly_detection",
}


def add_to(report: Report) -> None:
    folder = report._program.origins.folder
    program = Program(report, Edit(()), lambda path: _open(path, folder))
    for finding in report.findings:
        finding.fixes = [
            _with_edit(program, finding, fix) if fix.can_be_tried else fix for fix in finding.fixes
        ]


def _open(path: str, folder: str) -> tuple[str, bytes | None]:
    """On another machine, the project may be the working folder. Checksums tell if it is the same."""
    name = relative(posixpath.normpath(path), folder)
    for file in (Path(path), Path(name)):
        with contextlib.suppress(OSError, ValueError):
            if file.is_file():
                return posixpath.normpath(path), file.read_bytes()
    return path, None


def _with_edit(program: Program, finding: Finding, fix: Fix) -> Fix:
    folder = program.origins.folder
    recipe = writing.recipe_for(program, fix.id)
    try:
        edit = writing.write(program, [recipe]).edit()
    except CannotEdit:
        stack = _stack_to_edit(program, recipe.edit)
        return replace(fix, place=Place(file=stack[-1][0], line=stack[-1][1]) if stack else finding.place)
    before = program.base.over(lambda path: program.read(path)[1])
    places = (Place(file=name, line=line) for name, line in edit.places(before, before, folder))
    diff, command = edit.shown_diff(before, folder), edit.as_command()
    return replace(fix, place=next(places, None), diff=diff or None, command=command or None)


def _stack_to_edit(program: Program, way: str) -> Stack:
    if way in _MADE:
        entries = program.origins.used_loaders() if _MADE[way] == "loader" else program.origins.of(_MADE[way])
        return next((entry.made for entry in entries), [])
    is_before_loop = way in ("argument", "autocast", "setting", "setting_at_start", "step_graph", "threads")
    return program.origins.loop[:1] if is_before_loop else []
