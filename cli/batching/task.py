"""The work for one trace, the same on this machine and on a cluster. Only the caller writes outputs."""

import threading

from whyidle.analyze import Trace
from whyidle.analyze.errors import explain
from whyidle.analyze.jobs.summary import Summary, failure
from whyidle.cli.batching.store import INDEX, RELEASE

Outcome = tuple[Summary, bytes | None]  # and the HTML report
# matplotlib's style is global, and a Dask worker runs tasks in threads.
DRAWING = threading.Lock()


def process(path: str, threads: int, release: str) -> Outcome:
    from whyidle.reports import html

    if release != RELEASE:
        return failure(path, f"its worker has whyidle {RELEASE}. Install {release} there."), None
    try:
        with Trace(path, threads=threads) as trace, DRAWING:
            return trace._summary(), html.render(trace, index=f"../{INDEX}").encode()
    except Exception as error:
        cause = explain(error) or f"a fault in whyidle ({error!r}). `whyidle report` on it shows where."
        return failure(path, cause.removeprefix(f"{path}: ")), None
