"""Chooses the steps and the window. Leaves them in the table `periods`: the steps, or the window as one."""

import numpy as np

from whyidle.analyze.events import Events
from whyidle.analyze.host.timeline import HostWork
from whyidle.analyze.results import Window
from whyidle.analyze.results.wording import count, duration
from whyidle.analyze.steps import named, set_aside
from whyidle.analyze.steps.unmarked import StepGuesser
from whyidle.analyze.storage.arrays import Array, Columns
from whyidle.analyze.storage.database import Database
from whyidle.analyze.storage.errors import TraceError

FOUND_BY_CAPTURE = {
    "optimizer": "from one optimizer step to the next",
    "module": "from one call of the model to the next",
    "cycle": "of the whole cycle: a pause and a burst of optimizer steps",
}


class WindowFinder:
    def __init__(self, db: Database, events: Events, host: HostWork, paused_ns: float) -> None:
        """A marked step that takes `paused_ns` holds a pause, which the run's clock counts already."""
        self.db, self.events, self.host, self.paused_ns = db, events, host, paused_ns
        self.spans, self.length = events.spans, events.length_ns

    def choose(self, step: str | None, start: int | None, end: int | None) -> Window:
        window = self._find(step, start, end)
        self.db.ask("steps/window.bounds")
        self.db.publish("window_bounds")
        self.db.ask("steps/window.within_bounds")
        return window

    def _find(self, step: str | None, start: int | None, end: int | None) -> Window:
        match = None if step is None else named.find(self.db, step)
        marked = self._marked(match)
        if start is not None or end is not None:
            return self._chosen(start or 0, self.length if end is None else min(end, self.length))
        if marked is not None:
            source = self.events.facts.get("capture.step_source", "")
            how = match.how if match else FOUND_BY_CAPTURE.get(source, "from the step marks")
            if not match and len(plain := set_aside.between_pauses(marked, self.paused_ns)) < len(marked):
                marked, how = plain, f"{how}, beside a pause"
            return self._stepped(marked, "range" if step else "marks", how, int(marked[0]))
        start = set_aside.end_of_startup(self.db, self.host.foreground, self.length)
        # Samples miss short steps, so a repeat in them would be several steps, or chance.
        guesser = StepGuesser(self.db, self.events, self.host.stacks, self.length - start)
        if self.events.facts.get("profiler.engine") != "samples" and (guess := guesser.find()):
            return self._stepped(guess.boundaries, "repetition", guess.how, 0)
        return self._whole(start)

    def _whole(self, start: int) -> Window:
        after = f", after {duration(start)} of start-up" if start else ""
        # The host is already busy while the device finishes earlier work, so its window starts sooner.
        if (free := self.db.one("steps/window.end_of_backlog")) > start:
            after = f", after {duration(free)} in which the GPU seems to run work that the trace lacks"
        # The host's window ends at the host's last record, though the device may go on.
        last = self.spans.end.max(initial=0)
        host_end = int(last) if start < last < self.length else self.length
        since = max(start, free)
        self.db.ask("steps/window.single", start=since, end=self.length, host_start=start, host_end=host_end)
        description = f"the whole trace{after}; no steps were found"
        return _without_steps(since, self.length, "whole", description, start)

    def _marked(self, match: named.Match | None) -> Array | None:
        """Return the time at which the host enters the first marked step, then the time it leaves each."""
        marks = self.db.columns("steps/window.marks", label_ids=match and match.label_ids)
        starts, ends = marks["start_ns"], marks["end_ns"]
        if not len(starts):
            return None
        # A profiler that is stopped just after a step leaves the stub of another.
        last = (self.spans.start >= starts[-1]) & self.spans.where(kinds=("op",), roles=("launch", "copy"))
        if len(starts) > 1 and not last.any() and ends[-1] - starts[-1] < np.median(ends - starts) / 2:
            ends = ends[:-1]
        return np.append(starts[0], ends)

    def _periods(self, boundaries: Array) -> Columns:
        positions = np.arange(len(boundaries))
        self.db.connection.register("host_boundaries", {"position": positions, "host_ns": boundaries})
        self.db.ask("steps/window.from_boundaries")
        return self.db.columns("steps/window.periods")

    def _stepped(self, boundaries: Array, source: str, how: str, since: int) -> Window:
        """Slow leading steps are set aside, as is the time from `since` to the first step."""
        periods = self._periods(boundaries)
        first, last = set_aside.complete_steps(self.db, self.events, periods)
        if left_out := len(periods["step"]) - (last - first):
            boundaries = boundaries[first : last + 1]
            periods, since = self._periods(boundaries), int(boundaries[0]) if first else since
            how += f", without {count(left_out, 'step')} whose GPU records were lost"
        if set_aside.waited_for_earlier_work(self.db, periods):
            boundaries = boundaries[1:]
            periods, since = self._periods(boundaries), int(boundaries[0])
            how += ", after one that waited for earlier work"
        if slow := set_aside.slow_start(periods["end_ns"] - periods["start_ns"]):
            periods = self._periods(boundaries[slow:])
            how += f", after {count(slow, 'slow first step')}"
        start, durations = int(periods["start_ns"][0]), periods["end_ns"] - periods["start_ns"]
        return Window(
            start_ns=start,
            duration_ns=int(durations.sum()),
            steps=len(durations),
            step_ns=round(float(np.median(durations))),
            host_step_ns=round(float(np.median(periods["host_end_ns"] - periods["host_start_ns"]))),
            source=source,
            description=f"{count(len(durations), 'step')} {how}",
            set_aside_ns=int(periods["host_start_ns"][0]) - since,
        )

    def _chosen(self, start: int, end: int) -> Window:
        if not 0 <= start < end:
            raise TraceError(f"the chosen window is empty. The trace runs from 0 to {duration(self.length)}.")
        self.db.ask("steps/window.single", start=start, end=end, host_start=start, host_end=end)
        return _without_steps(start, end, "chosen", f"from {duration(start)} to {duration(end)}, as chosen")


def _without_steps(start: int, end: int, source: str, description: str, set_aside_ns: int = 0) -> Window:
    return Window(start, end - start, None, None, None, source, description, set_aside_ns)
