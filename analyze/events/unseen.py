"""Finds the time in which a device probably ran work that the trace lacks. Each rule is in unseen.sql."""

from whyidle.analyze.events.spans import Spans
from whyidle.analyze.storage.database import Database

# It takes this many ops after the last CUDA call to suspect that later calls were lost.
MIN_LATER_OPS = 8


def find(db: Database, spans: Spans, has_device: bool) -> int:
    """Fill the table `unseen`. Returns how many kernel launches left no kernel."""
    db.ask("events/unseen.backlog")
    if any("GraphLaunch" in label.name for label in spans.labels):
        db.ask("events/unseen.thinned_graphs")
    if has_device and _ops_after_the_last_call(spans) >= MIN_LATER_OPS:
        db.ask("events/unseen.cut_off")
    lost = int(db.one("events/unseen.lost_launches"))
    if lost and has_device:
        db.ask("events/unseen.lost")
    return lost


def _ops_after_the_last_call(spans: Spans) -> int:
    last = spans.end[spans.where(kinds=("api",))].max(initial=0)
    return int(spans.where(kinds=("op",))[spans.start > last].sum())
