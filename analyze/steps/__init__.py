"""Finds the steps, and the window that the diagnosis is about."""

from whyidle.analyze.events import Events
from whyidle.analyze.host import HostWork
from whyidle.analyze.results import Window
from whyidle.analyze.steps.window import WindowFinder
from whyidle.analyze.storage.database import Database


def choose(
    db: Database,
    events: Events,
    host: HostWork,
    step: str | None,
    start: int | None,
    end: int | None,
    paused_ns: float,
) -> Window:
    """A marked step that takes `paused_ns` holds a pause, which the run's clock counts already."""
    window = WindowFinder(db, events, host, paused_ns).find(step, start, end)
    db.ask("steps/window.bounds")
    db.publish("window_bounds")
    db.ask("steps/window.within_bounds")
    return window
