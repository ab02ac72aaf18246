"""The TensorFlow and JAX reader, by what it puts in the common tables."""

import gzip
import json
import random
import subprocess
from collections import Counter

import pytest

from tests import parts
from tests.simulator import programs
from tests.simulator.write_xplane import LINE_START_NS, Plane, message, space
from whyidle.analyze import readers
from whyidle.analyze.readers import xla
from whyidle.analyze.readers.xla import wire
from whyidle.analyze.storage.database import Database
from whyidle.analyze.storage.errors import TraceError

NAMES = "JOIN (SELECT DISTINCT * FROM raw_names) USING (name_id)"
SPANS = f"SELECT kind, name FROM raw_spans {NAMES} ORDER BY start_ns, end_ns DESC"
WORK = f"SELECT kind, name, bytes FROM raw_activities {NAMES} ORDER BY start_ns"
TIMES = "SELECT start_ns, end_ns, correlation FROM raw_activities ORDER BY ALL"
CODES = "SELECT code FROM raw_warnings"
PYTHON, STREAM = (1, "python"), (7, "Stream #7(Compute)")
T = LINE_START_NS


@pytest.fixture
def read(tmp_path):
    """Load a path, or a file with the given bytes, and return a function that queries the result."""
    opened = []

    def read(trace):
        if isinstance(trace, bytes):
            (tmp_path / "profile").write_bytes(trace)
            trace = tmp_path / "profile"
        opened.append(db := Database(threads=1))
        readers.load(db, trace)
        return lambda sql: db.connection.execute(sql).fetchall()

    yield read
    for db in opened:
        db.close()


@pytest.fixture(scope="module")
def dqn(tmp_path_factory):
    sim = programs.keras_dqn(steps=3)
    return sim, sim.save(tmp_path_factory.mktemp("xla") / "dqn.xplane.pb").read_bytes()


def in_turn(plane, line, events):
    for number, (name, stats) in enumerate(events):
        plane.add(line, name, T + 10 * number, T + 10 * number + 5, **stats)
    return plane


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_simulated_run_is_read_exactly(read, dqn, pack):
    sim, data = dqn
    ask = read(pack(data))
    assert ask(TIMES) == sorted((a.start, a.end, a.launch.correlation) for a in sim.activities)
    calls = [(s.start, s.end, s.correlation) for s in sim.spans if s.kind == "api"]
    assert ask("SELECT start_ns, end_ns, correlation FROM raw_spans WHERE kind = 'api' ORDER BY ALL") == calls
    assert {name for kind, name in ask(SPANS) if kind == "python"} == {
        s.name for s in sim.spans if s.kind == "python"
    }
    assert ask("FROM raw_devices ORDER BY ALL") == [(0, "Simulated GPU"), (1, "Simulated GPU")]
    assert {("format", "xplane"), ("simulated", "true")} <= set(ask("FROM raw_facts"))
    assert ask(CODES) == []


@pytest.mark.parametrize("run_bytes", [21, 300])
def test_where_a_long_line_is_cut_does_not_matter(read, dqn, monkeypatch, run_bytes):
    whole = read(dqn[1])
    monkeypatch.setattr(wire, "RUN_BYTES", run_bytes)
    cut = read(dqn[1])
    for query in (TIMES, "FROM raw_spans ORDER BY ALL", "FROM raw_threads"):
        assert cut(query) == whole(query)


HOST_EVENTS = [
    ("train", {"step_num": 0, "_r": 1}, "range", "TensorFlowStep#0"),
    ("whyidle.step", {"step_num": 4}, "range", "whyidle.step"),
    ("whyidle.input: env", {}, "range", "whyidle.input: env"),
    ("nn.Module: Dense", {}, "range", "nn.Module: Dense"),
    ("collect rollout", {"episode": 3}, "range", "collect rollout"),
    ("$env.py:37 step", {}, "python", "env.py(37): step"),
    ("$<frozen os>:674 __getitem__", {}, "python", "<frozen os>(674): __getitem__"),
    ("$time sleep", {}, "python", "<built-in function sleep>"),
    ("model/dense_1/MatMul:MatMul", {"display": "MatMul"}, "op", "MatMul"),
    ("_send_Const/_4_0:_Send", {"_src": "sendrecv_ops.cc"}, "op", "_Send"),
    ("EagerLocalExecute: IteratorGetNext", {}, "op", "IteratorGetNext"),
    ("EagerLocalExecute: __inference_train_7724", {}, "op", "__inference_train"),
    ("IteratorGetNextOp::DoCompute", {}, "op", "IteratorGetNextOp::DoCompute"),
    ("Iterator::Root::Prefetch", {"display": "Iterator::Prefetch"}, "op", "Iterator::Prefetch"),
    ("loop_fusion.12", {"hlo_op": "loop_fusion.12"}, "op", "loop_fusion"),
    ("cutlass_gemm", {"correlation_id": 1}, "api", "LaunchKernel"),
    ("hipModuleLaunchKernel", {"correlation_id": 2}, "api", "hipModuleLaunchKernel"),
    ("cuGraphLaunch (CudaGraph:5)", {"correlation_id": 3}, "api", "cuGraphLaunch"),
    ("MemcpyH2D", {"correlation_id": 4}, "api", "MemcpyH2D"),
    ("cuStreamSynchronize", {}, "api", "cuStreamSynchronize"),
]


def test_host_events_get_their_kind_and_a_name_that_groups(read):
    host = in_turn(Plane("/host:CPU"), PYTHON, [event[:2] for event in HOST_EVENTS])
    assert read(space([host]))(SPANS) == [event[2:] for event in HOST_EVENTS]


def test_an_unknown_name_is_the_frameworks_inside_an_op_and_the_users_outside(read):
    host = Plane("/host:CPU")
    host.add(PYTHON, "Prepare", T, T + 100)
    host.add(PYTHON, "EagerExecute", T + 10, T + 50)
    host.add(PYTHON, "Validate", T + 10, T + 20)
    host.add(PYTHON, "nn.Module: Dense", T + 30, T + 40)
    host.add(PYTHON, "MemoryAllocation", T + 45, T + 45)
    assert read(space([host]))(SPANS) == [
        ("range", "Prepare"),
        ("op", "EagerExecute"),
        ("op", "Validate"),
        ("range", "nn.Module: Dense"),
    ]


@pytest.mark.parametrize(("other_op_ns", "thread"), [(1000, 1), (30, 583)])
def test_calls_on_a_line_of_their_own_join_their_thread_if_it_is_plain_which(read, other_op_ns, thread):
    host = Plane("/host:CPU")
    host.add((1, "py_xla_execute/1"), "loop_fusion", T, T + 20)
    host.add((2, "py_xla_execute/2"), "loop_fusion", T, T + other_op_ns)
    host.add((583, "Host Threads/583"), "hipModuleLaunchKernel", T + 5, T + 15, correlation_id=1)
    assert read(space([host]))("SELECT tid FROM raw_spans WHERE kind = 'api'") == [(thread,)]


def test_device_work_is_named_and_derived_rows_are_not_work(read):
    events = [
        ("gemm", {"correlation_id": 1}),
        ("MemcpyH2D", {"memcpy_details": "kind_src:pageable kind_dst:device size:4096 dest:0 async:1"}),
        ("MemcpyD2H", {"memcpy_details": "size:8 dest:0 async:1"}),
        ("Memset", {"memset_details": "kind:device num_bytes:64 async:1"}),
        ("CudaGraphExec:3", {"correlation_id": 2}),
        ("MemoryResidency", {}),
    ]
    gpu = in_turn(Plane("/device:GPU:0"), STREAM, events)
    gpu.add((0xDEADBEEF, "Steps"), "0", T, T + 100)
    gpu.add((0xDEADBEEF + 3 - (1 << 32), "TensorFlow Ops"), "MatMul", T, T + 100, correlation_id=1)
    assert read(space([gpu]))(WORK) == [
        ("kernel", "gemm", None),
        ("memcpy", "Memcpy HtoD (Pageable -> Device)", 4096),
        ("memcpy", "Memcpy DtoH", 8),
        ("memset", "Memset (Device)", 64),
        ("graph", "CUDA graph", None),
    ]


def test_start_and_duration_are_each_rounded(read):
    gpu = in_turn(Plane("/device:GPU:0"), STREAM, [("gemm", {})])
    gpu.lines[STREAM] = [
        (4, message((1, 1), (2, 1600), (3, 2600))),
        (4, message((1, 1), (2, 9400), (3, 400))),
    ]
    assert read(space([gpu]))(TIMES) == [(T + 2, T + 5, None), (T + 9, T + 9, None)]


def test_what_the_profile_lacks_is_said(read):
    host = in_turn(Plane("/host:CPU"), PYTHON, [("EagerExecute", {})])
    tpu = in_turn(Plane("/device:TPU:0"), (1, "XLA Ops"), [("fusion", {})])
    assert read(space([host], warnings=["Detected GPU events dropped on a"]))(CODES) == [("events_dropped",)]
    assert read(space([host]) + message((2, "CUPTI failed")))(CODES) == [("profiler_error",)]
    assert read(space([host, tpu]))(CODES) == [("unknown_events",)]


def test_a_truncated_file_gives_its_whole_planes(read, dqn):
    sim, data = dqn
    ask = read(data[: data.index(b"/device:GPU:1")])
    assert (len(ask(TIMES)), ask(CODES)) == (len(sim.activities), [("truncated",)])
    with pytest.raises(TraceError, match="ends before"):
        read(data[:200])


@pytest.mark.parametrize("seed", range(25))
def test_a_damaged_file_is_read_or_refused(read, dqn, seed):
    choose, data = random.Random(seed), bytearray(dqn[1])
    for _ in range(choose.choice([1, 1, 3, 20])):
        data[choose.randrange(20, len(data))] = choose.randrange(256)
    try:
        assert ("format", "xplane") in read(bytes(data))("FROM raw_facts")
    except TraceError as error:
        assert "again" in str(error)


@pytest.mark.parametrize("head", [b"", b"\n", b'\n{"traceEvents": []}', b"\n[\n{}]", b"\n\n<html>"])
def test_text_is_not_taken_for_an_xplane(head):
    assert not xla.FIRST_PLANE.match(head)


def json_profile():
    def meta(kind, pid, name, **tid):
        return {"ph": "M", "pid": pid, **tid, "name": kind, "args": {"name": name}}

    def event(pid, tid, ts, name, **args):
        return {"ph": "X", "pid": pid, "tid": tid, "ts": ts, "dur": 1.5, "name": name, "args": args}

    events = [
        meta("process_name", 3, "/device:GPU:2"),
        meta("process_name", 701, "/host:CPU"),
        meta("thread_name", 3, "Stream #14(Compute)", tid=14),
        meta("thread_name", 701, "python", tid=5),
        event(701, 5, 1, "train 7", step_num="7", _r="1", long_name="train"),
        event(701, 5, 3, "MatMul", long_name="dense/MatMul:MatMul"),
        event(701, 5, 5, "gemm", correlation_id="9"),
        event(3, 14, 8.001, "gemm", correlation_id="9"),
        event(3, 14, 10, "MemcpyH2D", memcpy_details="kind_src:pinned kind_dst:device size:16"),
        event(3, 0xDEADBEEF, 8, "7"),
        {},
    ]
    return json.dumps({"displayTimeUnit": "ns", "metadata": {"highres-ticks": True}, "traceEvents": events})


def test_trace_json_means_the_same(read):
    ask = read(gzip.compress(json_profile().encode()))
    assert ask(SPANS) == [("range", "TensorFlowStep#7"), ("op", "MatMul"), ("api", "LaunchKernel")]
    assert ask(WORK) == [("kernel", "gemm", None), ("memcpy", "Memcpy HtoD (Pinned -> Device)", 16)]
    assert ask(TIMES) == [(8001, 9501, 9), (10_000, 11_500, None)]
    assert ask("SELECT DISTINCT device FROM raw_activities") == [(2,)]
    assert (ask("FROM raw_facts"), ask(CODES)) == ([("format", "xla-json")], [])


def test_trace_json_that_is_full_has_lost_events(read, monkeypatch):
    monkeypatch.setattr(xla, "JSON_EVENT_CAPS", (6,))
    assert read(json_profile().encode())(CODES) == [("events_dropped",)]


@pytest.mark.parametrize("name", ["tensorflow_8gpu", "jax_8xmi300", "jax_legacy_mi300"])
def test_real_profiles_have_their_known_work_and_launches(read, name):
    corpus, name = parts.shared("corpus"), f"xla/{name}.xplane.pb"
    expected = json.loads((corpus / "expected.json").read_text(encoding="utf-8"))[name]["extent"]
    found = read(corpus / name)(
        """SELECT device, count(*) FILTER (kind = 'kernel'), count(*) FILTER (kind = 'memcpy'),
            max(end_ns) - min(start_ns),
            count(*) FILTER (kind = 'kernel' AND correlation IN (SELECT correlation FROM raw_spans))
        FROM raw_activities GROUP BY 1 ORDER BY 1"""
    )
    keys = ("device", "kernels", "memcpys", "span_ns", "linked_kernels")
    assert found == [tuple(device[key] for key in keys) for device in expected]


RECORD = """
import sys, tensorflow as tf
batches = iter(tf.data.Dataset.from_tensors(tf.ones((4, 4))).repeat())
with tf.profiler.experimental.Profile(sys.argv[1]):
    for step in range(3):
        with tf.profiler.experimental.Trace("train", step_num=step, _r=1):
            x = next(batches)
            with tf.profiler.experimental.Trace("my layer"):
                tf.matmul(x, x)
"""


@pytest.mark.slow
@pytest.mark.thorough
def test_a_profile_recorded_by_real_tensorflow(read, tmp_path):
    command = [parts.python_with("tensorflow"), "-c", RECORD, tmp_path / "log"]
    subprocess.run(command, check=True, capture_output=True, timeout=300)
    spans = Counter(read(next((tmp_path / "log").rglob("*.xplane.pb")))(SPANS))
    ranges = {name: count for (kind, name), count in spans.items() if kind == "range"}
    assert ranges == {"my layer": 3, **{f"TensorFlowStep#{step}": 1 for step in range(3)}}
    assert spans["op", "IteratorGetNextOp::DoCompute"] == 3
    assert spans["op", "MatMul"] >= 3
