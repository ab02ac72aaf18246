"""Looks fixes up in fixes.toml, in the form that suits the program's framework and trainer."""

import functools
import tomllib
from importlib import resources
from string import Template
from typing import Any

from whyidle.analyze.results import Fix

TEXTS = ("action", "code", "requires")


@functools.cache
def catalogue() -> dict[str, dict[str, Any]]:
    return tomllib.loads(resources.files(__package__).joinpath("fixes.toml").read_text(encoding="utf-8"))


def look_up(keys: list[str], audiences: list[str], words: dict[str, str]) -> list[Fix]:
    """`words` fill in the texts' `$name`s."""
    found = []
    for key in keys:
        entry = catalogue()[key]
        given = (entry.get(name, "") for name in TEXTS)
        by_audience: list[dict[str, str]] = [
            texts if isinstance(texts, dict) else {"any": texts} for texts in given
        ]
        named = {audience for texts in by_audience for audience in texts}
        audience = next((each for each in audiences if each in named), "any")
        action, code, requires = (
            Template(texts.get(audience, texts.get("any", ""))).substitute(words) for texts in by_audience
        )
        # A text of its own, as for vLLM, is about something other than what a trial puts in.
        is_tried = any(
            each in entry.get("tried", ()) for each in (audiences if audience == "any" else [audience])
        )
        if action:
            id, changes_results = entry.get("id", key), "changes_results" in entry
            found.append(Fix(id, action, code or None, requires, changes_results, is_tried))
    return found


def in_words(fixes: list[Fix]) -> str:
    sentences = []
    for position, fix in enumerate(fixes):
        action = f"Or {fix.action[0].lower()}{fix.action[1:]}" if position else fix.action
        sentences += [f"{action}: `{fix.code}`." if fix.code else f"{action}.", fix.requires]
    return " ".join(filter(None, sentences))
