"""The report's charts, as inline SVG. They hold no text from the trace; their legends are in the template."""

import itertools
from collections.abc import Callable

from markupsafe import Markup

from whyidle.analyze.details import Details
from whyidle.analyze.parts import PARTS
from whyidle.reports.page import duration
from whyidle.reports.plot import INK, Bar, Plot, Scale, round_scale, svg

# Idle time is drawn in the text colour, because a reader would take any other colour for a cause.
BUSY, IDLE = PARTS["compute"].colour, INK
PALE_BUSY, PALE_IDLE = BUSY + "66", IDLE + "59"
# These widths are in CSS pixels.
WIDE, HALF = 1020, 485


def draw(details: Details) -> dict[str, Markup]:
    """The charts for which the trace has data."""
    charts = (
        ("steps", _steps, WIDE, len(details.steps) > 1),
        ("gaps", _gaps, HALF, details.gaps),
        ("latency", _latency, HALF, details.latencies),
        ("queue", _queue, WIDE, details.queue_depth),
    )
    return {name: svg(name, plot(details), width) for name, plot, width, has_data in charts if has_data}


def _steps(details: Details) -> Plot:
    bars = []
    for column in details.steps:
        margin, top = 0.1 * (column.last - column.first + 1) - 0.5, 0.0
        for part in filter(column.parts.__contains__, PARTS):
            bottom, top = top, top + column.parts[part]
            bars.append(Bar(column.first + margin, column.last - margin, bottom, top, PARTS[part].colour))
    outliers = [((c.first + c.last) / 2, c.outlier_ns) for c in details.steps if c.outlier_ns]
    steps = round_scale(details.steps[0].first - 0.6, details.steps[-1].last + 0.6, 8, _number)
    room_for_marks = 1.05 * max((ns for _, ns in outliers), default=0)
    return Plot(bars, steps, _heights(bars, _time, at_least=room_for_marks), "step", outliers)


def _gaps(details: Details) -> Plot:
    bins = details.gaps
    gaps, idle = sum(b.gaps for b in bins), sum(b.idle_ns for b in bins)
    bars = [Bar(b.bin + 0.08, b.bin + 0.5, 0, 100 * b.gaps / gaps, PALE_IDLE) for b in bins]
    bars += [Bar(b.bin + 0.5, b.bin + 0.92, 0, 100 * b.idle_ns / idle, IDLE) for b in bins]
    lengths = _powers_of_ten(bins[0].bin, bins[-1].bin)
    return Plot(bars, lengths, _heights(bars, "{:.0f}%".format), "length of the gap")


def _latency(details: Details) -> Plot:
    bins = details.latencies
    bars = [Bar(b.bin + 0.08, b.bin + 0.92, 0, b.others, IDLE) for b in bins]
    bars += [Bar(b.bin + 0.08, b.bin + 0.92, b.others, b.others + b.behind_work, BUSY) for b in bins]
    latencies = _powers_of_ten(bins[0].bin, bins[-1].bin)
    return Plot(bars, latencies, _heights(bars, _number), "from launch to execution")


def _queue(details: Details) -> Plot:
    bars, end = [], 0
    for (least, most), slices in itertools.groupby(details.queue_depth):
        start, end = end, end + len(list(slices)) * details.slice_ns
        bars += [Bar(start, end, least, most, PALE_BUSY), Bar(start, end, 0, least, BUSY)]
    return Plot(bars, round_scale(0, end, 8, _time), _heights(bars, _number), "time in the window")


def _heights(bars: list[Bar], label: Callable[[float], str], at_least: float = 0) -> Scale:
    return round_scale(0, 1.05 * max(1, at_least, *(bar.top for bar in bars)), 4, label)


def _powers_of_ten(first_bin: int, last_bin: int) -> Scale:
    """There are three bins to each power of ten of nanoseconds."""
    low, high = first_bin // 3, last_bin // 3 + 1
    powers = range(low, high + 1, 1 + (high - low) // 8)
    return Scale(3 * low, 3 * high, [(3 * power, duration(10**power)) for power in powers])


def _number(value: float) -> str:
    return f"{value:,.0f}"


def _time(ns: float) -> str:
    return duration(ns) if ns else "0"
