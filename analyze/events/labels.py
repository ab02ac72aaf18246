"""Gives each distinct span a label: its kind, its name and its role."""

import numpy as np

from whyidle.analyze.events import authors
from whyidle.analyze.readers import whole_run
from whyidle.analyze.storage.database import Database

# A program that numbers its ranges by the thousand would make a label of each.
MAX_RANGE_NAMES = 5000
# The statement of roles.sql for each kind. Planning one is slow, so a trace gets only those that it needs.
RULES = {"api": "api", "os": "os", "overhead": "overhead", "op": "ops_and_ranges", "range": "ops_and_ranges"}


def make(db: Database, facts: dict[str, str]) -> None:
    db.ask("events/labels.prepare")
    db.ask("events/frames.prepare")
    kinds = dict(db.ask("events/labels.kinds").fetchall())
    if kinds.get("range", 0) > MAX_RANGE_NAMES:
        db.ask("events/labels.fold_numbers")
    for rules in sorted({RULES[kind] for kind in kinds if kind in RULES}):
        db.ask(f"events/roles.{rules}")
    if "python" in kinds:
        _label_frames(db, whole_run.modules_in(facts))


def _label_frames(db: Database, modules: whole_run.Modules) -> None:
    frames = db.columns("events/frames.parts")
    found = authors.find(
        list(map(authors.Frame, frames["name"], frames["path"], frames["function"])), modules
    )
    db.connection.register("frames", frames | {"author": np.array(found, object)})
    db.ask("events/frames.roles")
