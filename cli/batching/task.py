"""The work for one trace, the same on this machine and on a cluster. Only the caller writes outputs."""

from typing import NamedTuple

from whyidle.analyze import Trace
from whyidle.analyze.errors import explain
from whyidle.analyze.jobs.summary import Summary, failure
from whyidle.analyze.wording import text_of
from whyidle.cli.batching.store import INDEX, RELEASE

Outcome = tuple[Summary, bytes | None]  # the bytes are the HTML report


class Task(NamedTuple):
    path: str
    copy: str  # the file to read: `path` itself, or the unpacked copy of a trace in an archive


def process(task: Task, threads: int, release: str) -> Outcome:
    from whyidle.reports import html

    if release != RELEASE:
        return failure(task.path, f"its worker has whyidle {RELEASE}. Install {release} there."), None
    try:
        with Trace(task.copy, threads=threads) as trace:
            trace.report.trace = text_of(task.path)
            return trace._summary(), html.render(trace, index=f"../{INDEX}").encode()
    except Exception as error:
        cause = explain(error) or f"a fault in whyidle ({error!r}). `whyidle report` on it shows where."
        return failure(task.path, cause.removeprefix(f"{text_of(task.copy)}: ")), None
