"""Hands traces to other processes: those of a batch, and the ranks of a job."""

import contextlib
from collections.abc import Generator
from dataclasses import dataclass

from whyidle.analyze.jobs.opening import Task
from whyidle.analyze.jobs.summary import Summary
from whyidle.analyze.pipeline import Request
from whyidle.batch import cluster, local
from whyidle.batch.task import Outcome

# Fewer ranks are read sooner than new processes would have started.
FEWEST_RANKS = 4


@dataclass
class Workers:
    jobs: int | None
    scheduler: str | None

    def run(
        self, tasks: list[Task], as_rank: Request | None = None
    ) -> Generator[tuple[str, Outcome], None, None]:
        if self.scheduler:
            return cluster.run([path for path, _ in tasks], self.scheduler, self.jobs, as_rank)
        return local.run(tasks, self.jobs or local.default_jobs(), as_rank)

    def for_ranks(
        self, tasks: list[Task], request: Request
    ) -> Generator[tuple[str, Summary], None, None] | None:
        is_worth_it = self.scheduler or (
            len(tasks) >= FEWEST_RANKS and (self.jobs or local.default_jobs()) > 1
        )
        return self._summaries(tasks, request) if is_worth_it else None

    def _summaries(self, tasks: list[Task], request: Request) -> Generator[tuple[str, Summary], None, None]:
        with contextlib.closing(self.run(tasks, request)) as outcomes:
            for path, (summary, _) in outcomes:
                yield path, summary
