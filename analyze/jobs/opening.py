"""Opens what the user named: one trace, or a folder or an archive with a trace for each rank of a job."""

import contextlib
import os
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from whyidle.analyze import pipeline, readers
from whyidle.analyze.diagnosis.loop import Loop
from whyidle.analyze.jobs import ranks
from whyidle.analyze.jobs.late import Job
from whyidle.analyze.jobs.summary import Row, Summary, failure, summarise
from whyidle.analyze.readers import archive
from whyidle.analyze.readers.choice import Choice, Input, choose, not_one_job
from whyidle.analyze.readers.source import Progress
from whyidle.analyze.results import Caveat, Report
from whyidle.analyze.results.wording import text_of
from whyidle.analyze.storage.database import Database, is_small, machine
from whyidle.analyze.storage.errors import TraceError, explain

MOST_AT_ONCE = 4  # a quarter of the work holds Python's lock
Task = tuple[str, str]  # a trace's path, and the file to read, which differs if it came out of an archive
# Sums up the traces in other processes, in any order. Or returns None, to leave them to this one.
Workers = Callable[[list[Task], pipeline.Request], Generator[tuple[str, Summary], None, None] | None]


class Opener:
    def __init__(
        self,
        request: pipeline.Request,
        threads: int | None,
        progress: Progress | None,
        workers: Workers | None = None,
    ) -> None:
        self._request, self._threads, self._workers = request, threads, workers
        self._progress: Progress = progress or (lambda *_: None)

    def open(self, path: Path) -> tuple[Database, Report]:
        """The caller closes the database."""
        packed = archive.around(path)
        if packed is None:
            return self._open(Input(path, path))
        with archive.unpacked(packed, self._progress) as unpacked:
            inside = unpacked.folder / path.relative_to(packed)
            try:
                return self._open(Input(inside, path, unpacked))
            except (TraceError, OSError) as error:
                raise TraceError(str(explain(error)).replace(str(unpacked.folder), str(packed))) from None

    def _open(self, given: Input) -> tuple[Database, Report]:
        choice = Choice([given.path], is_capture=False, passed_over=None)
        if os.path.isdir(given.path):
            choice = choose(given)
        else:
            given.check_exists()
        warnings = [_about_other_files(choice.passed_over)] if choice.passed_over else []
        first, *others = choice.files
        # A process holds one trace at a time, so the one that stays open is read last.
        summaries = self._summarise(given, choice, others, warnings)
        with self._measuring(given, first, warnings) as loop:
            db, report = loop.steps.db, pipeline.answer(loop, _name(given, first))
            if not others:
                return db, report
            if not choice.is_capture and not _is_rank(report, choice):
                raise not_one_job(given, choice.files)
            job = _one_job({first: summarise(db, report), **summaries})
            if job is None and not choice.is_capture:
                raise not_one_job(given, choice.files)
            if job is None or job.ranks[0].file == first:
                return db, pipeline.answer(replace(loop, job=job), report.trace)
            db.close()
        lowest = job.ranks[0].file
        with self._measuring(given, lowest, warnings) as loop:
            return loop.steps.db, pipeline.answer(replace(loop, job=job), _name(given, lowest))

    def _summarise(
        self, given: Input, choice: Choice, files: list[Path], warnings: list[Caveat]
    ) -> dict[Path, Summary]:
        """A capture's rank that cannot be read is left out, and added to the warnings."""
        if not files:
            return {}
        file_of = {str(given.shown(file).absolute()): file for file in files}
        tasks = [(path, str(file)) for path, file in file_of.items()]
        elsewhere = self._workers(tasks, self._request) if self._workers else None
        found: dict[Path, Summary] = {}
        with contextlib.closing(elsewhere or self._in_this_process(tasks)) as outcomes:
            for path, summary in outcomes:
                self._progress("Reading the ranks", len(found), len(choice.files))
                file, row = file_of[path], summary.row
                found[file], row.path = summary, _name(given, file)
                if row.error:
                    row.error = f"{given.name(file)}: {row.error}"
                elif not _is_rank(row, choice):
                    row.error = str(not_one_job(given, choice.files))
                if row.error and not choice.is_capture:
                    raise TraceError(row.error)
        errors = (found[file].row.error for file in files)
        warnings += [_about_other_files(f"A rank was left out: {error}") for error in errors if error]
        return {file: found[file] for file in files if not found[file].row.error}

    def _in_this_process(self, tasks: list[Task]) -> Generator[tuple[str, Summary], None, None]:
        """A large trace keeps every core busy by itself. Small ones are read side by side."""
        are_small = all(os.path.isfile(file) and is_small(os.path.getsize(file)) for _, file in tasks)
        pool = ThreadPoolExecutor(min(self._threads or machine()[0], MOST_AT_ONCE))
        try:
            yield from (pool.map if are_small else map)(self._summary_of, tasks)
        finally:
            pool.shutdown(cancel_futures=True)

    def _summary_of(self, task: Task) -> tuple[str, Summary]:
        path, file = task
        try:
            db, report = Opener(self._request, self._threads, None).open(Path(file))
        except TraceError as error:
            return path, failure(path, str(error))
        with contextlib.closing(db):
            return path, summarise(db, report)

    @contextlib.contextmanager
    def _measuring(self, given: Input, file: Path, warnings: list[Caveat]) -> Iterator[Loop]:
        """The database is closed if anything fails, and is otherwise the block's to close."""
        with contextlib.ExitStack() as on_failure, contextlib.ExitStack() as phases:
            size = file.stat().st_size if file.is_file() else 0
            db = on_failure.enter_context(contextlib.closing(Database.for_file(size, self._threads)))
            try:
                readers.load(db, file, self._progress)
                loop = phases.enter_context(pipeline.measure(db, self._request, self._progress))
            except TraceError as error:
                raise error if file == given.path else TraceError(f"{given.name(file)}: {error}") from None
            yield replace(loop, warnings=warnings)
            on_failure.pop_all()


def _name(given: Input, file: Path) -> str:
    return text_of(given.shown(file))


def _about_other_files(message: str) -> Caveat:
    return Caveat("warning", "several_traces", text_of(message))


def _is_rank(trace: Report | Row, choice: Choice) -> bool:
    """A folder of unrelated traces is refused at the first of them, and not after reading them all."""
    return trace.rank is not None and (trace.world_size or 1) >= len(choice.files)


def _one_job(summaries: dict[Path, Summary]) -> Job | None:
    jobs = ranks.find_jobs(summaries)
    return jobs[0] if len(jobs) == 1 and len(jobs[0].ranks) == len(summaries) else None
