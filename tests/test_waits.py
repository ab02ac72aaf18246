"""Waits that are no plain sync: polling, ROCm's copies, and those of which the profiler kept a record."""

import gzip

import duckdb
import pytest

from tests import parts
from tests.chrome import call, event, ids, kernel, write
from tests.simulator import MS, US, Simulator
from whyidle.analyze import Trace, analyze

pytestmark = pytest.mark.slow


def share(report, scenario):
    return next(row.share for row in report.what_if if row.scenario == scenario)


def step_ns(report, scenario):
    return next(row.step_ns for row in report.what_if if row.scenario == scenario)


def taking_turns(wait):
    """The CPU prepares for 2 ms, and the GPU computes for 2 ms. `wait` comes after the launch."""
    sim = Simulator()
    for _ in range(5):
        with sim.step():
            with sim.frame("run.py(3): prepare"):
                sim.work(2 * MS)
            sim.op("aten::mm", 2 * MS)
            with sim.frame("run.py(9): wait"):
                wait(sim)
    return sim


@pytest.mark.parametrize(
    ("api", "sleep", "suffix"),
    [
        ("cudaEventQuery", 0, "sqlite"),
        ("cudaStreamQuery", 100 * US, "sqlite"),
        ("hipEventQuery", 300 * US, "json"),
    ],
)
def test_polling_is_a_sync(tmp_path, api, sleep, suffix):
    sim = taking_turns(lambda sim: sim.poll(sim.record_event(), api, sleep))
    report = analyze(sim.save(tmp_path / f"a.{suffix}"))
    (found,) = (each for each in report.findings if each.id == "sync")
    assert api in found.where and "once a step" in found.summary and found.share > 0.35
    assert step_ns(report, "no_syncs") == pytest.approx(2 * MS, rel=0.02)
    assert step_ns(report, "gpu_2x") == pytest.approx(3 * MS, rel=0.06)


def watchdog(sim):
    done, (main, now) = sim.record_event(), (sim.tid, sim.now)
    sim.tid = 9999
    sim.poll(done, sleep=300 * US)
    sim.tid, sim.now = main, now
    sim.work(2 * MS)


def allocator(sim):
    done = sim.record_event()
    with sim.scope("op", "aten::empty"):
        sim.poll(done)


def between_ops(sim):
    done = sim.record_event()
    while sim.call("cudaEventQuery", 1500).start < done:
        sim.op("aten::add", host=200 * US)


def never_answered(sim):
    for _ in range(5):
        sim.call("cudaEventQuery", 1500)
        sim.work(100 * US)


@pytest.mark.parametrize("asking", [watchdog, allocator, between_ops, never_answered])
def test_other_queries_are_no_wait(tmp_path, asking):
    report = analyze(taking_turns(asking).save(tmp_path / "a.json"))
    assert share(report, "no_syncs") == 0 and "sync" not in ids(report)


def rocm(api, kind, size, us, by="gpu_memcpy"):
    """Steps of a kernel of 2 ms, a copy that ROCm calls DtoD, and 2 ms of other code."""
    events, name = [], "Memcpy DtoD (Device -> Device)" if by == "gpu_memcpy" else "__amd_rocclr_copyBuffer"
    for step in range(5):
        at, first = step * (4020 + us), 10 * step + 1
        events += [event("user_annotation", f"ProfilerStep#{step}", at, 4020 + us)]
        events += [call(at, 5, first, "hipLaunchKernel"), kernel(at + 8, 2000, first)]
        events += [
            kernel(at + 2010, us, first + 1, name, cat=by, **({} if by == "kernel" else {"bytes": size}))
        ]
        if "Async" in api:
            events += [call(at + 10, 5, first + 1, api, kind=kind, bytes=size)]
            events += [call(at + 20, 1995 + us, first + 2, "hipStreamSynchronize")]
        else:
            events += [call(at + 10, 2005 + us, first + 1, api, kind=kind, bytes=size)]
    return events


@pytest.mark.parametrize(
    ("api", "kind", "by"),
    [
        ("hipMemcpyWithStream", "2", "gpu_memcpy"),
        ("hipMemcpyAsync", 2, "gpu_memcpy"),
        ("hipMemcpy", "2", "kernel"),
    ],
)
def test_a_small_read_on_rocm_is_a_sync(tmp_path, api, kind, by):
    report = analyze(write(tmp_path, rocm(api, kind, 4, 3, by)))
    assert "sync" in ids(report) and "transfer" not in ids(report)
    assert step_ns(report, "no_syncs") == pytest.approx(2 * MS, rel=0.02)


@pytest.mark.parametrize(
    ("kind", "by", "direction"),
    [
        ("1", "gpu_memcpy", "to"),
        ("2", "gpu_memcpy", "from"),
        ("1", "kernel", "to"),
    ],
)
def test_a_large_copy_on_rocm_goes_the_way_that_its_call_says(tmp_path, kind, by, direction):
    report = analyze(write(tmp_path, rocm("hipMemcpyWithStream", kind, 400 << 20, 20_000, by)))
    assert report.verdict.label == "transfer_bound"
    assert f"mostly {direction} the GPU" in report.findings[0].summary


def test_a_copy_within_a_rocm_gpu_is_no_transfer(tmp_path):
    report = analyze(write(tmp_path, rocm("hipMemcpyAsync", "3", 400 << 20, 20_000)))
    assert report.verdict.label == "gpu_bound"


def double_buffered(kernel_ns):
    """The CPU waits for the step before the last, which has long ended."""
    sim, events = Simulator(), []
    for _ in range(8):
        with sim.step():
            sim.work(3 * MS)
            sim.op("aten::mm", kernel_ns)
            events.append(sim.record_event())
            sim.work(1 * MS)
            sim.event_synchronize(events[max(len(events) - 2, 0)])
    return sim


def side_stream(host_ns):
    """The CPU waits for a short kernel on one stream, while a long one runs on another."""
    sim = Simulator()
    for _ in range(8):
        with sim.step():
            sim.op("aten::mm", 3 * MS)
            sim.op("aten::sum", 10 * US, stream=20)
            sim.work(host_ns)
            sim.stream_synchronize(stream=20)
            sim.work(host_ns)
    return sim


def prefetching(host_ns):
    """Each kernel waits for the copy of the step before, and not for the one that was just started."""
    sim = Simulator()
    earlier = sim.record_event(stream=20)
    for _ in range(8):
        with sim.step():
            sim.memcpy("HtoD", 48 << 20, pinned=True, stream=20)
            latest = sim.record_event(stream=20)
            sim.work(host_ns)
            sim.wait_event(earlier)
            sim.op("aten::mm", 2 * MS)
            sim.synchronize()
            earlier = latest
    return sim


@pytest.mark.parametrize("suffix", ["json", "sqlite"])
@pytest.mark.parametrize(
    ("recorded", "truth_ns"),
    [
        (double_buffered(900 * US), 2 * MS),
        (side_stream(3100 * US), 3100 * US),
        (prefetching(3 * MS), 3500 * US),
    ],
    ids=["an older event", "a side stream", "a stream's wait"],
)
@pytest.mark.thorough(after=2)
def test_a_record_says_what_a_call_waits_for(tmp_path, recorded, truth_ns, suffix):
    told, guessed = (analyze(recorded.save(tmp_path / f"a.{suffix}", syncs=kept)) for kept in (True, False))
    assert step_ns(told, "host_2x") == pytest.approx(truth_ns, rel=0.02)
    assert step_ns(guessed, "host_2x") > 1.1 * truth_ns


def test_a_stored_file_keeps_the_records(tmp_path):
    with Trace(side_stream(3100 * US).save(tmp_path / "a.json", syncs=True)) as trace:
        trace.save(tmp_path / "a.db")
    assert step_ns(analyze(tmp_path / "a.db"), "host_2x") == pytest.approx(3100 * US, rel=0.02)


def test_a_stored_file_from_before_such_records_opens(tmp_path):
    old = parts.ROOT / "tests/stored/simulated_format_2.duckdb.gz"
    (tmp_path / "old.db").write_bytes(gzip.decompress(old.read_bytes()))
    with duckdb.connect(tmp_path / "old.db", config={"autoinstall_known_extensions": False}) as stored:
        assert stored.execute("FROM whyidle").fetchall() == [(2,)]
    report = analyze(old)
    assert (report.verdict.label, report.devices[0].extent.linked_kernels) == ("launch_bound", 28)
