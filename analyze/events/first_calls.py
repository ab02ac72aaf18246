"""Finds the calls that load, compile or tune. SQL is given only the stacks that have a slow call."""

import numpy as np

from whyidle.analyze.events import intervals
from whyidle.analyze.events.spans import Spans
from whyidle.analyze.storage.database import Database

# A first call that is shorter than this is not worth reporting as warm-up.
FIRST_CALL_NS = 1_000_000


def find(db: Database, spans: Spans) -> None:
    db.ask("events/first_calls.prepare")
    # An op's own time leaves out what it calls. An API call's own time includes the calls within it.
    own_ns = spans.end - spans.start
    is_op = spans.where(kinds=("op",)) & ~spans.where(roles=("collective",))
    own_ns -= intervals.totals(spans.parent, own_ns, len(own_ns) + 1)[:-1] * is_op
    is_call = spans.where(kinds=("api",)) & (spans.outermost_call == np.arange(len(own_ns), dtype=np.int32))
    slow_stacks = spans.stack[(is_op | is_call) & (own_ns >= FIRST_CALL_NS)]
    if len(rows := np.flatnonzero(np.isin(spans.stack, slow_stacks, kind="table"))):
        calls = {"span_id": rows, "label_id": spans.label[rows], "stack_id": spans.stack[rows]}
        with db.showing("from_slow_places", calls | {"start_ns": spans.start[rows], "own_ns": own_ns[rows]}):
            db.ask("events/first_calls.slow", least_ns=FIRST_CALL_NS)
    if spans.has("event_sync"):
        db.ask("events/first_calls.tuning")
    db.ask("events/first_calls.causes")
