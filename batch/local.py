"""Runs traces in worker processes on this machine.

A pool fails all its tasks when one of its workers is killed. So each worker is a pool of its own.
"""

import multiprocessing
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Generator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait

from whyidle.analyze.jobs.summary import failure
from whyidle.analyze.pipeline import Request
from whyidle.analyze.storage.database import machine, share_memory
from whyidle.batch.store import RELEASE
from whyidle.batch.task import Outcome, process
from whyidle.capture.launcher.program import handling

# A worker may need this much memory for a trace of several gigabytes.
WORKER_BYTES = 1500 << 20
BLAS_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
KILLED = "its worker was killed. If memory ran out, run again with fewer --jobs."


def default_jobs() -> int:
    """This machine's cores, within a container's quota and the memory that is free."""
    cores, free = machine()
    return max(min(cores, free // WORKER_BYTES), 1)


def run(
    tasks: list[tuple[str, str]], jobs: int, as_rank: Request | None
) -> Generator[tuple[str, Outcome], None, None]:
    """Yield outcomes as they come. Closing the generator ends the workers and removes their files."""
    os.environ.update(dict.fromkeys(BLAS_THREADS, "1"))
    threads = max(jobs // len(tasks), 1)
    waiting, scratch = tasks[::-1], tempfile.mkdtemp(prefix="whyidle-")
    running: dict[Future[Outcome], tuple[str, ProcessPoolExecutor]] = {}
    free: list[ProcessPoolExecutor] = []
    spawn = multiprocessing.get_context("spawn")
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                path, copy = waiting.pop()
                # Only the parent handles Ctrl-C. Except on Windows, a new worker inherits SIG_IGN.
                with handling({} if free else {signal.SIGINT: signal.SIG_IGN}):
                    worker = free.pop() if free else ProcessPoolExecutor(1, spawn, _start, (scratch, jobs))
                    running[worker.submit(process, path, copy, threads, RELEASE, as_rank)] = path, worker
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                path, worker = running.pop(future)
                if isinstance(future.exception(), BrokenExecutor):
                    yield path, (failure(path, KILLED), None)
                else:
                    free.append(worker)
                    yield path, future.result()
    finally:
        for child in multiprocessing.active_children():
            child.kill()
            child.join()
        shutil.rmtree(scratch, ignore_errors=True)


def _start(scratch: str, jobs: int) -> None:
    def end_with_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    tempfile.tempdir = scratch  # so that the parent can clear up after a killed worker
    share_memory(jobs)
    threading.Thread(target=end_with_parent, daemon=True).start()
