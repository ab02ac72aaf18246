"""Several processes in one file. Correlation ids and device numbers belong to a process."""

import copy
import sqlite3
from contextlib import closing

import pytest

from tests import parts
from tests.chrome import call, codes, kernel, loop, write
from tests.simulator import Machine, Simulator
from tests.simulator.machine import MS, PID
from whyidle.analyze import analyze

pytestmark = pytest.mark.slow

# The pid that a merging tool gives to a rank's host or to its GPU's row.
PIDS = {
    "labelled": lambda rank, pid, on_gpu: f"[TP{rank:02}] {pid}",
    "offset": lambda rank, pid, on_gpu: pid + 100 * rank if isinstance(pid, int) else pid,
    "one row": lambda rank, pid, on_gpu: pid if on_gpu or not isinstance(pid, int) else pid + rank,
}


def merged(ranks, pids, by_time=False, shift=0, own_ids=False, own_devices=False):
    events = []
    for rank, originals in enumerate(ranks):
        for each in copy.deepcopy(originals):
            args = each.get("args", {})
            each["pid"] = PIDS[pids](rank, each["pid"], "stream" in args)
            each["ts"] += shift * rank
            if own_devices and "stream" in args:
                args["device"] = rank
            if own_ids and "correlation" in args:
                args["correlation"] += 10**6 * rank
            events.append(each)
    return sorted(events, key=lambda each: each["ts"]) if by_time else events


def figures(report):
    return [
        (d.device, d.extent.linked_kernels, d.extent.latency_p50_ns, d.extent.latency_max_ns)
        for d in report.devices
    ]


@pytest.mark.parametrize(
    ("pids", "layout"),
    [
        ("labelled", {"by_time": True, "shift": 7}),
        ("offset", {"by_time": True}),
        ("offset", {"by_time": True, "shift": 3, "own_devices": True}),
        ("offset", {"own_ids": True}),
        ("one row", {"shift": 3000}),
    ],
)
@pytest.mark.thorough(after=1)
def test_three_ranks_of_a_real_trace_keep_their_figures(tmp_path, pids, layout):
    events = merged([parts.torch_events("mlp_eager_rtx5080")] * 3, pids, **layout)
    report = analyze(write(tmp_path, events))
    assert figures(report) == [(device, 238, 12642, 454316) for device in range(3)]
    assert (report.verdict.label, codes(report)) == ("launch_bound", ["profiler_overhead"])


def test_hosts_that_run_far_ahead_each_keep_a_gpu(tmp_path):
    def rank(called, runs):
        return [e for i in range(9) for e in (call(called + 9 * i, 5, i + 1), kernel(runs + 9 * i, 8, i + 1))]

    events = merged([rank(0, 90), rank(40, 60)], "offset", by_time=True, own_devices=True)
    report = analyze(write(tmp_path, events))
    assert (figures(report), codes(report)) == ([(0, 9, 90_000, 90_000), (1, 9, 20_000, 20_000)], [])


def test_ranks_that_only_their_times_tell_apart_get_a_warning(tmp_path):
    report = analyze(write(tmp_path, merged([loop(9)] * 2, "one row", by_time=True, shift=2)))
    assert figures(report) == [(0, 9, 8000, 8000), (1, 9, 8000, 8000)]
    assert "mixed_processes" in codes(report)


def test_numbers_that_do_not_collide_are_kept(tmp_path):
    on = [[each | {"args": each["args"] | {"device": device}} for each in loop(9)] for device in (5, 2)]
    assert [each.device for each in analyze(write(tmp_path, merged(on, "offset"))).devices] == [2, 5]


def test_two_processes_whose_ids_differ_may_share_a_gpu(tmp_path):
    events = merged([loop(9)] * 2, "one row", shift=20, own_ids=True)
    assert figures(analyze(write(tmp_path, events))) == [(0, 18, 8000, 8000)]


def export(path, visible):
    """Processes that each run five kernels on their device 0. `visible` has the GPUs that each can see."""
    sim = Simulator(Machine(gpus=("A", "B", "C")))
    for _ in range(5):
        sim.op("aten::mm", 1 * MS)
    with closing(sqlite3.connect(sim.save(path, nvtx=False, samples=False))) as db, db:
        db.execute("DELETE FROM TARGET_INFO_CUDA_DEVICE")
        for process, gpus in enumerate(visible):
            rows = [(gpu, number, PID + process) for number, gpu in enumerate(gpus)]
            db.executemany("INSERT INTO TARGET_INFO_CUDA_DEVICE VALUES (?, ?, ?)", rows)
        for table, owner in (("RUNTIME", "globalTid"), ("KERNEL", "globalPid")) * (len(visible) - 1):
            db.executescript(f"""
                CREATE TEMP TABLE twin AS SELECT * FROM CUPTI_ACTIVITY_KIND_{table};
                UPDATE twin SET {owner} = {owner} + (1 << 24);
                INSERT INTO CUPTI_ACTIVITY_KIND_{table} SELECT * FROM twin; DROP TABLE twin""")
    return path


@pytest.mark.parametrize(
    ("visible", "active", "unused"),
    [
        ([[2], [1]], [(1, "B", 5), (2, "C", 5)], []),
        ([[1], [1]], [(0, "B", 10)], []),
        ([[2, 0]], [(0, "C", 5)], [(1, "A")]),
    ],
)
def test_nsys_says_which_gpu_a_number_is(tmp_path, visible, active, unused):
    report = analyze(export(tmp_path / "a.sqlite", visible))
    assert [(each.device, each.name, each.extent.linked_kernels) for each in report.devices] == active
    assert [(each.device, each.name) for each in report.unused_devices] == unused
