"""`whyidle batch --scheduler`, on a real Dask cluster on loopback."""

import json
import socket
import subprocess
import sys

import distributed
import pytest

from tests import parts
from tests.test_batch import TINY, copies, put, start, until  # noqa: F401
from tests.test_jobs import job
from whyidle.analyze import analyze
from whyidle.batch import store, task

pytestmark = pytest.mark.slow
# Without a dashboard Dask still serves HTTP, on every interface unless it is given an address.
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
DASK = [sys.executable, "-m", "dask"]


@pytest.mark.thorough
def test_a_cluster_that_loses_a_worker_gives_the_local_summary(tmp_path, start):  # noqa: F811
    traces = copies(tmp_path / "in", 6)
    put(traces, {"bad.json": b"", "t.sqlite": (parts.SAMPLES / "simulated_input_bound.sqlite").read_bytes()})
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    note = tmp_path / "scheduler.json"
    scheduler = start(*DASK, "scheduler", *LOOPBACK, "--port", 0, "--scheduler-file", note, **quiet)
    until(lambda: note.exists() and note.read_text().endswith("}"), scheduler)
    address = json.loads(note.read_text())["address"]
    options = [*LOOPBACK, "--no-nanny", "--nthreads", 1]
    doomed, _ = (
        start(*DASK, "worker", address, *options, "--name", name, **quiet) for name in ("doomed", "other")
    )

    with distributed.Client(address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=240)
        known = client.scheduler_info(n_workers=2)["workers"]
        [place] = [place for place, worker in known.items() if worker["name"] == "doomed"]
        words = [*parts.WHYIDLE, "batch", "in", "-o", "cluster", "--scheduler", address]
        batch = start(*words, cwd=tmp_path)
        until(lambda: list(tmp_path.glob("cluster/reports/*.html")) and client.processing()[place], batch)
        doomed.kill()
        _, stderr = batch.communicate(timeout=300)
        assert batch.returncode == 1 and len(client.nthreads()) == 1, stderr

    assert "7 ok, 1 failed" in parts.whyidle("batch", "in", "-o", "local", cwd=tmp_path).stdout
    for name in (store.CSV, store.PARQUET, store.INDEX):
        assert (tmp_path / "cluster" / name).read_bytes() == (tmp_path / "local" / name).read_bytes()

    (tmp_path / "job").mkdir()
    ranks = job(tmp_path / "job", late=[1], ranks=range(2), world_size=2)
    done = parts.whyidle("report", ranks, "--json", "--scheduler", address)
    assert json.loads(done.stdout) == analyze(ranks).to_dict()

    batch = start(
        *parts.WHYIDLE, "batch", "in", "-o", "lost", "--scheduler", address, "--jobs", 1, cwd=tmp_path
    )
    until(lambda: list(tmp_path.glob("lost/reports/*.html")), batch)
    scheduler.kill()
    _, stderr = batch.communicate(timeout=300)
    assert batch.returncode == 2 and "lost the scheduler" in stderr and "Traceback" not in stderr, stderr


def test_a_scheduler_that_does_not_answer(tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "1s")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        done = parts.whyidle("batch", TINY, "-o", tmp_path, "--scheduler", address)
    assert done.returncode == 2 and "cannot reach" in done.stderr and "Traceback" not in done.stderr


def test_a_worker_with_another_release_refuses():
    summary, html = task.process(str(TINY), str(TINY), 1, "0.0.1", None)
    assert "Install 0.0.1" in summary.row.error and html is None
