"""Runs traces on a Dask cluster, which moves a dead worker's traces to the others."""

import itertools
import logging
from collections.abc import Generator
from concurrent.futures import CancelledError

import click

from whyidle.analyze import TraceError
from whyidle.analyze.jobs.summary import failure
from whyidle.analyze.pipeline import Request
from whyidle.batch.store import RELEASE
from whyidle.batch.task import Outcome, process


def run(
    paths: list[str], address: str, jobs: int | None, as_rank: Request | None
) -> Generator[tuple[str, Outcome], None, None]:
    """Yield outcomes as they come, with at most `jobs` traces submitted to the cluster at a time."""
    try:
        import distributed
    except ImportError:
        raise TraceError("--scheduler needs Dask. Install it with: pip install 'whyidle[dask]'") from None
    logging.disable(logging.ERROR)  # Dask logs tracebacks of the errors that are worded below
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise TraceError(
            f"cannot reach a Dask scheduler at {address} ({error}). "
            "Give the address that `dask scheduler` prints."
        ) from None
    with client:
        if not client.nthreads():
            click.echo(f"Waiting for workers. Start them with: dask worker {address}", err=True)
        waiting = iter(paths)
        given = {}
        finished = distributed.as_completed(loop=client.loop)

        def submit(number: int | None) -> None:
            for path in itertools.islice(waiting, number):
                # Other machines cannot see what was unpacked here, so they read from the archive.
                future = client.submit(process, path, path, 1, RELEASE, as_rank, pure=False)
                given[future.key] = path
                finished.add(future)

        submit(jobs)
        for future in finished:
            path = given.pop(future.key)
            try:
                outcome = future.result()
            except distributed.KilledWorker:
                outcome = failure(path, "each worker that took it died. Did they run out of memory?"), None
            except CancelledError:
                raise TraceError(
                    f"lost the scheduler at {address}. "
                    + ("Run again." if as_rank else "What was finished is kept; run again to go on.")
                ) from None
            except Exception as error:
                outcome = failure(path, f"its worker could not run whyidle ({error!r})."), None
            future.release()
            submit(1)
            yield path, outcome
