"""The report on one trace, as one HTML file."""

from typing import Any

from jinja2.utils import htmlsafe_json_dumps

from whyidle.analyze import Trace
from whyidle.analyze.details import Details
from whyidle.analyze.details.excerpt import Block, Excerpt, view_of
from whyidle.analyze.details.pictures import Pictures
from whyidle.analyze.results import Window, selection
from whyidle.analyze.results.parts import BUSY, PARTS
from whyidle.analyze.results.summary import TRY_COMMAND, Summary
from whyidle.reports import charts, page

# With the bounds on the details and on the tables, this keeps a page to a few megabytes.
BYTES_FOR_NAMES = 600_000
NAME_LENGTHS = (160, 80, 40, 20, 10, 1)
FRAMES = {
    "user": "Your code",
    "library": "Library code",
    "module": "Model layer",
    "range": "Named range",
    "op": "Op (one tensor operation)",
    "call": "Driver or system call",
}


def render(trace: Trace, index: str | None = None) -> str:
    """`index` is the address of a page to link back to."""
    report, more = trace.report, trace._details()
    pictures = report._pictures or Pictures()
    return page.render(
        "report.html",
        report=report,
        window=report.window,
        device=selection.busiest(report),
        summary=Summary(report),
        parts_of=selection.parts,
        details=more,
        pictures=pictures,
        step_parts={part for step in report.steps for part in step.parts},
        outliers=selection.outliers(report.steps),
        index=index,
        truncated=selection.is_truncated(report),
        sight=lambda stretch: [stretch.start_ns, stretch.duration_ns, *view_of(stretch, report)],
        sources={kernel.name: kernel.source for kernel in report.kernels},
        FRAMES=FRAMES,
        TRY_COMMAND=TRY_COMMAND,
        charts=charts,
        data=_for_scripts(report.window, more, pictures) | {"hasGpu": bool(report.devices)},
    )


def _for_scripts(window: Window, more: Details, pictures: Pictures) -> dict[str, Any]:
    """What the timeline and the flame graph draw. drawing.js unpacks the rows."""
    labels: dict[tuple[str, str], int] = {}  # a number for each distinct kind and name

    def packed(row: list[Block], origin: int) -> list[list[int]]:
        """Each block as [start after `origin`, duration, label], then any launch and latency."""
        return [
            [start - origin, end - start, labels.setdefault((kind, name), len(labels))]
            + [value for value in link if value is not None]
            for start, end, name, kind, *link in row
        ]

    def described(excerpt: Excerpt) -> dict[str, Any]:
        return {
            "start": excerpt.start_ns,
            "end": excerpt.end_ns,
            "overflowed": excerpt.overflowed,
            "steps": [[step.start_ns, step.duration_ns, step.step] for step in excerpt.steps],
            "lanes": [
                [lane.kind, page.brief(lane.title), [packed(row, excerpt.start_ns) for row in lane.rows]]
                for lane in excerpt.lanes
            ],
        }

    return {
        "parts": {
            id: {"title": p.title, "meaning": p.meaning, "colour": p.colour} for id, p in PARTS.items()
        },
        "work": list(BUSY),
        "window": [window.start_ns, window.duration_ns],
        "sliceNs": more.slice_ns,
        "slices": more.idle_by_slice,
        "typical": more.typical and [more.typical.start_ns, more.typical.duration_ns],
        "excerpts": list(map(described, more.excerpts)),
        "flames": {
            key: {"whose": each.whose, "total": each.total_ns, "rows": [packed(row, 0) for row in each.rows]}
            for key, each in (
                {"own": more.flame} | {str(at): of for at, of in pictures.elsewhere.items()}
            ).items()
        },
        "labels": _shortened(list(labels)),  # last, because packing fills them
    }


def _shortened(labels: list[tuple[str, str]]) -> list[list[str]]:
    """Return each label as [kind, name, caption if it differs], shortened as far as their number demands."""
    for length in NAME_LENGTHS:
        texts = [
            [kind, *dict.fromkeys([page.brief(page.full_name(name), length), page.caption(name, length)])]
            for kind, name in labels
        ]
        if len(htmlsafe_json_dumps(texts)) <= BYTES_FOR_NAMES:
            break
    return texts
