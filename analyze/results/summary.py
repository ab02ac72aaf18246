"""What a report shows first, chosen and worded once. The terminal and the page only draw it."""

from dataclasses import replace
from typing import NamedTuple

from whyidle.analyze.results import Finding, Report, RunPart, TimeRow, WhatIf, selection
from whyidle.analyze.results.parts import kind_of_pause
from whyidle.analyze.results.wording import brief, count, duration, percent

# The breakdown shows this many rows, besides those that a finding is about. The smaller ones share a row.
MAX_ROWS = 5
LEAST_ROW_SHARE = 0.005
# A change that saves less than this removes something that the trace hardly has.
LEAST_SAVING_SHARE = 0.005
# Latency matters once the GPU is idle for this much of the time with work on its way.
COSTLY_LATENCY_SHARE = 0.1
STATES = {"busy": "busy", "idle": "idle", "unseen": "?", "unprofiled": "?", "cpu": ""}
# The parts of a whole run, besides its pauses.
RUN_PARTS = {"start_up": "start-up", "profiler": "whyidle's profiling", "shut_down": "shut-down"}
# A capture's own command is masked, so it may not run as it stands.
TRY_COMMAND = "whyidle try -- YOUR COMMAND"
SIZE_SOURCES = {
    "given": "as step() was told",
    "loader": "from the DataLoader",
    "shapes": "from the model's input",
}


class Gain(NamedTuple):
    share: str  # like "40%"; empty if the gain is not known
    amount: str  # like "12 ms a step"; or why it is not known


class Summary:
    def __init__(self, report: Report) -> None:
        self._report = report
        window = report.window
        self._steps, self._whole_ns = window.steps or 1, sum(row.ns for row in report.breakdown)
        self.step_ns = self._whole_ns / self._steps
        median = (
            f"; the median recorded step takes {duration(window.step_ns or 0)}" if self._steps > 1 else ""
        )
        self.window = f"{duration(window.duration_ns)}, {window.description}{median}."
        # Each is of an average step, and its state is in the words of STATES.
        self.all_rows = [
            replace(
                row,
                state=STATES[row.state],
                ns=round(row.ns / self._steps),
                share=row.ns / max(self._whole_ns, 1),
            )
            for row in report.breakdown
        ]
        self.rows, self.small_rows = self._split_rows()
        self.busy_share, self.idle_share = (selection.share_in(report, state) for state in ("busy", "idle"))

    @property
    def can_be_tried(self) -> bool:
        return any(fix.can_be_tried for each in self._report.findings if each.saving_ns for fix in each.fixes)

    @property
    def heading(self) -> str:
        """The heading of the breakdown's table."""
        run = self._report.run
        has_pauses = run is not None and any(part.part == "pause" for part in run.parts)
        subject = "an average step" if self._steps > 1 else "the time"
        without = " without the profiler" if self._report.unprofiled else ""
        return f"Where {subject} goes{without}{', with its share of the pauses' * has_pauses}"

    @property
    def whose_time(self) -> str:
        if (device := selection.busiest(self._report)) is None:
            return "the main thread"
        return f"GPU {device.device}" + (f" ({brief(device.name, 40)})" if device.name != "GPU" else "")

    def _split_rows(self) -> tuple[list[TimeRow], list[TimeRow]]:
        """The rows to show, and the small ones, which the last of those sums up."""
        least = max(
            min(sorted((row.share for row in self.all_rows), reverse=True)[:MAX_ROWS], default=0),
            LEAST_ROW_SHARE,
        )
        small = [row for row in self.all_rows if row.share < least and row.finding is None]
        if len(small) < 2:
            return self.all_rows, []
        ns, share = sum(row.ns for row in small), sum(row.share for row in small)
        together = TimeRow(f"{len(small)} smaller parts", "", "", "", ns, share)
        return [*(row for row in self.all_rows if row not in small), together], small

    def gain(self, finding: Finding) -> Gain | None:
        if not finding.saving_ns:
            return None
        if selection.is_truncated(self._report):
            return Gain("", "the gain is not known, because the file is incomplete")
        step = finding.saving_per_step_ns
        amount = duration(finding.saving_ns) if step is None else f"{duration(step)} a step"
        return Gain(percent(finding.saving_ns, max(self._whole_ns, finding.saving_ns)), amount)

    @property
    def run(self) -> str | None:
        """The line on the whole run. It has no shares, since those are of the loop, which is only a part."""
        if (run := self._report.run) is None:
            return None
        times = dict.fromkeys(map(self.title_of, run.parts), 0)
        for part in run.parts:
            times[self.title_of(part)] += part.ns
        shown = [
            f"{title} {duration(ns)}"
            for title, ns in times.items()
            if ns >= LEAST_ROW_SHARE * run.duration_ns
        ]
        so_far = "" if run.complete else " so far"
        return f"{duration(run.duration_ns)} and {count(run.steps, 'step')}{so_far}: {', '.join(shown)}."

    @property
    def speed(self) -> str | None:
        if (speed := self._report.throughput) is None:
            return None
        rate, source = speed.samples_per_second, SIZE_SOURCES[speed.source]
        each_second = f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"
        profiled = "" if self._report.unprofiled else " under the profiler"
        return f"{each_second} samples a second{profiled}, at {speed.samples_per_step:,} a step ({source})."

    def title_of(self, part: RunPart) -> str:
        return kind_of_pause(part.kind).name if part.part == "pause" else RUN_PARTS.get(part.part, part.part)

    def title_of_kind(self, kind: str) -> str:
        return RUN_PARTS.get(kind) or kind_of_pause(kind).name

    @property
    def as_recorded(self) -> str:
        """How the profiled steps differ from the program that the answer is about."""
        report, window = self._report, self._report.window
        recorded_ns, device = window.duration_ns / self._steps, selection.busiest(report)
        steps_ns = report.unprofiled.step_ns * self._steps if report.unprofiled else window.duration_ns
        has_pauses = self._whole_ns - steps_ns > LEAST_ROW_SHARE * steps_ns
        differences = ["without the profiler"] * bool(report.unprofiled) + ["with its pauses"] * has_pauses
        if not differences:
            return "So are the figures above, as the time of a step with no profiler is not known."
        here, above = (
            f"{'a step' if window.steps else 'it'} takes {duration(ns)}" for ns in (recorded_ns, self.step_ns)
        )
        if device:
            here += f" and the GPU is idle {percent(device.idle_ns, window.duration_ns)} of the time"
            above += f" and the GPU is idle {percent(self.idle_share, 1)}"
        return (
            f"Here {here}. The answer above is about the program {' and '.join(differences)}, where {above}."
        )

    def share_of_loop(self, part: RunPart) -> str:
        run = self._report.run
        loop = [each for each in (run.parts if run else []) if each.part in ("steps", "pause")]
        return percent(part.ns, sum(each.ns for each in loop)) if part in loop else ""

    @property
    def scenarios(self) -> list[WhatIf]:
        """The first is the breakdown's time, and each other is that less its saving. A step is the mean one.

        Faster hardware is a question for any trace. The other changes need something to remove.
        """
        always = {"as_recorded", "host_2x"} | ({"gpu_2x"} if self._report.devices else set())
        rows = []
        for row in self._report.what_if:
            if row.scenario in always or row.share >= LEAST_SAVING_SHARE:
                left = max(self._whole_ns - row.saving_ns, 0)
                rows.append(replace(row, duration_ns=left, step_ns=round(left / self._steps)))
        title = "As it is, without the profiler" if self._report.unprofiled else "As recorded"
        return [
            replace(rows[0], title=title, assumes="The savings below are shares of this time."),
            *rows[1:],
        ]

    @property
    def latency(self) -> tuple[str, str]:
        """Whether the launch-to-execution latency is a problem, and why."""
        report = self._report
        assert report.latency
        rows = [row for row in report.breakdown if row.state == "idle"]
        queued = sum(row.ns for row in rows if row.part == "device_wait")
        lost = queued + sum(row.ns for row in rows if row.part == "launch_latency")
        if queued >= COSTLY_LATENCY_SHARE * self._whole_ns:
            share = percent(queued, self._whole_ns)
            reason = f"For {share} of the time, the GPU is idle with work queued that does not start."
            return "This latency is a problem.", reason
        if any(warning.code == "clock_skew" for warning in report.warnings):
            return "This latency cannot be judged.", "The CPU's and the GPU's clocks disagree in this trace."
        cost = (
            f"The GPU is idle for {percent(lost, self._whole_ns)} of the time while launched work is on its "
            "way."
        )
        if lost >= COSTLY_LATENCY_SHARE * self._whole_ns:
            return (
                "This latency is a symptom, and not the cause.",
                f"{cost} Every launch takes some time, which shows only when the GPU has nothing else "
                "queued. Fewer launches and fewer syncs would hide it.",
            )
        if 2 * report.latency.behind_work_ns > report.latency.total_ns:
            reason = "Kernels mostly wait behind earlier work, which means that the CPU is ahead of the GPU."
        else:
            reason = "Kernels start soon after their launch, as little is queued before them."
        return "This latency is not a problem.", f"{reason} {cost}"

    def section_of(self, finding: Finding) -> str:
        """Where the page has the figures behind a finding that no one moment of the timeline shows."""
        report = self._report
        if finding.id == "late_rank":
            return "job"
        if report.run and finding.id not in (
            "host_timing",
            "unused_device",
            "device_events_missing",
            "shared_gpu",
        ):
            return "run"
        if finding.id == "host_timing" and report.steps[1:]:
            return "steps"
        if finding.saving_ns and report.gpu_work and report.gpu_work.classes:
            return "gpu-work"
        return "devices" if report.devices else "limits"
