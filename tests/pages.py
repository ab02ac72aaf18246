"""The pages on which the tests do a reader's tasks, in either browser."""

import functools

import pytest

from tests import parts, runs
from tests.test_findings import loop, model
from tests.test_following import CONSUMER, DECODE, consumer, read_machine
from tests.test_jobs import job
from whyidle.analyze import Trace
from whyidle.reports import html


def paused_run(folder):
    """10 s of steps, a checkpoint of 2 s, 20 s of slower steps, a validation of 3 s, and 10 s of steps."""
    program = runs.Program()
    program.steps(200, 50)
    program.spend(2000, runs.SAVE)
    program.steps(200, 100)
    program.spend(3000, runs.VALIDATE)
    program.steps(200, 50)
    read_machine(program, memory=lambda step: 10**9 + step * 10**6)
    return program.write_capture(folder, loop(model()), 50)


MADE = {
    "run": paused_run,
    "producer": lambda folder: consumer((DECODE, 100)).write_capture(folder, loop(*CONSUMER), 50),
    "job": lambda folder: job(folder, late=[2]),
    "sample": lambda folder: parts.SAMPLES / "nan_checks",
}


@pytest.fixture(scope="module")
def page_of(tmp_path_factory):
    """The page of one of MADE, or of shared data by its path; or `batch`, the index of a job and others."""

    @functools.cache
    def write(name):
        folder = tmp_path_factory.mktemp("in")
        out = tmp_path_factory.mktemp("out")
        if name == "batch":
            loop(model()).save(job(folder, late=[2]) / "healthy.json")
            (folder / "broken.json").write_text('{"traceEvents": 5')
            parts.whyidle("batch", folder, "-o", out, "--jobs", 1)
            return out / "index.html"
        with Trace(MADE[name](folder) if name in MADE else parts.shared(name)) as trace:
            (out / "report.html").write_text(html.render(trace), encoding="utf-8")
        return out / "report.html"

    return write
