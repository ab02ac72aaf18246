"""Runs traces in worker processes on this machine.

The standard pools fail every task, or hang, when one worker is killed. Here each worker has its own pipe, so
only the dead worker's trace fails.
"""

import contextlib
import math
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Generator
from multiprocessing.connection import Connection, wait
from typing import cast

from whyidle.analyze.jobs.summary import failure
from whyidle.analyze.storage.database import MAX_THREADS, usable_cores
from whyidle.capture.folder import machine
from whyidle.cli.batching.store import RELEASE
from whyidle.cli.batching.task import Outcome, Task, process

# A worker may need this much memory for a trace of several gigabytes.
WORKER_BYTES = 1500 << 20
# Windows waits on at most this many pipes.
MAX_WORKERS = 60 if sys.platform == "win32" else 1024
BLAS_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def default_jobs() -> int:
    """This machine's cores, within a container's quota and the memory that is free."""
    limits = [usable_cores()]
    if quota := machine.cpu_quota():
        limits.append(math.ceil(quota))
    if memory := machine.memory():
        limits.append(memory[1] // WORKER_BYTES)
    return max(min(limits), 1)


def run(tasks: list[Task], jobs: int) -> Generator[tuple[str, Outcome], None, None]:
    """Yield outcomes as they come. Closing the generator ends the workers and removes their files."""
    os.environ.update(dict.fromkeys(BLAS_THREADS, "1"))
    size = min(jobs, len(tasks), MAX_WORKERS)
    threads = min(jobs // size, MAX_THREADS)
    waiting = tasks[::-1]
    workers: dict[Connection, Worker] = {}
    try:
        while waiting or workers:
            while waiting and len(workers) < size:
                worker = Worker(threads)
                workers[worker.pipe] = worker
                worker.give(waiting.pop())
            for worker in [workers[ready] for ready in wait(list(workers))]:  # type: ignore[index]
                path, outcome = worker.path, worker.outcome()
                if waiting and worker.process.is_alive():
                    worker.give(waiting.pop())
                else:
                    workers.pop(worker.pipe).end()
                yield path, outcome
    finally:
        for worker in workers.values():
            worker.end()


class Worker:
    def __init__(self, threads: int) -> None:
        context = multiprocessing.get_context("spawn")
        self.path = ""
        self._scratch = tempfile.TemporaryDirectory(prefix="whyidle-", ignore_cleanup_errors=True)
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, threads, self._scratch.name), daemon=True)
        # Only the parent handles Ctrl-C. Except on Windows, a child inherits SIG_IGN from its very start.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            self.process.start()
        finally:
            signal.signal(signal.SIGINT, handler)
        theirs.close()

    def give(self, task: Task) -> None:
        self.path = task.path
        with contextlib.suppress(OSError):  # the worker has died, as the next read will show
            self.pipe.send(task)

    def outcome(self) -> Outcome:
        with contextlib.suppress(EOFError, OSError):
            return cast(Outcome, self.pipe.recv())
        self.process.join()
        code = self.process.exitcode or 0
        how = f"was killed by signal {-code}" if code < 0 else f"ended with code {code}"
        return failure(self.path, f"its worker {how}. If memory ran out, run again with fewer --jobs."), None

    def end(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()
        self._scratch.cleanup()


def _serve(pipe: Connection, threads: int, scratch: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    tempfile.tempdir = scratch  # so that the parent can clear up after a killed worker
    with contextlib.suppress(EOFError, OSError):
        while True:
            pipe.send(process(pipe.recv(), threads, RELEASE))
    shutil.rmtree(scratch, ignore_errors=True)  # the parent was killed
