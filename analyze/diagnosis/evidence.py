"""The figures that the verdict and the findings have to go on."""

from functools import cached_property
from typing import Any

from whyidle.analyze.attribution import Attribution
from whyidle.analyze.diagnosis.places import TimeByStack
from whyidle.analyze.events import Events, intervals
from whyidle.analyze.host import HostWork
from whyidle.analyze.parts import CAUSE_CODE, CAUSES
from whyidle.analyze.replay import Prediction
from whyidle.analyze.replay.engine import Edit
from whyidle.analyze.results import Window
from whyidle.analyze.storage.database import Array, Columns, Database

# Smaller gains drown in the difference between two runs.
WORTHWHILE_SHARE = 0.05
# A replay further than this from the recording has waits that it cannot explain.
REPLAY_TOLERANCE = 0.03
# Step times vary by a few percent between runs anyway.
PROFILER_SLOWDOWN = 1.1


class Evidence:
    """All figures are of the busiest device; with no device, of the main thread."""

    def __init__(
        self,
        db: Database,
        events: Events,
        host: HostWork,
        window: Window,
        attributed: Attribution,
        prediction: Prediction,
    ) -> None:
        self.db, self.window = db, window
        self.spans, self.facts, self.length_ns = events.spans, events.facts, events.length_ns
        self.device, self.has_device = events.device, events.device is not None
        self.stacks, self.foreground = host.stacks, host.foreground
        self.parts, self.idle, self.steps = attributed.parts, attributed.idle, attributed.steps
        self.devices, self.unused_devices = attributed.devices, attributed.unused_devices
        self.replay, self.what_if = prediction.replay, prediction.what_if
        self._gains: dict[str, int] = {}
        self._gains["input"] = self.what_if["no_input_wait"].saving_ns
        if self.has_device:
            self._gains["sync"] = self.what_if["no_syncs"].saving_ns
            self._gains["dispatch"] = self.what_if["cuda_graphs"].saving_ns

    @cached_property
    def losses(self) -> dict[str, int]:
        """The time not spent computing, by what limits it."""
        losses = {cause: self.parts.get(cause, 0) for cause in CAUSES}
        losses["dispatch"] += losses.pop("launch_latency")
        losses["communication"] += self.parts.get("collective", 0)
        losses["transfer"] += min(self.parts.get("copy", 0), int(self.transfers["exposed_ns"].sum()))
        return losses

    @cached_property
    def transfers(self) -> Columns:
        return self.db.columns("diagnosis/evidence.transfers")

    @cached_property
    def kernel_sizes(self) -> dict[str, Any]:
        return self.db.dicts("diagnosis/evidence.kernel_sizes")[0]

    @cached_property
    def missing_launches(self) -> tuple[int, int]:
        """Kernel launches that left no kernel, and launches in all."""
        [(launches, missing)] = self.db.ask("diagnosis/evidence.launch_counts").fetchall()
        return missing, launches

    @cached_property
    def lost_device_events(self) -> bool:
        """Whether a trace with no activity should have had some."""
        noted = any(
            code == "device_events_missing" for code, _ in self.db.ask("events/valid.notices").fetchall()
        )
        return not self.has_device and (noted or self.missing_launches[0] > 0)

    @cached_property
    def device_waits(self) -> dict[str, Any]:
        return self.db.dicts("diagnosis/evidence.device_waits")[0]

    @property
    def replay_is_rough(self) -> bool:
        """Whether the recording has waits that the replay cannot explain."""
        off = self.what_if["as_recorded"].duration_ns - self.window.duration_ns
        unexplained = self.losses["device_wait"] - self.device_waits["short_ns"]
        return abs(self.share(off)) > REPLAY_TOLERANCE or self.worthwhile(unexplained)

    @cached_property
    def profiler_slowdown(self) -> tuple[int, int] | None:
        """A step's time before and during the recording, if the capture knows both."""
        before, during = (self.facts.get(f"capture.{key}_step_ns") for key in ("unprofiled", "profiled"))
        during = during or str(self.window.step_ns or "")
        return (int(before), int(during)) if before and during and int(before) else None

    @property
    def profiler_distorts(self) -> bool:
        times = self.profiler_slowdown
        return times is not None and times[1] > PROFILER_SLOWDOWN * times[0]

    def share(self, ns: float) -> float:
        return ns / max(self.window.duration_ns, 1)

    def worthwhile(self, ns: float) -> bool:
        return self.share(ns) >= WORTHWHILE_SHARE

    def saving(self, edit: Edit) -> int:
        return max(self.what_if["as_recorded"].duration_ns - self.replay.run(edit).duration_ns, 0)

    def gain(self, limit: str) -> int:
        if limit not in self._gains:
            self._gains[limit] = self.saving(Edit.without(limit))
        return self._gains[limit]

    def matters(self, limit: str) -> bool:
        return self.worthwhile(self.losses[limit]) and self.worthwhile(self.gain(limit))

    def idle_in(self, *causes: str) -> TimeByStack:
        return TimeByStack.of(self.stacks, self.idle[[CAUSE_CODE[cause] for cause in causes]].sum(axis=0))

    def by_stack(self, rows: Columns) -> TimeByStack:
        return TimeByStack.of(
            self.stacks, intervals.totals(rows["stack_id"], rows["ns"], len(self.stacks.all))
        )

    def host_time(self, start: int, end: int) -> tuple[Array, Array, Array]:
        """The stack, cause and length of each segment of the host's timeline between two moments."""
        timeline = self.foreground
        first, last = timeline.times.searchsorted([start, end], "right")
        times = timeline.times[first - 1 : last + 1].clip(start, end)
        return timeline.stack[first - 1 : last], timeline.cause[first - 1 : last], times[1:] - times[:-1]
