"""Finds the steps, and the window that the diagnosis is about."""

from whyidle.analyze.events import Events
from whyidle.analyze.host import HostWork
from whyidle.analyze.results import Window
from whyidle.analyze.steps.window import WindowFinder
from whyidle.analyze.storage.database import Database


def choose(
    db: Database, events: Events, host: HostWork, step: str | None, start: int | None, end: int | None
) -> Window:
    window = WindowFinder(db, events, host).find(step, start, end)
    db.ask("steps/window.bounds")
    db.publish("window_bounds")
    db.ask("steps/window.within_bounds")
    return window
