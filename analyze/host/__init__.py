"""Follows the host: its call stacks, and what it was doing at every moment."""

from dataclasses import dataclass

from whyidle.analyze.events import Events
from whyidle.analyze.host.causes import CauseRules
from whyidle.analyze.host.stacks import Stacks
from whyidle.analyze.host.timeline import Timeline, Timelines
from whyidle.analyze.storage.database import Database


@dataclass
class HostWork:
    stacks: Stacks
    timelines: Timelines
    foreground: Timeline  # of the process that feeds the busiest device


def follow(db: Database, events: Events) -> HostWork:
    stacks = Stacks(events.spans)
    rules = CauseRules(events.spans, stacks, events.device is not None, events.length_ns)
    timelines = Timelines(db, events.spans, stacks, rules)
    return HostWork(stacks, timelines, timelines.foreground(events.pid))
