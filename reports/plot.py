"""A chart's frame, scales and bars, as inline SVG.

It uses matplotlib's renderer with no Figure or Axes, which would cost more than all the rest of a small page.
"""

import io
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.colors import to_rgba
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox, BboxTransform, IdentityTransform, Transform

# `svg` replaces this colour with the page's text colour, which follows the reader's light or dark theme.
INK = "#010203"
GRID = INK + "33"
# These sizes are in CSS pixels.
HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 210, 66, 26, 10, 44
FONT_SIZE, LINE, TICK, MARKER = 12, 0.8, 3.5, 8
# matplotlib's settings are global, and a Dask worker draws in several threads.
DRAWING = threading.Lock()

Ticks = list[tuple[float, str]]


class Bar(NamedTuple):
    left: float
    right: float
    bottom: float
    top: float
    colour: str


@dataclass
class Scale:
    low: float
    high: float
    ticks: Ticks


@dataclass
class Plot:
    bars: Sequence[Bar]
    x: Scale
    y: Scale
    x_title: str
    pointed_at: Sequence[tuple[float, float]] = field(default_factory=list)


def round_scale(low: float, high: float, intervals: int, label: Callable[[float], str]) -> Scale:
    """Return a scale with ticks at round, whole numbers."""
    values = MaxNLocator(intervals, integer=True, steps=[1, 2, 5, 10]).tick_values(low, high)
    return Scale(low, high, [(value, label(value)) for value in values if low <= value <= high])


def svg(name: str, plot: Plot, width: int) -> Markup:
    out = io.StringIO()
    with DRAWING, matplotlib.rc_context({"svg.fonttype": "none"}):
        renderer = RendererSVG(width, HEIGHT, out)  # type: ignore[no-untyped-call]
        _draw(renderer, plot, width - RIGHT)
        renderer.finalize()  # type: ignore[no-untyped-call]
    # matplotlib's header and style sheet are for an SVG file. Inline, they would apply to the whole page.
    body = re.sub(r"(?s)^.*?</defs>", "", out.getvalue()).replace(INK, "currentColor")
    return Markup(f'<svg class="chart" id="{name}-chart" role="img" viewBox="0 0 {width} {HEIGHT}">{body}')


def _draw(renderer: RendererSVG, plot: Plot, right: int) -> None:
    data = Bbox.from_extents(plot.x.low, plot.y.low, plot.x.high, plot.y.high)
    to_pixels, as_is = (
        BboxTransform(data, Bbox.from_extents(LEFT, BOTTOM, right, HEIGHT - TOP)),
        IdentityTransform(),
    )
    frame = [Bar(LEFT, right, BOTTOM - LINE, BOTTOM, INK)]
    for value, label in plot.y.ticks:
        _, y = to_pixels.transform((0, value))
        frame.append(Bar(LEFT, right, y - LINE / 2, y + LINE / 2, GRID))
        _write(renderer, label, LEFT - 2 * TICK, y - FONT_SIZE / 3, "right")
    for value, label in plot.x.ticks:
        x, _ = to_pixels.transform((value, 0))
        frame.append(Bar(x - LINE / 2, x + LINE / 2, BOTTOM - TICK, BOTTOM, INK))
        _write(renderer, label, x, BOTTOM - TICK - FONT_SIZE - 1, "center")
    _write(renderer, plot.x_title, (LEFT + right) / 2, FONT_SIZE / 2, "center")
    _bars(renderer, frame, as_is)
    _bars(renderer, plot.bars, to_pixels)
    for x, y in map(to_pixels.transform, plot.pointed_at):
        corners = [(x, y), (x - MARKER / 2, y + MARKER), (x + MARKER / 2, y + MARKER)]
        _fill(renderer, [corners], INK, as_is)


def _bars(renderer: RendererSVG, bars: Iterable[Bar], transform: Transform) -> None:
    """One path for each colour keeps the page small, and leaves no seam between neighbours."""
    by_colour = defaultdict(list)
    for left, right, bottom, top, colour in bars:
        if top > bottom:
            by_colour[colour].append([(left, bottom), (left, top), (right, top), (right, bottom)])
    for colour, shapes in by_colour.items():
        _fill(renderer, shapes, colour, transform)


def _fill(
    renderer: RendererSVG, shapes: list[list[tuple[float, float]]], colour: str, transform: Transform
) -> None:
    pen = renderer.new_gc()
    pen.set_linewidth(0)
    path = Path.make_compound_path_from_polys(np.array(shapes))
    renderer.draw_path(pen, path, transform, to_rgba(colour))  # type: ignore[no-untyped-call]


def _write(renderer: RendererSVG, text: str, x: float, y: float, align: Literal["center", "right"]) -> None:
    pen = renderer.new_gc()
    pen.set_foreground(INK)
    font = FontProperties(family=["DejaVu Sans"], style="normal", weight="normal", size=FONT_SIZE)
    anchor = Text(x, y, text, horizontalalignment=align, fontproperties=font)
    # Text, unlike a path, is placed from the top.
    renderer.draw_text(pen, x, HEIGHT - y, text, font, 0, mtext=anchor)  # type: ignore[no-untyped-call]
