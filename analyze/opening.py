"""Opens what the user named: one trace, or a folder or an archive with a trace for each rank of a job."""

import contextlib
import os
from pathlib import Path

from whyidle.analyze import pipeline, readers
from whyidle.analyze.errors import TraceError, explain
from whyidle.analyze.jobs import answer, ranks
from whyidle.analyze.jobs.summary import Summary, summarise
from whyidle.analyze.readers import archive
from whyidle.analyze.readers.choice import Choice, Input, choose, not_one_job
from whyidle.analyze.readers.source import Progress
from whyidle.analyze.results import Notice, Report
from whyidle.analyze.storage import files
from whyidle.analyze.storage.database import Database
from whyidle.analyze.wording import text_of


class Opener:
    def __init__(self, request: pipeline.Request, threads: int | None, progress: Progress | None) -> None:
        self._request, self._threads = request, threads
        self._progress: Progress = progress or (lambda *_: None)

    def open(self, path: Path) -> tuple[Database, Report]:
        """The caller closes the database."""
        files.check_temporary_folder()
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
        if not os.path.isdir(given.path):
            given.check_exists()
            return self._one(given, given.path, self._progress)
        choice = choose(given)
        if choice.files[1:]:
            db, report = self._job(given, choice)
        else:
            db, report = self._one(given, choice.files[0], self._progress)
        if choice.passed_over:
            report.warnings.append(Notice("several_traces", text_of(choice.passed_over)))
        return db, report

    def _one(self, given: Input, file: Path, progress: Progress) -> tuple[Database, Report]:
        db = Database(self._threads)
        try:
            readers.load(db, file, progress)
            return db, pipeline.run(db, text_of(given.shown(file)), self._request, progress)
        except BaseException as error:
            db.close()
            if isinstance(error, TraceError) and file != given.path:
                raise TraceError(f"{given.name(file)}: {error}") from None
            raise

    def _job(self, given: Input, choice: Choice) -> tuple[Database, Report]:
        """Only the first rank is kept open. Each of the others is read in turn, and leaves a summary."""
        first, *others = choice.files
        if choice.is_capture:
            db, report = self._one(given, first, self._progress)
        else:
            db, report = self._rank(given, first, choice.files)
        try:
            summaries: dict[Path, Summary] = {first: summarise(db, report)}
            for number, file in enumerate(others, 1):
                self._progress("Reading the ranks", number, len(choice.files))
                try:
                    other_db, other = self._rank(given, file, choice.files)
                except TraceError as error:
                    if not choice.is_capture:
                        raise
                    report.warnings.append(Notice("several_traces", f"A rank was left out: {error}"))
                    continue
                with contextlib.closing(other_db):
                    summaries[file] = summarise(other_db, other)
            jobs = ranks.find_jobs(summaries)
            if len(jobs) == 1 and len(jobs[0].ranks) == len(summaries):
                if (lowest := jobs[0].ranks[0].file) != first:
                    db.close()
                    db, report = self._one(given, lowest, self._progress)
                answer.add_job(report, jobs[0])
            elif not choice.is_capture:
                raise not_one_job(given, choice.files)
            return db, report
        except BaseException:
            db.close()
            raise

    def _rank(self, given: Input, file: Path, traces: list[Path]) -> tuple[Database, Report]:
        db, report = self._one(given, file, lambda *_: None)
        # A folder of unrelated traces is refused at the first of them, and not after reading them all.
        if report.rank is None or (report.world_size or 1) < len(traces):
            db.close()
            raise not_one_job(given, traces)
        return db, report
