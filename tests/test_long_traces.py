"""A long trace is worked through in batches and on disk. That must change no figure."""

import os

import numpy as np
import psutil
import pytest

from tests import parts
from whyidle.analyze import analyze, events
from whyidle.analyze.events import intervals, order
from whyidle.analyze.readers.nsys import staging
from whyidle.analyze.storage import database
from whyidle.analyze.storage.limits import MB


@pytest.mark.slow
@pytest.mark.parametrize("sample", ["nan_checks", "simulated_input_bound.sqlite"])
def test_small_batches_give_the_same_report(sample, monkeypatch):
    whole = analyze(parts.SAMPLES / sample)
    monkeypatch.setattr(intervals, "BATCH", 501)
    monkeypatch.setattr(order, "ROWS_AT_ONCE", 997)
    monkeypatch.setattr(database, "FEW_EVENTS", 0)
    monkeypatch.setattr(database, "BYTES_FOR_A_THREAD", 1)
    monkeypatch.setattr(staging, "BATCH_ROWS", 100)
    batched = analyze(parts.SAMPLES / sample)
    for key in ("window", "devices", "steps", "ops", "functions", "kernels", "verdict"):
        assert getattr(batched, key) == getattr(whole, key)
    for key in ("what_if", "findings"):
        savings = [[each.saving_ns for each in getattr(report, key)] for report in (batched, whole)]
        assert savings[0] == pytest.approx(savings[1], abs=10)


@pytest.mark.parametrize("seed", range(5))
def test_sums_over_ancestors_cross_batches(seed, monkeypatch):
    monkeypatch.setattr(intervals, "BATCH", 7)
    random = np.random.default_rng(seed)
    parent = np.array([random.integers(max(node - 12, -1), node) for node in range(60)], np.int32)
    values = random.integers(0, 100, 60)
    expected = []
    for node, above in enumerate(parent):
        expected.append(values[node] + (expected[above] if above >= 0 else 0))
    assert intervals.sum_over_ancestors(parent, values).tolist() == expected


@pytest.mark.parametrize("seed", range(5))
def test_parents_cross_batches(seed, monkeypatch):
    monkeypatch.setattr(intervals, "BATCH", 7)
    ends = np.random.default_rng(seed).integers(0, 40, 60)
    expected = [max(np.flatnonzero(ends[:row] >= end), default=-1) for row, end in enumerate(ends)]
    assert intervals.parents(ends).tolist() == expected


@pytest.mark.parametrize(("largest", "size"), [(127, 1), (128, 2), (-129, 2), (1 << 31, 8), (-(1 << 63), 8)])
def test_narrowing_keeps_every_value(largest, size):
    narrow = intervals.narrowed(np.array([-1, largest]))
    assert (narrow.tolist(), narrow.itemsize) == ([-1, largest], size)


def test_threads_and_memory_go_by_the_file_and_by_what_is_free(monkeypatch):
    monkeypatch.setattr(database, "machine", lambda: (64, 100_000 * MB))
    assert [database.threads_for(size * MB, None) for size in (0, 5, 2000)] == [1, 6, 64]
    assert database.threads_for(2000 * MB, 3) == 3
    assert [database.memory_for(threads) // MB for threads in (1, 16, 64)] == [625, 10_000, 40_000]
    monkeypatch.setattr(database, "machine", lambda: (64, 2000 * MB))  # as in a container
    db = database.Database(64)
    assert (db.threads, database.memory_for(64), database.memory_for(1)) == (3, 800 * MB, 450 * MB)
    db.close()
    monkeypatch.setenv("WHYIDLE_MEMORY_MB", "200")
    assert database.memory_for(4) == 400 * MB


@pytest.mark.parametrize(("size", "limit"), [(MB // 2, "450.0 MiB"), (700 * MB, "1.0 GiB")])
def test_a_worker_with_one_thread_gets_its_share_for_a_large_file(size, limit, monkeypatch):
    monkeypatch.setattr(database, "machine", lambda: (2, 5120 * MB))
    db = database.Database.for_file(size, 1)
    assert db.connection.execute("SELECT current_setting('memory_limit')").fetchall() == [(limit,)]
    db.close()


@pytest.mark.parametrize(("jobs", "threads"), [(2, 1), (3, 1), (16, 1), (16, 4), (16, 16)])
def test_workers_share_the_memory_however_many_there_are(jobs, threads, monkeypatch):
    monkeypatch.setattr(database, "machine", lambda: (2, 50_000 * MB))
    monkeypatch.setattr(os, "environ", {})
    database.share_memory(jobs)
    assert 10_000 * MB <= jobs // threads * database.memory_for(threads) <= 20_010 * MB


def test_this_machine_is_seen_to_have_cores_and_memory():
    cores, free = database.machine()
    assert 1 <= cores <= os.cpu_count() and 0 < free <= psutil.virtual_memory().total


@pytest.mark.slow
def test_a_table_that_does_not_fit_goes_to_the_disk(monkeypatch):
    monkeypatch.setenv("WHYIDLE_MEMORY_MB", "50")
    db = database.Database(2)
    db.connection.execute("CREATE TABLE filler AS SELECT hash(i) FROM range(10_000_000) numbers(i)")
    assert any((db.scratch / "spill").iterdir())
    db.close()


@pytest.mark.slow
def test_launches_are_linked_when_they_only_just_fit_the_memory(monkeypatch):
    """Far more would be safe: DuckDB then uses the disk from the start."""
    monkeypatch.setenv("WHYIDLE_MEMORY_MB", "150")
    db = database.Database(1)
    db.connection.execute(
        """
        INSERT INTO raw_names SELECT hash(name), name FROM unnest(['cudaLaunchKernel', 'gemm']) names(name);
        INSERT INTO raw_spans BY NAME
        SELECT 'api' AS kind, hash('cudaLaunchKernel') AS name_id, 1 AS pid, 1 AS tid,
            10_000 * i AS start_ns, start_ns + 4000 AS end_ns, i AS correlation
        FROM range(500_000) numbers(i);
        INSERT INTO raw_activities BY NAME
        SELECT 'kernel' AS kind, hash('gemm') AS name_id, 0 AS device, 7 AS stream,
            start_ns + 5000 AS start_ns, end_ns + 5000 AS end_ns, correlation FROM raw_spans
        """
    )
    events.link(db)
    latencies = db.connection.execute("SELECT start_ns - launch_start_ns, count(*) FROM work GROUP BY ALL")
    assert latencies.fetchall() == [(5000, 500_000)]
    db.close()
