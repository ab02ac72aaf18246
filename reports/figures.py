"""Figures for a slide or a notebook. They draw the values of the pages' charts and tables."""

import io
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from whyidle.analyze import Comparison, Report, TraceError
from whyidle.analyze.details import Details
from whyidle.analyze.results.parts import COMPARED_PARTS
from whyidle.analyze.results.summary import Summary
from whyidle.analyze.results.wording import percent
from whyidle.analyze.storage.files import replacing
from whyidle.reports import charts, notebook, page

INCHES, DOTS_AN_INCH, MOST_OPS = (9.6, 5.4), 200, 12
INK, PALE = "#56606d", 0.4


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook shows a Figure by itself only once pyplot has been imported."""
        self.savefig(file := io.BytesIO(), format="png")
        return file.getvalue()


def of_report(report: Report, what: str, ax: Axes | None) -> Figure:
    draw = {"step": _step, "run": _run, "gaps": _gaps, "latency": _latency, "ops": _ops}
    if what not in draw:
        raise TraceError(f"there is no figure {what!r}. The figures: {', '.join(draw)}.")
    ax = ax or _new_axes()
    return _finished(ax, draw[what](report, ax), report.simulated)


def of_comparison(comparison: Comparison, ax: Axes | None) -> Figure:
    ax, judged = ax or _new_axes(), comparison.judged
    ends = [0, 0]
    for part in judged.parts:
        kind, lengths = COMPARED_PARTS[part.part], [part.a_ns, part.b_ns]
        is_visible = max(lengths) >= 0.01 * max(judged.a_ns, judged.b_ns)
        label = (
            f"{kind.title}: {page.duration(part.a_ns)} to {page.duration(part.b_ns)}" if is_visible else None
        )
        ax.barh([0, 1], lengths, 0.6, left=ends, color=kind.colour, label=label)
        ends = [end + length for end, length in zip(ends, lengths, strict=True)]
    ax.bar_label(
        ax.barh([0, 1], ends, fill=False, lw=0),
        [page.duration(ns) for ns in (judged.a_ns, judged.b_ns)],
        padding=4,
    )
    sides = {"A": comparison.a, "B": comparison.b}
    _name_rows(ax, [f"{letter}: {page.brief(side.name, 30)}" for letter, side in sides.items()])
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2, frameon=False)
    title = f"Where a {comparison.unit}'s time goes" + ", in two runs that differ in their work" * (
        not comparison.comparable
    )
    return _finished(ax, title, comparison.a.simulated or comparison.b.simulated)


def save(figure: Figure, path: Path) -> None:
    with replacing(path) as draft:
        figure.savefig(draft, format=path.suffix[1:].lower(), dpi=DOTS_AN_INCH)


def _new_axes() -> Axes:
    return _Figure(figsize=INCHES, layout="constrained").add_subplot()


def _finished(ax: Axes, title: str, is_simulated: bool) -> Figure:
    ax.set_title("SIMULATED: " * is_simulated + _as_text(title), fontweight="bold", wrap=True)
    ax.spines[["top", "right"]].set_visible(False)
    figure = ax.figure.figure  # the axes may lie in a subfigure
    assert isinstance(figure, Figure)
    return figure


def _as_text(name: str) -> str:
    """matplotlib would read what stands between dollar signs as a formula."""
    return name.replace("$", r"\$")


def _name_rows(ax: Axes, names: list[str]) -> None:
    ax.set_yticks(range(len(names)), list(map(_as_text, names)))
    ax.set_xticks([])
    ax.set_xlim(0, 1.2 * ax.get_xlim()[1])  # room for the figures at the bars' ends
    ax.yaxis.set_inverted(True)
    ax.spines["bottom"].set_visible(False)


def _step(report: Report, ax: Axes) -> str:
    summary = Summary(report)
    rows, states = summary.rows, {"busy": "GPU busy: ", "idle": "GPU idle: "}
    colours = [COMPARED_PARTS[row.shown_as].colour if row.part else INK for row in rows]
    bars = ax.barh(range(len(rows)), [row.ns for row in rows], color=colours)
    ax.bar_label(bars, [f"{page.duration(row.ns)} ({percent(row.share, 1)})" for row in rows], padding=4)
    _name_rows(ax, [states.get(row.state, "") + page.brief(row.title, 50) for row in rows])
    return f"{summary.heading}\n{page.duration(summary.step_ns)} on {page.brief(summary.whose_time)}"


def _ops(report: Report, ax: Axes) -> str:
    ops = sorted(report.ops, key=lambda op: -op.self_host_ns)[:MOST_OPS]
    if not ops:
        raise TraceError("this trace records no ops.")
    bars = ax.barh(range(len(ops)), [op.self_host_ns for op in ops], color=COMPARED_PARTS["dispatch"].colour)
    ax.bar_label(bars, [f"{page.duration(op.self_host_ns)}, {op.calls:,} calls" for op in ops], padding=4)
    _name_rows(ax, [page.caption(op.name) for op in ops])
    return "Each op's own CPU time in the window, as recorded"


def _run(report: Report, ax: Axes) -> str:
    course = report._pictures.course if report._pictures else None
    if course:
        pauses = {
            f"{charts.style_of(each)} pale": Summary(report).title_of_kind(each)
            for each in charts.pauses_in(course)
        }
        _draw(
            ax, charts.step_times(course), {"part-compute": "the mean step", **pauses}, "the profiled steps"
        )
        return "Step time over the whole run"
    if not report.steps[1:]:
        raise TraceError("this trace has no steps to draw.")
    _draw(
        ax,
        charts.steps(report.steps),
        {f"part-{id}": each.name for id, each in COMPARED_PARTS.items()},
        "outlier",
    )
    return "Step by step, as recorded"


def _details(report: Report) -> Details:
    with notebook.reopened(report) as trace:
        return trace._details()


def _gaps(report: Report, ax: Axes) -> str:
    if not (details := _details(report)).gaps:
        raise TraceError("this trace has no gaps between work on a GPU.")
    _draw(ax, charts.gaps(details), {"ink pale": "share of the gaps", "ink": "share of the idle time"})
    return "The GPU's idle gaps, as recorded"


def _latency(report: Report, ax: Axes) -> str:
    if not (details := _details(report)).latencies:
        raise TraceError("this trace links no kernel to its launch.")
    names = {"ink": "other kernels", "part-compute": "kernels that waited behind earlier work"}
    _draw(ax, charts.latency(details), names)
    return "Launch latency, as recorded"


def _draw(ax: Axes, chart: charts.Chart, names: dict[str, str], mark: str = "") -> None:
    """`names` has what the legend says of each style."""
    for style in dict.fromkeys(bar.style for bar in chart.bars):
        bars = [bar for bar in chart.bars if bar.style == style]
        part = COMPARED_PARTS.get(style.split()[0].removeprefix("part-"))
        ax.bar(
            [bar.left for bar in bars],
            [bar.top - bar.bottom for bar in bars],
            [bar.right - bar.left for bar in bars],
            [bar.bottom for bar in bars],
            align="edge",
            color=part.colour if part else INK,
            alpha=PALE if "pale" in style else 1,
            label=names[style],
        )
    if chart.marks:
        ax.plot(*zip(*chart.marks, strict=True), "v", color=INK, label=mark)
    ax.set_xticks(list(chart.x.ticks), chart.x.ticks.values())
    ax.set_yticks(list(chart.y.ticks), chart.y.ticks.values())
    ax.set(xlabel=chart.title, xlim=chart.x[:2], ylim=chart.y[:2])
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.12), ncols=4, frameon=False)
