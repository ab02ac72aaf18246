"""Opens what the user named: one trace, or a folder with a trace for each rank of a job."""

import contextlib
from pathlib import Path

from whyidle.analyze import pipeline, readers
from whyidle.analyze.errors import TraceError
from whyidle.analyze.jobs import answer, ranks
from whyidle.analyze.jobs.summary import Summary, summarise
from whyidle.analyze.readers import capture, folder
from whyidle.analyze.readers.source import Progress
from whyidle.analyze.results import Notice, Report
from whyidle.analyze.storage.database import Database


class Opener:
    def __init__(self, request: pipeline.Request, threads: int | None, progress: Progress | None) -> None:
        self._request, self._threads = request, threads
        self._progress: Progress = progress or (lambda *_: None)

    def open(self, path: Path) -> tuple[Database, Report]:
        """The caller closes the database."""
        if not path.exists():
            raise TraceError("there is no such file or folder.")
        files = folder.choose(path) if path.is_dir() else [path]
        return self._job(path, files) if files[1:] else self._one(files[0], self._progress)

    def _one(self, file: Path, progress: Progress) -> tuple[Database, Report]:
        db = Database(self._threads)
        try:
            readers.load(db, file, progress)
            return db, pipeline.run(db, text_of(file), self._request, progress)
        except BaseException:
            db.close()
            raise

    def _job(self, path: Path, files: list[Path]) -> tuple[Database, Report]:
        """Only the first rank is kept open. Each of the others is read in turn, and leaves a summary."""
        is_capture = capture.is_capture(path)
        db, report = self._one(files[0], self._progress) if is_capture else self._rank(path, files[0], files)
        try:
            summaries: dict[Path, Summary] = {files[0]: summarise(db, report)}
            for number, file in enumerate(files[1:], 1):
                self._progress("Reading the ranks", number, len(files))
                try:
                    other_db, other = self._rank(path, file, files)
                except TraceError as error:
                    if not is_capture:
                        raise
                    report.warnings.append(Notice("several_traces", f"A rank was left out: {error}"))
                    continue
                with contextlib.closing(other_db):
                    summaries[file] = summarise(other_db, other)
            jobs = ranks.find_jobs(summaries)
            if len(jobs) == 1 and len(jobs[0].ranks) == len(summaries):
                if (first := jobs[0].ranks[0].file) != files[0]:
                    db.close()
                    db, report = self._one(first, self._progress)
                answer.add_job(report, jobs[0])
            elif not is_capture:
                raise _not_one_job(path, files)
            return db, report
        except BaseException:
            db.close()
            raise

    def _rank(self, path: Path, file: Path, files: list[Path]) -> tuple[Database, Report]:
        try:
            db, report = self._one(file, lambda *_: None)
        except TraceError as error:
            raise TraceError(f"{file.relative_to(path)}: {error}") from None
        # A folder of unrelated traces is refused at the first of them, and not after reading them all.
        if report.rank is None or (report.world_size or 1) < len(files):
            db.close()
            raise _not_one_job(path, files)
        return db, report


def _not_one_job(path: Path, files: list[Path]) -> TraceError:
    return TraceError(
        f"this folder holds {len(files):,} traces, such as {files[-1].relative_to(path)}, and they are not "
        "the ranks of one job. Name one trace file, or use `whyidle batch` for all."
    )


def text_of(path: object) -> str:
    return str(path).encode(errors="replace").decode()
