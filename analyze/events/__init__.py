"""Makes sense of the raw tables: what each name means, what launched what, and where the host waited."""

from dataclasses import dataclass

from whyidle.analyze.events import first_calls, labels, polling, unseen
from whyidle.analyze.events.spans import Spans
from whyidle.analyze.storage.database import Database
from whyidle.analyze.storage.errors import TraceError

# Sums of times must fit 64 bits.
MAX_LENGTH_NS = 400 * 24 * 3600 * 10**9


@dataclass
class Events:
    spans: Spans
    length_ns: int
    device: int | None  # the busiest
    pid: int | None  # the process that feeds it
    facts: dict[str, str]
    lost_launches: int  # kernel launches that left no kernel
    notices: list[tuple[str, str]]  # what is wrong with the trace, each with a code and a message

    @property
    def has_only_samples(self) -> bool:
        return self.facts.get("profiler.engine") == "samples"

    def number(self, fact: str) -> int | None:
        text = self.facts.get(fact, "")
        return int(text) if text.isdecimal() and len(text) < 10 else None

    def facts_under(self, prefix: str) -> dict[str, str]:
        keys = sorted(key for key in self.facts if key.startswith(prefix))
        return {key.removeprefix(prefix): self.facts[key] for key in keys}


def link(db: Database) -> Events:
    db.fit_to_events()
    facts = dict(db.ask("events/valid.facts").fetchall())
    labels.make(db)
    db.run("events/work_names")
    db.ask("events/valid.prepare")
    if db.one("events/impossible.suspects"):
        db.ask("events/impossible.drop")
    notices = db.ask("events/valid.notices").fetchall()
    length = _find_bounds(db, notices)
    db.publish("origin")
    db.ask("events/valid.valid_spans")
    spans = Spans(db)
    with db.meanwhile(spans.prepare_leaves):
        db.run("events/launches")
        _find_waits(db, spans)
    first_calls.find(db, spans)
    db.ask("events/gaps.prepare")
    focus = db.publish("focus")
    lost = unseen.find(db, spans, focus["focus_device"] is not None)
    return Events(spans, length, focus["focus_device"], focus["focus_pid"], facts, lost, notices)


def _find_waits(db: Database, spans: Spans) -> None:
    polling.find_loops(db, spans)
    db.ask("events/sync_records.prepare")
    if db.one("events/sync_records.any"):
        db.ask("events/sync_records.resolve")
    db.run("events/blocking")
    db.run("events/waits")


def _find_bounds(db: Database, notices: list[tuple[str, str]]) -> int:
    """Returns the trace's length."""
    db.ask("events/bounds.prepare")
    if db.one("events/bounds.has_profiler_calls"):
        db.ask("events/bounds.without_profiler_calls")
    length = db.one("events/bounds.length")
    if length is None:
        said = " ".join(message for _, message in notices)
        raise TraceError(
            f"this trace has no events with a time. Was the profiler on while the program ran? {said}".strip()
        )
    if length > MAX_LENGTH_NS:
        raise TraceError("this trace's events lie more than a year apart, so its times are damaged.")
    return int(length)
