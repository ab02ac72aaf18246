"""The charts, which a page draws as SVG and figures.py with matplotlib. They hold no text of a trace."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from whyidle.analyze.details import Details
from whyidle.analyze.jobs.history import History
from whyidle.analyze.results import Step, wording
from whyidle.analyze.results.parts import COMPARED_PARTS, PARTS, kind_of_pause
from whyidle.analyze.whole_run.course import Course
from whyidle.reports import page

# The plotted area has this width in a whole card and in half of one, and this height, in CSS pixels.
WIDE, HALF, HEIGHT = 928, 393, 156
MAX_STEP_BARS = 120


class Bar(NamedTuple):
    left: float
    right: float
    bottom: float
    top: float
    style: str  # its CSS classes


class Axis(NamedTuple):
    low: float
    high: float
    ticks: dict[int, str]  # the label at each value

    def share(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)


class Chart(NamedTuple):
    title: str  # of the horizontal axis
    width: int
    bars: list[Bar]
    x: Axis
    y: Axis
    marks: Sequence[tuple[float, float]]  # the points that get an arrowhead above them

    def __html__(self) -> str:
        # One path for each style keeps the page small, and leaves no seam between neighbours.
        paths: defaultdict[str, str] = defaultdict(str)
        for bar in self.bars:
            left, right = (self.width * self.x.share(value) for value in (bar.left, bar.right))
            bottom, top = (HEIGHT * (1 - self.y.share(value)) for value in (bar.bottom, bar.top))
            paths[bar.style] += f"M{left:.2f} {bottom:.2f}V{top:.2f}H{right:.2f}V{bottom:.2f}z"
        return page.render("chart.html", height=HEIGHT, paths=paths, **self._asdict())


def steps_per_bar(steps: list[Step]) -> int:
    return math.ceil(len(steps) / MAX_STEP_BARS)


def steps(steps: list[Step]) -> Chart:
    bars, outliers, size = [], [], steps_per_bar(steps)
    for group in (steps[first : first + size] for first in range(0, len(steps), size)):
        middle, reach, top = (group[0].step + group[-1].step) / 2, 0.4 * len(group), 0.0
        for part in PARTS:
            bottom, top = top, top + sum(step.parts.get(part, 0) for step in group) / len(group)
            bars.append(Bar(middle - reach, middle + reach, bottom, top, f"part-{part}"))
        if longest := max(step.duration_ns * step.outlier for step in group):
            outliers.append((middle, longest))
    numbers = _round_axis(steps[0].step - 0.6, steps[-1].step + 0.6, 8, page.number)
    return _chart("step", WIDE, bars, numbers, _time, outliers)


def gaps(details: Details) -> Chart:
    bins = details.gaps
    gaps, idle = sum(b.gaps for b in bins), sum(b.idle_ns for b in bins)
    bars = [Bar(b.bin + 0.08, b.bin + 0.5, 0, 100 * b.gaps / gaps, "ink pale") for b in bins]
    bars += [Bar(b.bin + 0.5, b.bin + 0.92, 0, 100 * b.idle_ns / idle, "ink") for b in bins]
    return _chart("length of the gap", HALF, bars, _powers_of_ten(bins[0].bin, bins[-1].bin), "{}%".format)


def latency(details: Details) -> Chart:
    bins = details.latencies
    bars = [Bar(b.bin + 0.08, b.bin + 0.92, 0, b.others, "ink") for b in bins]
    bars += [
        Bar(b.bin + 0.08, b.bin + 0.92, b.others, b.others + b.behind_work, "part-compute") for b in bins
    ]
    latencies = _powers_of_ten(bins[0].bin, bins[-1].bin)
    return _chart("from launch to execution", HALF, bars, latencies, page.number)


def queue(details: Details) -> Chart:
    bars, end = [], 0
    for (least, most), slices in itertools.groupby(details.queue_depth):
        start, end = end, end + len(list(slices)) * details.slice_ns
        bars += [Bar(start, end, least, most, "part-compute pale"), Bar(start, end, 0, least, "part-compute")]
    return _chart("time in the window", WIDE, bars, _round_axis(0, end, 8, _time), page.number)


def pauses_in(course: Course) -> list[str]:
    return list(dict.fromkeys(kind for each in course.slices for kind in each.pauses))


def style_of(pause: str) -> str:
    return f"part-{part_for(pause)}"


def part_for(kind: str) -> str:
    """The part whose colour a stretch of the run has."""
    usual = {"steps": "compute", "start_up": "warmup", "shut_down": "unknown", "profiler": "profiler"}
    return usual.get(kind, kind_of_pause(kind).id)


def step_times(course: Course) -> Chart:
    """A slice that holds any pause has a band behind it, so that a short one can be seen too."""
    width = course.slice_ns
    lengths = [each.steps_ns / each.steps if each.steps else 0 for each in course.slices]
    top, bands = 1.15 * max(lengths) or 1, []
    for number, each in enumerate(course.slices):
        for place, kind in enumerate(each.pauses):
            left, right = (width * (number + edge / len(each.pauses)) for edge in (place, place + 1))
            bands.append(Bar(left, right, 0, top, f"{style_of(kind)} pale"))
    # One mark stands over the middle of each run of profiled slices.
    runs = itertools.groupby(range(len(lengths)), lambda number: course.slices[number].is_profiled)
    marks = [(width * (statistics.fmean(run) + 0.5), top / 1.05) for is_profiled, run in runs if is_profiled]
    axis = _round_axis(0, width * len(lengths), 8, _time)
    return _chart(
        "time in the run", WIDE, bands + _levels(lengths, width, "part-compute"), axis, _time, marks
    )


def memory(series: list[int], slice_ns: int, title: str, marks_peak: bool = False) -> Chart:
    peak = [((series.index(max(series)) + 0.5) * slice_ns, max(series))] * marks_peak
    axis = _round_axis(0, slice_ns * len(series), 8, _time)
    return _chart(title, WIDE, _levels(series, slice_ns, "part-memory"), axis, wording.size, peak)


def _levels(series: Sequence[float], width: int, style: str) -> list[Bar]:
    return [Bar(number * width, (number + 1) * width, 0, level, style) for number, level in enumerate(series)]


def history(runs: History) -> Chart:
    bars = []
    for at, run in enumerate(runs.runs):
        top, parts = 0.0, run.true_parts
        for part in (part for part in COMPARED_PARTS if part in parts):
            bottom, top = top, top + parts[part]
            bars.append(Bar(at - 0.4, at + 0.4, bottom, top, f"part-{part}"))
    marks = [(each.position, each.after.true_step_ns or 0) for each in runs.changes]
    days = _round_axis(-0.6, len(runs.runs) - 0.4, 8, lambda at: f"{runs.runs[at].row.made_at:%Y-%m-%d}")
    return _chart("the runs, by when they were made", WIDE, bars, days, _time, marks)


def _chart(
    title: str,
    width: int,
    bars: list[Bar],
    x: Axis,
    y_label: Callable[[int], str],
    marks: Sequence[tuple[float, float]] = (),
) -> Chart:
    highest = max(1, *(bar.top for bar in bars), *(1.05 * height for _, height in marks))
    y = _round_axis(0, 1.05 * highest, 4, y_label)
    return Chart(title, width, [bar for bar in bars if bar.top > bar.bottom], x, y, marks)


def _round_axis(low: float, high: float, most_intervals: int, label: Callable[[int], str]) -> Axis:
    """Return an axis with ticks at round, whole numbers."""
    sizes = (factor * 10**power for power in itertools.count() for factor in (1, 2, 5))
    every = next(size for size in sizes if size * most_intervals >= high - low)
    values = range(math.ceil(low / every) * every, math.floor(high) + 1, every)
    return Axis(low, high, {value: label(value) for value in values})


def _powers_of_ten(first_bin: int, last_bin: int) -> Axis:
    """There are three bins to each power of ten of nanoseconds."""
    low, high = first_bin // 3, last_bin // 3 + 1
    powers = range(low, high + 1, 1 + (high - low) // 8)
    return Axis(3 * low, 3 * high, {3 * power: _time(10**power) for power in powers})


def _time(ns: int) -> str:
    return page.duration(ns) if ns else "0"
