"""The work for one trace, the same on this machine and on a cluster. Only the caller writes outputs."""

from whyidle.analyze import Trace
from whyidle.analyze.jobs.summary import Summary, failure
from whyidle.analyze.pipeline import Request
from whyidle.analyze.results import tables
from whyidle.analyze.results.wording import text_of
from whyidle.analyze.storage.errors import explain
from whyidle.batch.store import INDEX, RELEASE

Outcome = tuple[Summary, bytes | None]  # the bytes are the HTML report


def process(path: str, copy: str, threads: int, release: str, as_rank: Request | None) -> Outcome:
    """`copy` is the file to read: `path` itself, or the unpacked copy of a trace in an archive.

    A rank of a job that is reported on as a whole is read with the user's options, and gets no page.
    """
    if release != RELEASE:
        return failure(path, f"its worker has whyidle {RELEASE}. Install {release} there."), None
    try:
        with Trace(copy, threads=threads, **vars(as_rank or Request())) as trace:
            trace.report.trace = text_of(path)
            if as_rank:
                return trace._summary(), None
            from whyidle.reports import html

            summary = trace._summary()
            summary.tables = tables.of(trace.report)
            return summary, html.render(trace, index=f"../{INDEX}").encode()
    except Exception as error:
        cause = explain(error) or f"a fault in whyidle ({error!r}). `whyidle report` on it shows where."
        return failure(path, cause.removeprefix(f"{text_of(copy)}: ")), None
