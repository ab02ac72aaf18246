"""Against the real Nsight Systems."""

import contextlib
import csv
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from collections import Counter

import pytest

from tests import parts
from whyidle.analyze import Trace, TraceError, analyze
from whyidle.analyze.readers.nsys import staging

pytestmark = pytest.mark.slow

PROGRAM = """
import nvtx, time
for _ in range(4):
    with nvtx.annotate("outer"):
        with nvtx.annotate("inner"):
            time.sleep(0.01)
nvtx.push_range("never closed")
"""


def stats(export, report):
    command = [parts.nsys(), "stats", "--quiet", "--format=csv", f"--report={report}", export]
    return list(csv.DictReader(subprocess.check_output(command, text=True).strip().splitlines()))


def summed(rows, key, *columns):
    """By name; nsys leaves some version suffixes on."""
    totals = Counter()
    for row in rows:
        for position, column in enumerate(columns):
            totals[re.sub(r"_v\d{4,5}$", "", row[key]), position] += int(row[column])
    return totals


@pytest.mark.parametrize("name", ["train_before_2gpu", "cpp_solver_rtx30", "lm_windows_rtx5000"])
def test_kernel_api_and_launch_figures_equal_nsys_stats(tmp_path, name):
    export = shutil.copyfile(parts.shared(f"corpus/nsys/{name}.sqlite"), tmp_path / "export.sqlite")
    with Trace(export) as trace:
        kernels = trace.sql("SELECT *, 1 AS calls FROM activities WHERE kind = 'kernel'")
        calls = trace.sql("SELECT *, 1 AS calls FROM spans WHERE kind = 'api'")
    for ours, report, count in (
        (kernels, "cuda_gpu_kern_sum", "Instances"),
        (calls, "cuda_api_sum", "Num Calls"),
    ):
        theirs = summed(stats(export, report), "Name", count, "Total Time (ns)")
        assert summed(ours.to_dict("records"), "name", "calls", "duration_ns") == theirs
    launches = stats(export, "cuda_kern_exec_sum")
    assert kernels.latency_ns.count() == sum(int(row["Count"]) for row in launches)
    queued = [row for row in launches if int(row["QCount"])]
    assert kernels.queue_ns.count() == sum(int(row["QCount"]) for row in queued)
    assert kernels.queue_ns.max() == max(int(row["QMax (ns)"]) for row in queued)
    assert kernels.queue_ns.sum() == pytest.approx(
        sum(float(r["QAvg (ns)"]) * int(r["QCount"]) for r in queued), rel=1e-4
    )


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nsys")
    flags = ["--trace=nvtx,osrt", "--sample=none", "--cpuctxsw=none", "--output=run"]
    subprocess.run(
        [parts.nsys(), "profile", *flags, sys.executable, "-c", PROGRAM],
        cwd=folder,
        check=True,
        capture_output=True,
    )
    return folder / "run.nsys-rep"


@pytest.mark.parametrize("name", ["run.nsys-rep", "renamed 100%.bin"])
def test_a_report_is_exported_through_nsys_to_a_temporary_place(recorded, tmp_path, monkeypatch, name):
    monkeypatch.setenv("PATH", f"{parts.nsys().parent}{os.pathsep}{os.environ['PATH']}")
    report = analyze(shutil.copyfile(recorded, tmp_path / name))
    assert {each.name: each.calls for each in report.ranges} == {"outer": 4, "inner": 4}
    assert 40e6 < report.window.duration_ns < 20e9  # the open range does not widen it
    assert "sleeping" in report.findings[0].summary
    assert os.listdir(tmp_path) == [name]


def test_without_nsys_the_error_gives_the_export_command(recorded, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(TraceError, match=r"nsys export --type=sqlite -o run\.sqlite run\.nsys-rep"):
        analyze(recorded)


def test_a_column_may_change_its_type_or_hold_bad_text_after_the_first_rows(tmp_path, monkeypatch):
    sample = parts.SAMPLES / "simulated_input_bound.sqlite"
    with contextlib.closing(sqlite3.connect(shutil.copy(sample, tmp_path / "odd"))) as export, export:
        export.execute("UPDATE StringIds SET value = CAST(x'ff' AS TEXT) || value WHERE value LIKE '%gemm%'")
        export.execute("UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET gridX = 'wide', gridY = 1.5 WHERE rowid > 100")
        export.execute("UPDATE ThreadNames SET nameId = NULL WHERE rowid = 1")
    monkeypatch.setattr(staging, "BATCH_ROWS", 50)
    odd, clean = analyze(tmp_path / "odd"), analyze(sample)
    assert odd.devices == clean.devices and odd.devices[0].extent.kernels > 100
    assert any(kernel.name.startswith("?ampere") for kernel in odd.kernels)
