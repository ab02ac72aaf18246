"""Reports on many traces, on this machine or on a cluster, and writes the tables across them."""

import contextlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from whyidle.analyze import TraceError, compare
from whyidle.analyze.jobs import history
from whyidle.analyze.jobs.ranks import find_jobs
from whyidle.analyze.jobs.summary import Summary
from whyidle.analyze.readers import archive
from whyidle.analyze.storage.files import replacing
from whyidle.batch import store, tables
from whyidle.batch.inputs import Inputs
from whyidle.batch.workers import Workers
from whyidle.reports import batch, compare_html


def run(paths: Sequence[str], directory: Path, workers: Workers) -> batch.Listing:
    with contextlib.closing(Inputs(paths)) as inputs:
        if not any(os.path.lexists(trace) or archive.around(trace) for trace in inputs.traces):
            raise TraceError(
                f"found no traces in {', '.join(paths)}. Name trace files, or folders that hold some."
            )
        tables.check_free(directory)
        folder = store.Store(directory)
        summaries, reused = _summarise(inputs, folder, workers)
        listing = batch.Listing(
            summaries=list(summaries.values()),
            jobs=find_jobs({inputs.on_disk(trace): summary for trace, summary in summaries.items()}),
            skipped=[(_shown(path), reason) for path, reason in inputs.skipped],
            reused=reused,
            histories=history.find(list(summaries.values())),
        )
        traces = {summary.row.path: trace for trace, summary in summaries.items()}
        for change in (change for each in listing.histories for change in each.changes):
            change.page = _compare(inputs, folder, traces[change.before.path], traces[change.after.path])
    _link_ranks(listing, directory)
    tables.write(listing.summaries, directory)
    writers = {store.CSV: batch.write_csv, store.INDEX: batch.write_index}
    for name, write in writers.items():
        with replacing(directory / name) as draft:
            write(listing, draft)
    return listing


def _compare(inputs: Inputs, folder: store.Store, a: Path, b: Path) -> str | None:
    """Returns the page's address, or None if a trace can no longer be read."""
    page = folder.comparison(a, b)
    if not page.is_file():
        try:
            comparison = compare(inputs.on_disk(a), inputs.on_disk(b))
        except TraceError:
            return None
        comparison.a.trace, comparison.b.trace = _shown(a), _shown(b)
        store.write(page, compare_html.render(comparison).encode())
    return f"{store.REPORTS}/{page.name}"


def _link_ranks(listing: batch.Listing, directory: Path) -> None:
    """A rank whose job has gone since the last run loses its note."""
    in_jobs = {rank.row.report: (job, rank) for job in listing.jobs for rank in job.ranks}
    for summary in listing.summaries:
        if summary.peer and (name := summary.row.report):
            old = (directory / name).read_bytes()
            job, rank = in_jobs.get(name, (None, None))
            if (new := batch.with_job_note(old, job, rank, store.INDEX)) != old:
                store.write(directory / name, new)


def _summarise(inputs: Inputs, folder: store.Store, workers: Workers) -> tuple[dict[Path, Summary], int]:
    """Return each trace's summary, in order, and how many summaries were reused from an earlier run."""
    traces = inputs.traces
    # The stamps are taken before reading, so that a file that is still being written is done again next time.
    stamps = {trace: store.stamp(trace) for trace in traces}
    done = {trace: summary for trace in traces if (summary := folder.recall(trace, stamps[trace]))}
    reused = len(done)
    # The largest traces go first, so that no long analysis starts when the others have finished.
    by_size = sorted(traces, key=lambda trace: _size(inputs.on_disk(trace)), reverse=True)
    if todo := {str(trace.absolute()): trace for trace in by_size if trace not in done}:
        outcomes = workers.run([(path, str(inputs.on_disk(trace))) for path, trace in todo.items()])
        progress = tqdm(
            total=len(traces), initial=reused, unit="trace", leave=False, disable=not sys.stderr.isatty()
        )
        with progress, contextlib.closing(outcomes):
            for path, (summary, html) in outcomes:
                trace = todo[path]
                folder.keep(trace, stamps[trace], summary, html)
                done[trace] = summary
                progress.update()
    for trace in traces:
        done[trace].row.path = _shown(trace)
    return {trace: done[trace] for trace in traces}, reused


def _size(file: Path) -> int:
    return file.stat().st_size if os.path.isfile(file) else 0


def _shown(path: Path) -> str:
    return str(path).encode(errors="backslashreplace").decode()  # a file's name need not be valid text
