"""Finds the ranges, ops or functions that match the name that the user gave for a step."""

import contextlib
import fnmatch
import re
from collections.abc import Callable
from dataclasses import dataclass

from whyidle.analyze.results.wording import brief, listing
from whyidle.analyze.storage.database import Database
from whyidle.analyze.storage.errors import TraceError

# A name is tried as a regular expression only if it has one of these signs, or `step*` would match "stem".
REGEX_SIGNS = re.compile(r"[\\^$|+]|\.\*")
MAX_LISTED = 3


@dataclass(frozen=True)
class Match:
    label_ids: list[int]
    how: str  # the words that follow "12 steps" in the window's description


def find(db: Database, wanted: str) -> Match:
    """Try whole names first, then prefixes and patterns. For those, ranges go before ops and functions."""
    if wanted and (exact := db.ask("steps/window.exactly_named", name=wanted).fetchall()):
        return Match([label_id for (label_id,) in exact], f'from the range "{wanted}"')
    labels = db.ask("steps/window.names").fetchall() if wanted else []
    for noun in ("ranges", "calls"):
        names = {label_id: name for label_id, name, is_range in labels if is_range == (noun == "ranges")}
        if found := _starting_with(wanted, names):
            return _match(found, f'{noun} that start with "{wanted}"')
        for matches in _patterns(wanted):
            if found := {label_id: name for label_id, name in names.items() if matches(name)}:
                return _match(found, f'{noun} that match "{wanted}"')
    known = ", ".join(repr(brief(name)) for (name,) in db.ask("steps/window.range_names").fetchall())
    advice = " The start of a name will do, or a pattern with *." if known else ""
    raise TraceError(f"no range or function is named {wanted!r}. Its ranges: {known or 'none'}.{advice}")


def _starting_with(prefix: str, names: dict[int, str]) -> dict[int, str]:
    """A prefix may match one name with changing parameters, but not two names such as train_a and train_b."""
    by_stem: dict[str, dict[int, str]] = {}
    for label_id, name in names.items():
        if name.startswith(prefix):
            words = re.split(r"[^\w.:/ -]|\d", name[len(prefix) :])[0].rstrip("_.:/ -")
            # A prefix that ends in a separator, such as `step_`, matches whatever follows it.
            by_stem.setdefault(words if prefix[-1].isalnum() else "", {})[label_id] = name
    if len(by_stem) > 1 and "" not in by_stem:
        stems = listing([repr(brief(prefix + words)) for words in sorted(by_stem)])
        raise TraceError(
            f"several names start with {prefix!r}: {stems}. Name one of them, or give {prefix + '*'!r} if "
            "each of them is a whole step."
        )
    return by_stem[min(by_stem)] if by_stem else {}


def _patterns(wanted: str) -> list[Callable[[str], object]]:
    patterns: list[Callable[[str], object]] = [re.compile(fnmatch.translate(wanted)).match]
    if REGEX_SIGNS.search(wanted):
        with contextlib.suppress(re.error):
            patterns.append(re.compile(wanted).search)
    return patterns


def _match(found: dict[int, str], which: str) -> Match:
    names = [f'"{brief(name, 60)}"' for name in sorted(set(found.values()))]
    return Match(list(found), f"from the {which} ({listing(names, MAX_LISTED)})")
