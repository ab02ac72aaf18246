"""What the verdict and the findings have to go on."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from whyidle.analyze import intervals, thresholds
from whyidle.analyze.database import Array, Columns, Database
from whyidle.analyze.host import Timeline
from whyidle.analyze.places import Spread
from whyidle.analyze.replay import Change, Replay
from whyidle.analyze.results import Finding, Place, Step, UnusedDevice, WhatIf, Window
from whyidle.analyze.spans import Spans
from whyidle.analyze.stacks import CAUSE, Stacks
from whyidle.analyze.wording import count, duration, percent

# What it means to be rid of each limit.
REMOVALS = {
    "input": Change(host={"input": 0}),
    "dispatch": Change(host={"dispatch": 0}, graphs=True),
    "host_code": Change(host={"host_code": 0}),
    "sync": Change(host={"sync": 0}, skip=("is_sync",)),
    "transfer": Change(host={"transfer": 0}, device={"transfers": 0}, skip=("is_copy",)),
    "memory": Change(host={"memory": 0}, skip=("is_free",)),
    "communication": Change(host={"communication": 0}, device={"communicates": 0}),
    "warmup": Change(host={"warmup": 0}),
}


@dataclass
class Evidence:
    """All figures are of the busiest device; with no device, of the main thread."""

    db: Database
    spans: Spans
    stacks: Stacks
    foreground: Timeline
    replay: Replay
    window: Window
    steps: list[Step]
    parts: dict[str, int]
    idle: Array  # by cause and innermost stack
    what_if: dict[str, WhatIf]
    unused_devices: list[UnusedDevice]
    facts: dict[str, str]
    _gains: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._gains["input"] = self.what_if["no_input_wait"].saving_ns
        if self.has_device:
            self._gains["sync"] = self.what_if["no_syncs"].saving_ns
            self._gains["dispatch"] = self.what_if["cuda_graphs"].saving_ns

    @property
    def has_device(self) -> bool:
        return self.stacks.has_device

    @cached_property
    def losses(self) -> dict[str, int]:
        """The time not spent computing, by what limits it."""
        losses = {cause: self.parts.get(cause, 0) for cause in CAUSE}
        losses["dispatch"] += losses.pop("launch_latency")
        losses["communication"] += self.parts.get("collective", 0)
        losses["transfer"] += min(self.parts.get("copy", 0), int(self.transfers["exposed_ns"].sum()))
        return losses

    @cached_property
    def transfers(self) -> Columns:
        return self.db.columns("evidence.transfers")

    @cached_property
    def kernel_sizes(self) -> dict[str, Any]:
        return self.db.dicts("evidence.kernel_sizes")[0]

    @cached_property
    def missing_launches(self) -> tuple[int, int]:
        """Kernel launches that left no kernel, and launches in all."""
        [(launches, missing)] = self.db.ask("evidence.launch_counts").fetchall()
        return missing, launches

    @cached_property
    def lost_device_events(self) -> bool:
        """Whether a trace with no activity should have had some."""
        noted = any(code == "device_events_missing" for code, _ in self.db.ask("events.notices").fetchall())
        return not self.has_device and (noted or self.missing_launches[0] > 0)

    @cached_property
    def device_waits(self) -> dict[str, Any]:
        return self.db.dicts("evidence.device_waits")[0]

    @property
    def replay_is_rough(self) -> bool:
        """Whether the recording has waits that the replay cannot explain."""
        off = self.what_if["as_recorded"].duration_ns - self.window.duration_ns
        unexplained = self.losses["device_wait"] - self.device_waits["short_ns"]
        return abs(self.share(off)) > thresholds.REPLAY_TOLERANCE or self.worthwhile(unexplained)

    @cached_property
    def profiler_slowdown(self) -> tuple[int, int] | None:
        """A step's time before and during the recording, if the capture knows both."""
        before, during = (self.facts.get(f"capture.{key}_step_ns") for key in ("unprofiled", "profiled"))
        during = during or str(self.window.step_ns or "")
        return (int(before), int(during)) if before and during and int(before) else None

    @property
    def profiler_distorts(self) -> bool:
        times = self.profiler_slowdown
        return times is not None and times[1] > thresholds.PROFILER_SLOWDOWN * times[0]

    def share(self, ns: float) -> float:
        return ns / max(self.window.duration_ns, 1)

    def worthwhile(self, ns: float) -> bool:
        return self.share(ns) >= thresholds.WORTHWHILE_SHARE

    def saving(self, change: Change) -> int:
        return max(self.what_if["as_recorded"].duration_ns - self.replay.run(change).duration_ns, 0)

    def gain(self, limit: str) -> int:
        if limit not in self._gains:
            self._gains[limit] = self.saving(REMOVALS[limit])
        return self._gains[limit]

    def matters(self, limit: str) -> bool:
        return self.worthwhile(self.losses[limit]) and self.worthwhile(self.gain(limit))

    def idle_in(self, *causes: str) -> Spread:
        return Spread.of(self.stacks, self.idle[[CAUSE[cause] for cause in causes]].sum(axis=0))

    def spread(self, rows: Columns) -> Spread:
        return Spread.of(self.stacks, intervals.totals(rows["stack_id"], rows["ns"], len(self.stacks.all)))

    def host_time(self, start: int, end: int) -> tuple[Array, Array, Array]:
        """The stack, cause and length of each segment of the host's timeline between two moments."""
        timeline = self.foreground
        first, last = timeline.times.searchsorted([start, end], "right")
        times = timeline.times[first - 1 : last + 1].clip(start, end)
        return timeline.stack[first - 1 : last], timeline.cause[first - 1 : last], times[1:] - times[:-1]

    def amount(self, ns: float) -> str:
        """Like "12 ms a step (40% of the time)"."""
        each = f"{duration(ns / self.window.steps)} a step" if self.window.steps else duration(ns)
        return f"{each} ({percent(ns, self.window.duration_ns)} of the time)"

    def rate(self, number: float, one: str, many: str = "") -> str:
        steps = self.window.steps
        if steps and number >= steps:
            return f"{count(number / steps, one, many)} a step"
        return count(number, one, many)

    def waits(self, ns: float) -> str:
        return f"{'The GPU waits' if self.has_device else 'The main thread spends'} {self.amount(ns)}"

    def finding(
        self,
        id: str,
        title: str,
        summary: str,
        fix: str,
        where: Spread | str,
        saving: int = 0,
        basis: str = "",
    ) -> Finding:
        place, line = (Place(), where) if isinstance(where, str) else where.place()
        if id != "sync" and self.worthwhile(saving - self.losses.get(id, saving)):
            basis += (
                " That is more than the wait itself, as the host could then run ahead and hide other work."
            )
        if saving and self.profiler_distorts:
            basis += " The profiler slowed this run, so the real gain is likely smaller."
        if saving and id != "device_wait" and self.replay_is_rough:
            basis += " Rough: the replay leaves out waits that this trace does not explain."
        per_step = saving // self.window.steps if self.window.steps else None
        return Finding(id, title, summary, line, fix, saving, per_step, basis.strip(), place)
