"""Gives each distinct span a label: its kind, its name and its role."""

import numpy as np

from whyidle.analyze.events import authors
from whyidle.analyze.readers import whole_run
from whyidle.analyze.storage.database import Database


def make(db: Database, facts: dict[str, str]) -> None:
    db.ask("events/labels.prepare")
    db.ask("events/frames.prepare")
    for (kind,) in db.ask("events/labels.kinds").fetchall():
        if kind == "python":
            _label_frames(db, whole_run.modules_in(facts))
        else:
            db.ask(f"events/labels.{kind}")


def _label_frames(db: Database, modules: whole_run.Modules) -> None:
    db.ask("events/frames.parts")
    label_ids, *parts = zip(*db.ask("events/frames.texts").fetchall(), strict=True)
    found = authors.find(list(map(authors.Frame, *parts)), modules)
    db.append("authors", {"label_id": np.array(label_ids), "author": np.array(found, object)})
    db.ask("events/frames.roles")
