"""Ctrl-C and kill end a query that would run for days, and leave no files."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests import chrome, parts

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")]
JOIN = """
CREATE TABLE t AS SELECT range AS i, range::VARCHAR AS s FROM range(300000);
COPY (SELECT 1) TO 'began';
SELECT count(*) FROM t a, t b, t c WHERE a.i + b.i = c.i * 3 + 1 OR a.s = b.s || c.s"""
# As if one of whyidle's own statements were this slow. Those run on the main thread.
IN_ANALYSIS = """
import sys
from pathlib import Path
from whyidle.analyze import pipeline
from whyidle.analyze.storage.files import replacing
from whyidle.cli.main import main

def run(db, *_):
    with replacing(Path("tmp/output")):
        db.connection.execute(query)

pipeline.measure, query = run, sys.argv.pop()
main()
"""
IN_PYTHON = """
import sys
from whyidle.analyze import Trace
with Trace(sys.argv[1]) as trace:
    try:
        trace.sql(sys.argv[2])
    except KeyboardInterrupt:
        sys.exit(100 + len(trace.table("activities")))
"""


def stop(tmp_path, command, how):
    (tmp_path / "tmp").mkdir()
    job = psutil.Popen(
        [*command, chrome.write(tmp_path, chrome.loop(9)), JOIN],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path / "tmp")},
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        began = None
        while began is None or job.cpu_times().user < began + 0.5:
            assert job.poll() is None
            if began is None and (tmp_path / "began").exists():
                began = job.cpu_times().user
            time.sleep(0.02)
        job.send_signal(getattr(signal, how))
        said = job.communicate(timeout=120)[1]
    finally:
        if job.poll() is None:
            job.kill()
    assert os.listdir(tmp_path / "tmp") == []
    return job.returncode, said.strip()


@pytest.mark.parametrize(
    ("command", "how"),
    [([*parts.WHYIDLE, "sql"], "SIGINT"), ([sys.executable, "-c", IN_ANALYSIS, "report"], "SIGTERM")],
    ids=["sql", "report"],
)
def test_the_command(tmp_path, command, how):
    assert stop(tmp_path, command, how) == (130, "whyidle: interrupted")


def test_a_trace_in_python_is_still_of_use_afterwards(tmp_path):
    assert stop(tmp_path, [sys.executable, "-c", IN_PYTHON], "SIGINT") == (109, "")
