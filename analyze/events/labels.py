"""Gives each distinct span a label: its kind, its name and its role."""

import numpy as np

from whyidle.analyze.events import authors, frames
from whyidle.analyze.storage.database import Database

# A program that numbers its ranges by the thousand would make a label of each.
MAX_RANGE_NAMES = 5000
# The statement of roles.sql for each kind. Planning one is slow, so a trace gets only those that it needs.
RULES = {"api": "api", "os": "os", "overhead": "overhead", "op": "ops_and_ranges", "range": "ops_and_ranges"}


def make(db: Database) -> None:
    db.ask("events/labels.prepare")
    db.ask("events/frames.prepare")
    kinds = dict(db.ask("events/labels.kinds").fetchall())
    if kinds.get("range", 0) > MAX_RANGE_NAMES:
        db.ask("events/labels.fold_numbers")
    for rules in sorted({RULES[kind] for kind in kinds if kind in RULES}):
        db.ask(f"events/roles.{rules}")
    if "python" in kinds:
        traced = db.columns("events/frames.traced")
        _describe_frames(db, traced["name"].tolist())
        db.ask("events/frames.label")


def roles_of(db: Database, names: list[str]) -> list[str]:
    """The roles of frames that are not the trace's, such as those of sampled stacks."""
    _describe_frames(db, names)
    role_of = dict(db.ask("events/frames.roles").fetchall())
    return [role_of[name] for name in names]


def _describe_frames(db: Database, names: list[str]) -> None:
    """Make the table `frame_roles`. A built-in function or a module call has no path."""
    parsed = [frames.parse(name) or frames.Frame("", 0, "", "", "") for name in names]
    modules = dict(db.ask("events/frames.modules").fetchall())
    columns = {
        "name": names,
        "path": [frame.path for frame in parsed],
        "function": [frame.qualified for frame in parsed],
        "author": authors.find(parsed, modules),
    }
    db.connection.register("parsed_frames", {key: np.array(each, object) for key, each in columns.items()})
    db.ask("events/frames.give_roles")
