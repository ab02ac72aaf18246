"""The run's pauses, grouped by what the program did in them."""

from __future__ import annotations

from .activities import OTHER, Activity
from .samples import Samples

SMALL_SHARE = 0.1  # of a pause: an activity with less is the step's own work, or noise
MOST_GROUPS = 30


class Group:
    """Time that was spent in one way."""

    def __init__(self) -> None:
        self.ns = 0
        self.count = 0
        self.samples = Samples()

    def add(self, ns: int, samples: Samples) -> None:
        self.ns += ns
        self.count += 1
        self.samples.merge(samples)

    def copy(self) -> Group:
        other = Group()
        other.ns, other.count, other.samples.weights = self.ns, self.count, dict(self.samples.weights)
        return other


class Pauses:
    def __init__(self) -> None:
        self.groups: dict[Activity, Group] = {}

    def add(self, activity: Activity, ns: int, samples: Samples) -> None:
        if activity not in self.groups and activity.kind == OTHER and len(self.groups) >= MOST_GROUPS:
            activity = Activity(OTHER)
        self.groups.setdefault(activity, Group()).add(ns, samples)

    def share_out(self, ns: int, seen: dict[Activity, Samples]) -> None:
        """One pause may hold several activities: a validation, say, and then a checkpoint."""
        totals = {activity: samples.total() for activity, samples in seen.items()}
        least = min(SMALL_SHARE * sum(totals.values()), max(totals.values(), default=0))
        kept = [
            activity
            for activity, total in totals.items()
            if total and (total >= least or activity.kind != OTHER)
        ]
        if not kept:
            self.add(Activity(OTHER), ns, Samples())
        weight = sum(totals[activity] for activity in kept)
        for activity in kept:  # the last one gets what rounding leaves
            share = ns if activity is kept[-1] else round(ns * totals[activity] / weight)
            self.add(activity, share, seen[activity])
            ns, weight = ns - share, weight - totals[activity]

    def copy(self) -> Pauses:
        other = Pauses()
        other.groups = {activity: group.copy() for activity, group in self.groups.items()}
        return other
