"""Looks fixes up in fixes.toml, in the form that suits the program's framework and trainer."""

import functools
import tomllib
from collections.abc import Sequence
from importlib import resources
from string import Template
from typing import Any, NamedTuple

from whyidle.analyze.results import Fix

TEXTS = ("action", "code", "requires")


class Recipe(NamedTuple):
    """How a fix is written as an edit of one program. fixes.toml explains the fields."""

    id: str
    edit: str
    code: str
    callee: str
    title: str
    caution: str
    needs_gpu: bool = False
    rounding: float = 0
    setting: Sequence[str] = ()
    by_line: bool = False
    if_kept: Sequence[str] = ()
    if_not: Sequence[str] = ()


@functools.cache
def catalogue() -> dict[str, dict[str, Any]]:
    return tomllib.loads(resources.files(__package__).joinpath("fixes.toml").read_text(encoding="utf-8"))


def editable() -> dict[str, dict[str, Any]]:
    """The entries that have an edit, by id."""
    return {entry.get("id", key): entry for key, entry in catalogue().items() if "edit" in entry}


def _texts(entry: dict[str, Any], audiences: list[str], words: dict[str, str]) -> dict[str, str]:
    given = {name: entry.get(name, "") for name in (*TEXTS, "callee")}
    by_audience = {
        name: texts if isinstance(texts, dict) else {"any": texts} for name, texts in given.items()
    }
    named = {audience for name in TEXTS for audience in by_audience[name]}
    audience = next((each for each in audiences if each in named), "any")
    found: dict[str, Any] = {
        name: texts.get(audience, texts.get("any", "")) for name, texts in by_audience.items()
    }
    # A text of its own, as for vLLM, is about something other than the edit of a wider audience.
    as_specific = audiences if audience == "any" else [audience]
    found["edit"] = next((entry["edit"][each] for each in as_specific if each in entry.get("edit", ())), "")
    open_needs = [text for need, text in entry.get("needs", {}).items() if need not in audiences]
    found["requires"] = " ".join(filter(None, [*open_needs, found["requires"]]))
    found["title"] = entry.get("title", "")
    return {name: Template(text).substitute(entry.get("words", {}) | words) for name, text in found.items()}


def recipe(id: str, audiences: list[str], words: dict[str, str]) -> Recipe | None:
    entry = editable()[id]
    texts = _texts(entry, audiences, words)
    if not texts["edit"]:
        return None
    given: dict[str, Any] = {"id": id, "caution": texts["requires"]} | entry | texts
    return Recipe(**{name: given[name] for name in Recipe._fields if name in given})


def look_up(keys: list[str], audiences: list[str], words: dict[str, str]) -> list[Fix]:
    """`words` fill in the texts' `$name`s."""
    found = []
    for key in keys:
        entry = catalogue()[key]
        id, texts = entry.get("id", key), _texts(entry, audiences, words)
        has_edit = bool(recipe(id, audiences, words) if "same_edit" in entry else texts["edit"])
        action, code, requires = (texts[name] for name in TEXTS)
        if action:  # leaving a function out changes what the program does, so only its user may ask for that
            found.append(
                Fix(id, action, code or None, requires, "changes_results" in entry, has_edit and id != "skip")
            )
    return found


def for_setting(fact: str) -> tuple[str, str] | None:
    """A pattern for the slow values of a fact of the machine; and what they do, with the fix."""
    for key, entry in catalogue().items():
        name, slow_values, effect = entry.get("setting", ("", "", ""))
        if name == fact:
            return slow_values, f"{effect}. {in_words(look_up([key], ['torch', 'any'], {}))}"
    return None


def in_words(fixes: list[Fix]) -> str:
    sentences = []
    for position, fix in enumerate(fixes):
        action = f"Or {fix.action[0].lower()}{fix.action[1:]}" if position else fix.action
        sentences += [f"{action}: `{fix.code}`." if fix.code else f"{action}.", fix.requires]
    return " ".join(filter(None, sentences))
