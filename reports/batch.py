"""The index, the tables and the terminal summary of `whyidle batch`."""

import csv
import dataclasses
import os
import re
from collections import Counter
from itertools import takewhile
from pathlib import Path

from whyidle.analyze.jobs.history import History
from whyidle.analyze.jobs.late import Job, Rank
from whyidle.analyze.jobs.summary import Row, Summary
from whyidle.analyze.results.parts import VERDICTS
from whyidle.analyze.results.wording import count
from whyidle.reports import charts, page
from whyidle.reports.text import spreadsheet_cell, wrap

MAX_LISTED = 10
JOB_NOTE = re.compile(rb"(<!--job-->).*?(<!--/job-->)", re.DOTALL)


@dataclasses.dataclass
class Listing:
    summaries: list[Summary]
    jobs: list[Job]
    skipped: list[tuple[str, str]]  # path and reason
    reused: int = 0  # how many summaries are from an earlier run
    histories: list[History] = dataclasses.field(default_factory=list)

    @property
    def rows(self) -> list[Row]:
        return [summary.row for summary in self.summaries]

    @property
    def failed(self) -> list[Row]:
        return [row for row in self.rows if row.status == "failed"]

    @property
    def truncated(self) -> list[Row]:
        return [row for row in self.rows if row.is_truncated]

    @property
    def verdicts(self) -> list[tuple[str, int]]:
        """Count the verdicts of the traces that are not truncated."""
        return Counter(row.verdict for row in self.rows if row.verdict and not row.is_truncated).most_common()

    @property
    def most_wasteful_first(self) -> list[Summary]:
        def order(row: Row) -> tuple[bool, float, int]:
            return row.status == "ok", row.wasted_percent or 0, row.best_step_ns or 0

        return sorted(self.summaries, key=lambda each: order(each.row), reverse=True)


def write_csv(listing: Listing, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(field.name for field in dataclasses.fields(Row))
        for row in listing.rows:
            writer.writerow(map(spreadsheet_cell, dataclasses.astuple(row)))


def write_index(listing: Listing, path: Path) -> None:
    levels = zip(*(row.path.split(os.sep)[:-1] for row in listing.rows), strict=False)
    folder = "".join(names[0] + os.sep for names in takewhile(lambda names: len(set(names)) == 1, levels))
    path.write_text(
        page.render("batch.html", listing=listing, folder=folder, charts=charts), encoding="utf-8"
    )


def with_job_note(report: bytes, job: Job | None, rank: Rank | None, index: str) -> bytes:
    """A rank's page is made before its job is known, and so keeps a place for this."""
    note = page.render("batch_job_note.html", job=job, rank=rank, index=index) if job else ""
    return JOB_NOTE.sub(lambda found: found[1] + note.encode() + found[2], report, count=1)


def terminal_summary(listing: Listing) -> str:
    total, failed = len(listing.rows), listing.failed
    earlier = f" ({listing.reused:,} unchanged since the last run)" if listing.reused else ""
    lines = [f"{count(total, 'trace')}: {total - len(failed):,} ok{earlier}, {len(failed):,} failed."]
    lines += [f"{number:>6,}  {VERDICTS[label].title} ({label})" for label, number in listing.verdicts]
    if listing.truncated:
        lines.append(f"{len(listing.truncated):>6,}  Incomplete file (truncated): copy or record it again")
    if simulated := sum(bool(row.simulated) for row in listing.rows):
        lines.append(f"SIMULATED: {count(simulated, 'trace')}, with no figure measured on a GPU.")
    for job in listing.jobs[:MAX_LISTED]:
        text = f"{len(job.ranks)} ranks from {job.ranks[0].row.path}. {job.headline}"
        lines.append(wrap(text, f"Job {job.number}, "))
    changes = [f"{each.command}: {change.sentence}" for each in listing.histories for change in each.changes]
    lines += [wrap(text, "Changed: ") for text in changes[:MAX_LISTED]]
    lines += [wrap(f"{row.path}: {row.error}".replace("\n", " "), "Failed: ") for row in failed[:MAX_LISTED]]
    if max(len(failed), len(listing.jobs), len(changes)) > MAX_LISTED:
        lines.append("The index lists the rest.")
    if listing.skipped:
        path, reason = listing.skipped[0]
        lines.append(
            wrap(f"{len(listing.skipped):,}, listed in the index, such as {path} ({reason}).", "Skipped ")
        )
    return "\n".join(lines)
