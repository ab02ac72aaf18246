"""A Report in a notebook: its summary, and its page in a frame."""

from markupsafe import Markup

from whyidle.analyze import Report, Trace, TraceError
from whyidle.reports import html, report_summary


def reopened(report: Report) -> Trace:
    if not report._origin:
        raise TraceError("this report was not made from a trace, so it has no page.")
    trace = Trace(**report._origin)
    trace.report.trace = report.trace
    return trace


def page(report: Report) -> str:
    with reopened(report) as trace:
        return html.render(trace)


def cell(report: Report) -> str:
    summary = Markup("<pre>{}</pre>").format(report_summary.text(report))
    try:
        document = page(report)
    except TraceError as error:  # the file has gone since
        return summary + Markup("<p>No page: {}</p>").format(str(error))
    return summary + framed(document)


def framed(document: str) -> Markup:
    """The sandbox keeps the page's styles and scripts apart from the notebook's."""
    frame = '<iframe sandbox="allow-scripts" srcdoc="{}" style="width:100%;height:720px;border:0"></iframe>'
    return Markup(frame).format(str(document))
