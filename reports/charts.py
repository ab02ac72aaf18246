"""The report's charts, as inline SVG. They hold no text from the trace; their legends are in the template."""

import io
import re
from collections.abc import Callable, Sequence

import matplotlib
import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from whyidle.analyze.details import Details
from whyidle.analyze.parts import PARTS
from whyidle.reports.page import duration

# Stands for the page's text colour, which follows the reader's light or dark theme.
INK = "#010203"
# Any other colour would be taken for a cause.
BUSY, IDLE, PALE = PARTS["compute"].colour, INK, INK + "59"
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "whyidle",
    "text.parse_math": False,
    "font.size": 12,
    "font.family": "DejaVu Sans",
    **dict.fromkeys(("axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color", "grid.color"), INK),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "axes.spines.left", "ytick.left"), False),
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.alpha": 0.2,
}
# In CSS pixels.
WIDE, HALF, HEIGHT = 1020, 485, 210
LEFT, RIGHT, TOP, BOTTOM = 66, 26, 10, 44

Bar = tuple[float, float, float, float, str]  # left, right, bottom, top, colour


def draw(details: Details) -> dict[str, Markup]:
    """The charts for which the trace has data."""
    charts = (
        ("steps", _steps, WIDE, len(details.steps) > 1),
        ("gaps", _gaps, HALF, details.gaps),
        ("latency", _latency, HALF, details.latencies),
        ("queue", _queue, WIDE, details.queue_depth),
    )
    with matplotlib.style.context(["default", STYLE]):  # whatever the user's matplotlibrc says
        return {name: _svg(name, plot, width, details) for name, plot, width, has_data in charts if has_data}


def _svg(name: str, plot: Callable[[Axes, Details], None], width: int, details: Details) -> Markup:
    figure = Figure(figsize=(width / 72, HEIGHT / 72), frameon=False)
    box = (LEFT / width, BOTTOM / HEIGHT, 1 - (LEFT + RIGHT) / width, 1 - (TOP + BOTTOM) / HEIGHT)
    axes = figure.add_axes(box, facecolor="none")
    axes.xaxis.set_label_coords(0.5, -0.17)
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter("{x:,.0f}")
    plot(axes, details)
    out = io.StringIO()
    FigureCanvasSVG(figure).print_svg(out)  # type: ignore[no-untyped-call]
    # The header and the style sheet are for a file of its own; here they would apply to the whole page.
    body = re.sub(r'(?s)^.*?</defs>|(?<=<g) id="[^"]*"', "", out.getvalue())
    body = body.replace(INK, "currentColor")
    return Markup(f'<svg class="chart" id="{name}-chart" role="img" viewBox="0 0 {width} {HEIGHT}">{body}')


def _bars(axes: Axes, bars: Sequence[Bar]) -> None:
    """One collection draws many times faster than a patch for each bar."""
    corners = [((x0, y0), (x0, y1), (x1, y1), (x1, y0)) for x0, x1, y0, y1, _ in bars]
    axes.add_collection(PolyCollection(corners, facecolors=[bar[4] for bar in bars], linewidths=0))
    axes.set_ylim(0, max((bar[3] for bar in bars), default=0) * 1.05 or 1)


def _time_scale(axes: Axes, first_bin: int, last_bin: int, label: str) -> None:
    low, high = first_bin // 3, last_bin // 3 + 1
    powers = range(low, high + 1, 1 + (high - low) // 8)
    axes.set_xticks([3 * power for power in powers], [duration(10**power) for power in powers])
    axes.set_xlim(3 * low, 3 * high)
    axes.set_xlabel(label)


def _steps(axes: Axes, details: Details) -> None:
    bars: list[Bar] = []
    for column in details.steps:
        margin, top = 0.1 * (column.last - column.first + 1) - 0.5, 0.0
        for part in filter(column.parts.__contains__, PARTS):
            bottom, top = top, top + column.parts[part]
            bars.append((column.first + margin, column.last - margin, bottom, top, PARTS[part].colour))
    _bars(axes, bars)
    if outliers := [((c.first + c.last) / 2, c.outlier_ns) for c in details.steps if c.outlier_ns]:
        axes.plot(*zip(*outliers, strict=True), marker=7, color=INK, linestyle="", markersize=8)
        axes.set_ylim(0, max(axes.get_ylim()[1], 1.1 * max(ns for _, ns in outliers)))
    axes.set_xlim(details.steps[0].first - 0.6, details.steps[-1].last + 0.6)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_major_formatter(_time_label)
    axes.set_xlabel("step")


def _gaps(axes: Axes, details: Details) -> None:
    gaps, idle = sum(b.gaps for b in details.gaps), sum(b.idle_ns for b in details.gaps)
    bars: list[Bar] = [(b.bin + 0.08, b.bin + 0.5, 0, 100 * b.gaps / gaps, PALE) for b in details.gaps]
    _bars(axes, bars + [(b.bin + 0.5, b.bin + 0.92, 0, 100 * b.idle_ns / idle, IDLE) for b in details.gaps])
    axes.yaxis.set_major_formatter("{x:.0f}%")
    _time_scale(axes, details.gaps[0].bin, details.gaps[-1].bin, "length of the gap")


def _latency(axes: Axes, details: Details) -> None:
    bins = details.latencies
    bars: list[Bar] = [(b.bin + 0.08, b.bin + 0.92, 0, b.others, IDLE) for b in bins]
    _bars(axes, bars + [(b.bin + 0.08, b.bin + 0.92, b.others, b.others + b.behind_work, BUSY) for b in bins])
    _time_scale(axes, bins[0].bin, bins[-1].bin, "from launch to execution")


def _queue(axes: Axes, details: Details) -> None:
    depths = [*details.queue_depth, details.queue_depth[-1]]
    times = [number * details.slice_ns for number in range(len(depths))]
    least, most = zip(*depths, strict=True)
    axes.fill_between(times, most, step="post", color=BUSY, alpha=0.4, linewidth=0)
    axes.fill_between(times, least, step="post", color=BUSY, linewidth=0)
    axes.set(xlim=(0, times[-1]), ylim=(0, max(*most, 1) * 1.05), xlabel="time in the window")
    axes.xaxis.set_major_formatter(_time_label)


def _time_label(ns: float, _position: float) -> str:
    return duration(ns) if ns else "0"
