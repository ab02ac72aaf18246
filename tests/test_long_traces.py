"""A long trace is worked through in batches and on disk. That must change no figure."""

import duckdb
import numpy as np
import pytest

from tests import parts
from whyidle.analyze import analyze
from whyidle.analyze.events import intervals, order
from whyidle.analyze.storage import database


@pytest.mark.slow
@pytest.mark.parametrize("sample", ["nan_checks", "simulated_input_bound.sqlite"])
def test_small_batches_give_the_same_report(sample, monkeypatch):
    whole = analyze(parts.SAMPLES / sample)
    monkeypatch.setattr(intervals, "BATCH", 501)
    monkeypatch.setattr(order, "ROWS_AT_ONCE", 997)
    monkeypatch.setattr(database, "RESTING_BYTES", 4 << 20)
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


@pytest.mark.parametrize(("largest", "size"), [(127, 1), (128, 2), (-129, 2), (1 << 31, 8), (-(1 << 63), 8)])
def test_narrowing_keeps_every_value(largest, size):
    narrow = intervals.narrowed(np.array([-1, largest]))
    assert (narrow.tolist(), narrow.itemsize) == ([-1, largest], size)


@pytest.mark.slow
def test_a_statement_gets_all_the_memory_if_it_needs_it(monkeypatch):
    monkeypatch.setenv("WHYIDLE_MEMORY_MB", "200")
    monkeypatch.setattr(database, "USUAL_SHARE", 0.05)
    hungry = "SELECT len(list(i)) FROM range(4_000_000) numbers(i)"
    monkeypatch.setattr(database, "RESTING_BYTES", 4 << 20)
    db = database.Database(2)
    db.connection.execute("CREATE TABLE filler AS FROM range(1_000_000)")
    db.make_room()
    with pytest.raises(duckdb.OutOfMemoryException):
        db.connection.execute(hungry).fetchall()
    assert db._execute(hungry, {}).fetchall() == [(4_000_000,)]
    db.close()
