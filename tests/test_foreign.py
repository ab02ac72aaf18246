"""Other profilers' files are refused by name. Other accelerators' traces get no verdict about a GPU."""

import csv
import json
import sqlite3
from contextlib import closing

import pytest

from tests import parts
from tests.chrome import codes, event, loop, text, write
from tests.packing import COMPRESS, zipped
from tests.simulator.write_xplane import LINE_START_NS, Plane, message, space
from whyidle.analyze import TraceError, analyze
from whyidle.batch.inputs import Inputs

pytestmark = pytest.mark.slow


def database(*tables):
    with closing(sqlite3.connect(":memory:")) as db:
        for table in tables:
            db.execute(f"CREATE TABLE {table} (id)")
        return db.serialize()


def as_json(content):
    return json.dumps(content, indent=1).encode()


PROCESS = {"name": "process_name", "ph": "M", "pid": 0, "args": {"name": "Allocators"}}
ROCPROF = {"ph": "X", "name": "k", "pid": 6, "tid": 0, "ts": 1, "dur": 2, "args": {"BeginNs": "1000"}}
PACKETS = [message((8, 1000 + n), (10, 1), (11, message((9, 1), (11, 7), (23, "step")))) for n in range(9)]
FILES = {
    "timeline.json": ("TensorFlow 1", as_json({"traceEvents": [PROCESS, event("Op", "MatMul", 0, 5)]})),
    "results.json": ("rocprofv3", as_json({"rocprofiler-sdk-tool": [{"metadata": {"pid": 1}}]})),
    "kernel_trace.csv": (
        "rocprofv3",
        b'"Kind","Agent_Id","Kernel_Name","Correlation_Id"\n"KERNEL",1,"k",1\n',
    ),
    "hip_api_trace.csv": ("rocprofv3", b'"Domain","Function","Process_Id","Correlation_Id"\n"HIP","f",1,1\n'),
    "results.db": ("rocpd", database("rocpd_string", "rocpd_op")),
    "rocprof.json": ("rocprof.", as_json({"traceEvents": [ROCPROF]})),
    "rocprof.csv": ("rocprof.", b'"Index","KernelName","gpu-id"\n0,"k",0\n'),
    "profile.nvvp": ("nvprof", database("StringTable", "CUPTI_ACTIVITY_KIND_RUNTIME")),
    "nvprof.log": ("nvprof", b"[setup] done\n==4321== NVPROF is profiling process 4321, command: ./a.out\n"),
    "kernel.ncu-rep": ("Nsight Compute", b"NVR\0\x02\0\0\0\x08\x02"),
    "ncu.log": ("Nsight Compute", b"==PROF== Connected to process 4321 (a.out)\n"),
    "results.pftrace": ("Perfetto", message(*[(1, packet) for packet in PACKETS])),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("pack", [bytes, COMPRESS["xz"]], ids=["plain", "xz"])
def test_the_refusal_names_the_format_and_the_way_out(tmp_path, name, pack):
    title, content = FILES[name]
    (tmp_path / "file").write_bytes(pack(content))
    with pytest.raises(TraceError) as refusal:
        analyze(tmp_path / "file")
    said = str(refusal.value).replace(str(tmp_path), "")
    assert title in said and "`whyidle run -- " in said


@pytest.mark.parametrize("name", ["timeline.json", "results.json", "profile.nvvp"])
def test_also_in_an_archive(tmp_path, name):
    title, content = FILES[name]
    (tmp_path / "out.zip").write_bytes(zipped({name: content}))
    with pytest.raises(TraceError, match=title):
        analyze(tmp_path / "out.zip")


@pytest.mark.parametrize("names", [("kernel_trace.csv", "hip_api_trace.csv"), ("results.json",)])
def test_also_in_the_profilers_folder(tmp_path, names):
    for name in names:
        (tmp_path / name).write_bytes(FILES[name][1])
    with pytest.raises(TraceError, match="rocprofv3"):
        analyze(tmp_path)


@pytest.mark.parametrize("name", ["results.json", "results.db"])
def test_a_batch_finds_such_a_file_in_a_folder(tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name][1])
    assert Inputs([str(tmp_path)]).traces == [tmp_path / name]


def test_in_a_batch_each_is_a_failed_row_with_its_name(tmp_path):
    for name, (_, content) in FILES.items():
        (tmp_path / name).write_bytes(content)
    assert parts.whyidle("batch", *FILES, "-o", "out", "--jobs", 1, cwd=tmp_path).returncode == 1
    with (tmp_path / "out/summary.csv").open(encoding="utf-8") as summary:
        rows = {row["path"].replace("\\", "/").rpartition("/")[2]: row for row in csv.DictReader(summary)}
    assert {name for name, row in rows.items() if FILES[name][0] in row["error"]} == set(FILES)


def test_a_trace_that_only_mentions_such_words_is_read(tmp_path):
    events = [event("user_annotation", "BeginNs", 0, 5, BeginNs=3), event("Op", "MatMul", 0, 5), *loop(9)]
    assert analyze(write(tmp_path, events)).devices[0].extent.kernels == 9


def other_torch(folder, prefix, work):
    calls = [event(f"{prefix}_runtime", "enqueue", 50 * i + 20, 5, correlation=i + 1) for i in range(9)]
    work = [event(work, "gemm", 50 * i + 28, 4, tid=7, device=0, correlation=i + 1) for i in range(9)]
    return write(folder, loop(9)[::3] + calls + work, deviceProperties=[{"id": 0, "name": "Accelerator"}])


def tpu(folder):
    host, device = Plane("/host:CPU"), Plane("/device:TPU:0")
    for at in range(LINE_START_NS, LINE_START_NS + 900, 100):
        host.add((1, "python"), "PjitFunction(step)", at, at + 50)
        device.add((2, "XLA Ops"), "fusion.1", at + 60, at + 90)
    (folder / "a.xplane.pb").write_bytes(space([host, device]))
    return folder / "a.xplane.pb"


@pytest.mark.parametrize(
    ("title", "make"),
    [
        ("MTIA", lambda folder: other_torch(folder, "mtia", "mtia_ccp_events")),
        ("XPU", lambda folder: other_torch(folder, "xpu", "kernel")),
        ("TPU", tpu),
    ],
)
def test_another_accelerator_gets_no_verdict(tmp_path, title, make):
    report = analyze(make(tmp_path))
    assert (report.verdict.label, codes(report)) == ("inconclusive", ["unknown_events"])
    assert title in report.verdict.headline
    assert (report.findings, report.unused_devices) == ([], [])


def test_a_gpu_beside_another_accelerator_is_judged(tmp_path):
    (tmp_path / "a.json").write_text(
        text([*loop(20), event("mtia_runtime", "enqueue", 3, 1)]), encoding="utf-8"
    )
    assert analyze(tmp_path / "a.json").verdict.label == "launch_bound"
