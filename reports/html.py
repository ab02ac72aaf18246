"""The report on one trace, as one HTML file."""

from collections.abc import Iterable
from typing import Any

from jinja2.utils import htmlsafe_json_dumps

from whyidle.analyze import Trace, details, selection
from whyidle.analyze.details.excerpt import Block, Excerpt, view_of
from whyidle.analyze.parts import BUSY, PARTS
from whyidle.analyze.results import Report, Stretch
from whyidle.analyze.summary import Summary
from whyidle.reports import charts, page
from whyidle.reports.vocabulary import FRAMES

# With the bounds on the details and on the tables, this keeps a page to a few megabytes.
BYTES_FOR_NAMES = 300_000
NAME_LENGTHS = (160, 80, 40, 20, 10, 1)


def render(trace: Trace, index: str | None = None) -> str:
    """`index` is the address of a page to link back to."""
    report, more = trace.report, trace._details()
    device = selection.busiest(report)
    return page.render(
        "report.html",
        report=report,
        window=report.window,
        device=device,
        summary=Summary(report),
        parts_of=selection.parts,
        details=more,
        step_parts={part for step in report.steps for part in step.parts},
        index=index,
        truncated=selection.is_truncated(report),
        sight=lambda stretch: _sight(report, stretch),
        sources={kernel.name: kernel.source for kernel in report.kernels},
        FRAMES=FRAMES,
        charts=charts,
        data={
            "parts": {id: _part(id) for id in PARTS},
            "hasGpu": device is not None,
            "timeline": _timeline(report, more),
            "flame": _flame(more),
        },
    )


def _part(id: str) -> dict[str, object]:
    part = PARTS[id]
    return {"title": part.title, "meaning": part.meaning, "colour": part.colour, "isWork": id in BUSY}


def _names(names: Iterable[str]) -> tuple[dict[str, int], list[list[str]]]:
    """Number the distinct names, and shorten them as far as their number demands.

    Each comes with its caption for a box, where that differs.
    """
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    for length in NAME_LENGTHS:
        pairs = [(page.brief(page.full_name(name), length), page.caption(name, length)) for name in numbers]
        texts = [list(dict.fromkeys(pair)) for pair in pairs]
        if len(htmlsafe_json_dumps(texts)) <= BYTES_FOR_NAMES:
            break
    return numbers, texts


def _sight(report: Report, stretch: Stretch) -> list[int]:
    """Its start and end, then those of the view that shows it, from the window's start."""
    times = (stretch.start_ns, stretch.start_ns + stretch.duration_ns, *view_of(stretch, report))
    return [time - report.window.start_ns for time in times]


def _timeline(report: Report, more: details.Details) -> dict[str, Any]:
    """What the timeline's scripts draw. Times count from the window's start."""
    origin = report.window.start_ns
    blocks = [block for each in more.excerpts for lane in each.lanes for row in lane.rows for block in row]
    numbers, names = _names(block.name for block in blocks)
    kinds = {kind: number for number, kind in enumerate(dict.fromkeys(block.kind for block in blocks))}
    launches = {block.span_id for block in blocks if block.latency_ns is not None}

    def packed(block: Block, excerpt: Excerpt) -> list[int | None]:
        """[start within the excerpt, duration, name, kind, launch, latency]"""
        row: list[int | None] = [
            block.start_ns - excerpt.start_ns,
            block.end_ns - block.start_ns,
            numbers[block.name],
            kinds[block.kind],
        ]
        if block.latency_ns is not None:
            return [*row, block.span_id, block.latency_ns]
        return [*row, block.span_id] if block.span_id in launches else row

    def described(excerpt: Excerpt) -> dict[str, Any]:
        return {
            "start": excerpt.start_ns - origin,
            "end": excerpt.end_ns - origin,
            "overflowed": excerpt.overflowed,
            "steps": [[step.start_ns - origin, step.duration_ns, step.step] for step in excerpt.steps],
            "lanes": [
                {
                    "kind": lane.kind,
                    "title": page.brief(lane.title),
                    "rows": [[packed(block, excerpt) for block in row] for row in lane.rows],
                }
                for lane in excerpt.lanes
            ],
        }

    return {
        "origin": origin,
        "window": report.window.duration_ns,
        "sliceNs": more.slice_ns,
        "slices": more.idle_by_slice,
        "typical": more.typical and [more.typical.start_ns - origin, more.typical.duration_ns],
        "names": names,
        "kinds": list(kinds),
        "excerpts": list(map(described, more.excerpts)),
    }


def _flame(more: details.Details) -> dict[str, Any]:
    frames = more.flame.frames
    numbers, names = _names(frame.name for frame in frames)
    return {
        "total": more.flame.total_ns,
        "names": names,
        "frames": [[f.depth, f.offset_ns, f.idle_ns, f.kind, numbers[f.name]] for f in frames],
    }
