"""The figures that the verdict and the findings have to go on."""

import math
import re
from collections import Counter
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import numpy as np

from whyidle.analyze.attribution import Attribution
from whyidle.analyze.diagnosis import software
from whyidle.analyze.diagnosis.places import TimeByStack
from whyidle.analyze.diagnosis.where import Where, locate
from whyidle.analyze.events import Events, intervals
from whyidle.analyze.host.timeline import HostWork
from whyidle.analyze.kernels import DeviceWork, peaks
from whyidle.analyze.replay import from_samples, true_step
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.replay.program import Program, with_usual_cost_removed
from whyidle.analyze.replay.what_if import NEED_A_DEVICE, SCENARIOS
from whyidle.analyze.results import WhatIf, Window
from whyidle.analyze.results.origins import Origins
from whyidle.analyze.results.parts import BUSY, CAUSE_CODE, CAUSES, STEPS, PhaseKind
from whyidle.analyze.results.wording import percent
from whyidle.analyze.storage.arrays import Array, Columns
from whyidle.analyze.storage.database import Database
from whyidle.analyze.whole_run import Sampled, waits

# Smaller gains drown in the difference between two runs.
WORTHWHILE_SHARE = 0.05
# The CPU and the GPU are level if neither, at twice its speed, would gain this much.
LEVEL_SHARE = 0.15
# A replay further than this from the recording has waits that it cannot explain.
REPLAY_TOLERANCE = 0.03
# The upper end of what profilers usually cost, in times their usual cost. See docs/accuracy.md.
HIGH_PROFILER_COST = 1.5
# The words of fixes.toml for a GPU with no quick bfloat16. The small range of float16 needs a scaled loss.
SCALING = " A training loop of your own must also scale its loss, as torch's GradScaler does."
FLOAT16 = {
    "type": "float16",
    "flag": "fp16",
    "short": "16",
    "letters": "F",
    "scaling": SCALING,
    "loop_edit": "",
}


class Measured(NamedTuple):
    """What the stages have made of one trace."""

    db: Database
    events: Events
    host: HostWork
    window: Window
    attributed: Attribution
    device_work: DeviceWork
    recorded: Program
    program: Program
    what_if: dict[str, WhatIf]
    true_step: true_step.TrueStep | None


class Evidence:
    """The trace of one phase. Figures are of the busiest device, or with none of the main thread.

    They are those of the unprofiled program where its step time is known. `window` is always as recorded.
    Nothing is changed once this is made.
    """

    def __init__(self, measured: Measured, sampled: Sampled, kind: PhaseKind, loop_ns: int) -> None:
        """`loop_ns` is the length of the whole loop, on the scale of this trace."""
        self.db, events, host, window, attributed, device_work, self.recorded, program, *_ = measured
        self.events, self.window, self.attributed, self.device_work = events, window, attributed, device_work
        self.spans, self.facts, self.length_ns = events.spans, events.facts, events.length_ns
        self.device, self.has_device = events.device, events.device is not None
        self.lost_launches, self.has_only_samples = events.lost_launches, events.has_only_samples
        self.notice_codes = {code for code, _ in events.notices}
        self.stacks, self.foreground = host.stacks, host.foreground
        self.steps, self.gpu_work = attributed.steps, device_work.gpu_work
        self.devices, self.unused_devices = attributed.devices, attributed.unused_devices
        self.program, self.what_if, self.true_step = program, dict(measured.what_if), measured.true_step
        self.duration_ns, self.parts, self.unprofiled = program.duration_ns, program.parts, program.unprofiled
        self.idle = dict(zip(CAUSES, program.idle, strict=True))  # by cause, and then by innermost stack
        self.graph, self.activities = program.replay.graph, program.replay.graph.work.columns
        self.run, self.trend, self.lines, self.moments = sampled
        self.sampled_in = from_samples.by_cause(sampled.stacks if self.has_only_samples else Counter())
        self.kind, self.loop_ns, self.unit = kind, loop_ns, "step" if kind is STEPS else "call"
        self.waits, floor = waits.follow(self.moments)
        self.headroom_ns = round((1 - floor) * self.duration_ns)  # until the program's workers are the limit
        self.framework, self.audiences = software.recognise(self.db)
        gpu = attributed.busiest.name if attributed.busiest else self.facts.get("machine.gpu", "")
        self.words = FLOAT16 if gpu and peaks.lacks_bfloat16(gpu, self.compute_capability[0]) else {}
        self._gains = {"input": self.what_if["no_input_wait"].saving_ns}
        if self.has_device:
            self._gains["sync"] = self.what_if["no_syncs"].saving_ns
            self._gains["dispatch"] = self.what_if["cuda_graphs"].saving_ns
        for name in NEED_A_DEVICE:
            self.what_if[name] = _within(self.what_if[name], self.headroom_ns, window.steps or 1)
        if self.gpu_use:
            idle_ns = round((1 - self.gpu_use) * self.duration_ns)
            self.what_if = {
                name: _within(row, idle_ns, window.steps or 1) for name, row in self.what_if.items()
            }

    def decimal(self, fact: str) -> float:
        text = self.facts.get(fact, "")
        return float(text) if re.fullmatch(r"\d+\.?\d*", text) else 0

    @property
    def cpu_quota(self) -> float:
        """How many cores' time a container allows."""
        return self.decimal("machine.cpu_quota") or math.inf

    @cached_property
    def origins(self) -> Origins:
        try:
            return msgspec.json.decode(self.facts.get("origins", "{}"), type=Origins)
        except msgspec.DecodeError:
            return Origins()

    @property
    def may_have_gpu(self) -> bool:
        return bool(
            self.has_device or self.unused_devices or "machine.gpu" in self.facts or self.lost_launches
        )

    @cached_property
    def gpu_use(self) -> float | None:
        """Where only samples were taken: the share of the time in which nvidia-smi saw its kernels run."""
        seen = self.events.number("machine.nvidia_smi.utilization_percent")
        if seen is None or not self.has_only_samples or "machine.nvidia_smi.other_processes" in self.facts:
            return None
        return None if "other_ranks" in self.notice_codes else min(max(seen / 100, 0), 1)

    @property
    def busy_ns(self) -> int:
        return sum(self.parts.get(part, 0) for part in BUSY)

    @property
    def gpu_memory_bytes(self) -> int:
        """The most that the program's tensors took on its GPUs, if its capture read that."""
        return max((each.gpu_memory_bytes or 0 for each in self.trend.readings), default=0)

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
    def launches(self) -> int:
        """Kernel launches, with and without a kernel."""
        return int(self.db.one("diagnosis/evidence.recorded_launches")) + self.lost_launches

    @property
    def unseen_share(self) -> float:
        """The share of the recorded window in which the device probably ran work that the trace lacks."""
        return self.recorded.unseen_ns / max(self.window.duration_ns, 1)

    @cached_property
    def lost_device_events(self) -> bool:
        """Whether a trace with no activity should have had some."""
        return not self.has_device and (
            "device_events_missing" in self.notice_codes or self.lost_launches > 0
        )

    @cached_property
    def device_waits(self) -> dict[str, Any]:
        return self.db.dicts("diagnosis/evidence.device_waits")[0]

    @cached_property
    def backward_passes(self) -> int:
        """The backward passes in the window, without those that checkpointing runs within a backward op."""
        stacks = self.stacks
        inside = stacks.of_caller(stacks.under(stacks.of("backward")))
        twice = stacks.under(stacks.named("autograd::engine::evaluate_function") & inside)
        self.db.connection.register("nested_backward", {"stack_id": np.flatnonzero(twice)})
        return int(self.db.one("diagnosis/evidence.backward_passes"))

    @cached_property
    def shapes_vary(self) -> bool | None:
        """Whether the model's products differ from step to step. An epoch's last batch does not count."""
        if not (self.device_work.speeds and self.device_work.speeds.has_shapes):
            return None
        [(steps, forms)] = self.db.ask("diagnosis/evidence.forms_of_step").fetchall()
        return (forms > 2 or forms == steps) if steps > 1 else None

    @property
    def is_offline(self) -> bool:
        """Whether the program runs a model over inputs that it has at hand, and waits for no requests."""
        return "inference" in self.audiences and self.run is not None and not self.run.serves

    @cached_property
    def compute_capability(self) -> tuple[int, int]:
        """The major and minor numbers of the device's generation, or zeros."""
        [(major, minor)] = self.db.ask("diagnosis/evidence.compute_capability").fetchall()
        return major, minor

    @cached_property
    def sides_are_level(self) -> bool:
        """Whether neither a faster CPU nor a faster GPU would gain much, though the two together would."""
        alone = max(self.what_if[name].saving_ns for name in ("host_2x", "gpu_2x"))
        if not self.has_device or self.share(alone) >= LEVEL_SHARE:
            return False
        # Other time of the host's may be a wait for the GPU that the trace does not record.
        if self.share(self.host_ns(self.segments_of("dispatch"))) < 0.5:
            return False
        both = replace(SCENARIOS["host_2x"].edit, device=SCENARIOS["gpu_2x"].edit.device)
        return self.share(min(self.saving(both), self.headroom_ns)) >= 2.5 * LEVEL_SHARE

    @property
    def replay_is_rough(self) -> bool:
        """Whether the recording has waits that the replay cannot explain."""
        recorded = self.recorded
        off = abs(recorded.replayed_ns - recorded.duration_ns)
        unexplained = recorded.parts.get("device_wait", 0) - self.device_waits["short_ns"]
        whole = recorded.duration_ns
        unexplained += recorded.unseen_ns
        return bool(off > REPLAY_TOLERANCE * whole or unexplained >= WORTHWHILE_SHARE * whole > 0)

    @cached_property
    def lightest(self) -> Program:
        """The program with as little host work as it may truly have."""
        if self.unprofiled and not self.unprofiled.rough:
            return self.program
        guess = with_usual_cost_removed(self.recorded, HIGH_PROFILER_COST)
        return min(guess, self.program, key=lambda program: program.duration_ns)

    @property
    def profiler_may_explain_idle(self) -> bool:
        """Whether the true step is unknown, and a usual profiler's cost would be most of the idle time."""
        if self.unprofiled or not self.has_device:
            return False
        idle = self.duration_ns - self.busy_ns
        return self.worthwhile(idle) and self.duration_ns - self.lightest.duration_ns > idle / 2

    @cached_property
    def segment_ns(self) -> Array:
        """How long each segment of the host's timeline lasts within the steps, its waits included."""
        lengths = np.empty(len(self.foreground.cause), np.float32)
        for part in intervals.batches(len(lengths)):
            lengths[part] = self.graph.segment_lengths(part) * self.program.replay.base.host_factor(
                self.graph, part
            )
        return lengths

    @cached_property
    def host_by_stack(self) -> Array:
        """The host's time with each stack innermost."""
        sums = np.zeros(len(self.stacks.all) + 1)
        for part in intervals.batches(len(self.segment_ns)):
            sums += np.bincount(self.foreground.stack[part].astype(int) + 1, self.segment_ns[part], len(sums))
        return np.append(sums[1:-1], sums[0]).astype(np.int64)

    @cached_property
    def activity_ns(self) -> Array:
        """The length of each of the replay's activities, or 0 if it is not on the busiest device."""
        work = self.activities
        return np.asarray((work["end_ns"] - work["start_ns"]) * work["on_busiest"])

    def for_activities(self, rows: Columns) -> Columns:
        """Lay rows with an activity_id over the replay's activities. Those with no row get zeros."""
        row = intervals.rows_of(rows["activity_id"], self.activities["activity_id"])
        return {key: np.append(column, column.dtype.type(0))[row] for key, column in rows.items()}

    @cached_property
    def activity_kinds(self) -> Columns:
        return self.for_activities(self.db.columns("kernels/classes.by_activity"))

    @cached_property
    def calls_by_stack(self) -> Array:
        """How often each stack is called in the window. Samples count no calls."""
        if self.has_only_samples:
            return np.zeros(len(self.stacks.all))
        rows = self.db.columns("diagnosis/evidence.calls_by_stack")
        return intervals.totals(rows["stack_id"], rows["calls"], len(self.stacks.all))

    def segments_of(self, *causes: str) -> Array:
        """Whether each segment of the host's timeline has one of these causes."""
        return np.asarray(np.any([self.foreground.cause == CAUSE_CODE[cause] for cause in causes], axis=0))

    def host_ns(self, segments: Array) -> float:
        """The length of the marked segments."""
        parts = intervals.batches(len(segments))
        return sum(float(self.segment_ns[part][segments[part]].sum()) for part in parts)

    def calls(self, marked: Array) -> int:
        return int(self.calls_by_stack[marked].sum())

    def of_loop(self, ns: float) -> float:
        """Every share that the user is shown. Kernels on several streams can add up to more than all."""
        return min(ns / max(self.loop_ns, 1), 1)

    def percent(self, ns: float) -> str:
        return percent(self.of_loop(ns), 1)

    def share(self, ns: float) -> float:
        """The share of this trace alone, which is what the rules' thresholds go by."""
        return ns / max(self.duration_ns, 1)

    def worthwhile(self, ns: float) -> bool:
        return self.share(ns) >= WORTHWHILE_SHARE

    def saving(self, edit: Edit) -> int:
        return self.program.saving(edit)

    def gain(self, cause: str) -> int:
        """What being rid of a cause would save."""
        if self.has_only_samples:
            return self.parts.get(cause, 0)
        if cause not in self._gains:
            is_stall = cause == "device_wait"
            self._gains[cause] = self._gain_without_stalls() if is_stall else self.saving(Edit.without(cause))
        return self._gains[cause]

    def _gain_without_stalls(self) -> int:
        """The replay already leaves out the long ones. The short ones are the pauses between kernels."""
        long = max(self.program.left_out_ns - self.program.unseen_ns, 0)
        return min(long + self.saving(Edit(pauses=False)), self.losses["device_wait"])

    def matters(self, cause: str) -> bool:
        return self.worthwhile(self.losses[cause]) and self.worthwhile(self.gain(cause))

    def idle_in(self, *causes: str) -> TimeByStack:
        if self.has_only_samples and self.moments:
            return TimeByStack.of_samples(sum((self.sampled_in[cause] for cause in causes), Counter()))
        return self.spread(np.sum([self.idle[cause] for cause in causes], axis=0))

    def idle_under(self, marked: Array) -> dict[str, int]:
        """The part of each cause that lies in the marked stacks."""
        return {
            cause: round(self.parts.get(cause, 0) * (idle[marked].sum() / max(idle.sum(), 1)))
            for cause, idle in self.idle.items()
        }

    def by_stack(self, stack_ids: Array, ns: Array) -> TimeByStack:
        return self.spread(intervals.totals(stack_ids, ns.astype(np.int64), len(self.stacks.all)))

    def by_launch(self, ns_by_activity: Array) -> TimeByStack:
        return self.by_stack(self.activities["stack_id"], ns_by_activity)

    def time_of(self, segments: Array) -> TimeByStack:
        return self.by_stack(self.foreground.stack[segments], self.segment_ns[segments])

    def host_time_in(self, marked: Array) -> TimeByStack:
        return self.spread(self.host_by_stack * marked)

    def spread(self, ns_by_stack: Array) -> TimeByStack:
        return TimeByStack.of(self.stacks, ns_by_stack, self.lines)

    def locate(self, where: TimeByStack | Where | str, names_line: bool = True) -> Where:
        if isinstance(where, TimeByStack):
            return locate(where, "frames_are_call_sites" in self.facts, names_line)
        return Where(where) if isinstance(where, str) else where


def _within(row: WhatIf, most_ns: int, steps: int) -> WhatIf:
    lost = max(row.saving_ns - most_ns, 0)
    step_ns = row.step_ns and row.step_ns + lost // steps
    return replace(row, saving_ns=row.saving_ns - lost, duration_ns=row.duration_ns + lost, step_ns=step_ns)
