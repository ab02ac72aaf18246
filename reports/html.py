"""The report on one trace, as one HTML file."""

from collections.abc import Iterable
from typing import Any

from jinja2.utils import htmlsafe_json_dumps

from whyidle.analyze import Trace, details, selection
from whyidle.analyze.details.excerpt import Block
from whyidle.analyze.parts import PARTS
from whyidle.analyze.replay.what_if import NEED_A_DEVICE
from whyidle.analyze.results import Report
from whyidle.reports import charts, page
from whyidle.reports.vocabulary import FRAMES, HOST_MEANINGS, RUN_PARTS

# With the bounds on the details and on the tables, this keeps any page under 5 MB.
BYTES_FOR_NAMES = 300_000
NAME_LENGTHS = (160, 80, 40, 20, 10, 1)


def render(trace: Trace) -> str:
    report, more = trace.report, trace._details()
    device = selection.busiest(report)
    return page.render(
        "report.html",
        report=report,
        window=report.window,
        device=device,
        parts=selection.program_parts(report),
        parts_of=selection.parts,
        details=more,
        need_a_device=NEED_A_DEVICE,
        measured_against=selection.measured_against,
        FRAMES=FRAMES,
        RUN_PARTS=RUN_PARTS,
        HOST_MEANINGS=HOST_MEANINGS,
        charts=charts.draw(more),
        data={
            "parts": {
                id: {"title": p.title, "meaning": p.meaning, "colour": p.colour} for id, p in PARTS.items()
            },
            "hasGpu": device is not None,
            "timeline": _timeline(report, more),
            "flame": _flame(more),
        },
    )


def _names(names: Iterable[str]) -> tuple[dict[str, int], list[str]]:
    """Number the distinct names, and shorten them as far as their number demands."""
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    for length in NAME_LENGTHS:
        short = [page.brief(name, length) for name in numbers]
        if len(htmlsafe_json_dumps(short)) <= BYTES_FOR_NAMES:
            break
    return numbers, short


def _timeline(report: Report, more: details.Details) -> dict[str, Any]:
    """What timeline.js draws. A block is [start, duration, name, kind, launch, latency]."""
    excerpt, origin = more.excerpt, more.excerpt.start_ns
    blocks = [block for lane in excerpt.lanes for row in lane.rows for block in row]
    numbers, names = _names(block.name for block in blocks)
    kinds = {kind: number for number, kind in enumerate(dict.fromkeys(block.kind for block in blocks))}
    launches = {block.span_id for block in blocks if block.latency_ns is not None}

    def packed(block: Block) -> list[int | None]:
        row: list[int | None] = [
            block.start_ns - origin,
            block.end_ns - block.start_ns,
            numbers[block.name],
            kinds[block.kind],
        ]
        if block.latency_ns is not None:
            return [*row, block.span_id, block.latency_ns]
        return [*row, block.span_id] if block.span_id in launches else row

    return {
        "origin": origin,
        "offset": origin - report.window.start_ns,
        "length": excerpt.end_ns - origin,
        "window": report.window.duration_ns,
        "sliceNs": more.slice_ns,
        "slices": more.idle_by_slice,
        "steps": [[step.start_ns - origin, step.duration_ns, step.step] for step in excerpt.steps],
        "typical": excerpt.typical and [excerpt.typical.start_ns - origin, excerpt.typical.duration_ns],
        "names": names,
        "kinds": list(kinds),
        "lanes": [
            {
                "kind": lane.kind,
                "title": page.brief(lane.title),
                "rows": [list(map(packed, r)) for r in lane.rows],
            }
            for lane in excerpt.lanes
        ],
    }


def _flame(more: details.Details) -> dict[str, Any]:
    frames = more.flame.frames
    numbers, names = _names(frame.name for frame in frames)
    return {
        "total": more.flame.total_ns,
        "names": names,
        "frames": [[f.depth, f.offset_ns, f.idle_ns, f.kind, numbers[f.name]] for f in frames],
    }
