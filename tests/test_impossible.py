"""Activities whose recorded end cannot be true are dropped. Those that truly overlap are kept."""

import pytest

from tests import parts
from tests.chrome import call, codes, kernel, loop, write
from tests.simulator import MS, programs
from whyidle.analyze import Trace, analyze

pytestmark = pytest.mark.slow

SYNC = "cudaDeviceSynchronize"
NCCL = "ncclDevKernel_AllReduce_Sum_f32_RING_LL"


@pytest.mark.parametrize(
    ("kind", "suffix", "item"),
    [
        ("kernel", "sqlite", True),
        ("memcpy", "json", True),
        ("kernel", "xplane.pb", True),
        ("kernel", "json", False),
    ],
)
def test_one_that_outlasts_its_stream_is_dropped(tmp_path, kind, suffix, item):
    sim = programs.tiny_model(10, item=item)
    [each for each in sim.activities if each.kind == kind][3].end += 1600 * MS
    report = analyze(sim.save(tmp_path / f"a.{suffix}"))
    extent = report.devices[0].extent
    assert extent.kernels + extent.memcpys + extent.memsets == len(sim.activities) - 1
    assert (report.verdict.label, codes(report)) == ("launch_bound", ["invalid_events"])
    assert "1 device event(s) with an impossible duration, of up to 1,600.0 ms" in report.warnings[0].message


@pytest.mark.parametrize(
    ("name", "turn", "us", "label", "window_us"),
    [
        ("bert_h100", -1, 1.6e6, "launch_bound", 4426),  # nothing follows it
        ("bert_mi300", 5, 2000, "launch_bound", 4007),
        ("vllm_graph_mi300", 200, 1.6e6, "gpu_bound", 10743),  # in a graph, with no device sync
    ],
)
@pytest.mark.thorough(after=1)
def test_in_a_real_trace_and_in_its_stored_file(tmp_path, name, turn, us, label, window_us):
    events = parts.torch_events(name)
    sorted((each for each in events if each.get("cat") == "kernel"), key=lambda e: e["ts"])[turn]["dur"] = us
    with Trace(write(tmp_path, events)) as trace:
        report = trace.report
        trace.save(tmp_path / "a.db")
    assert (report.verdict.label, report.window.duration_ns // 1000) == (label, window_us)
    assert codes(report).count("invalid_events") == 1
    stored = analyze(tmp_path / "a.db")
    assert (stored.devices, stored.warnings) == (report.devices, report.warnings)


TRUE_OVERLAPS = {
    "branches of a graph": [
        *(call(0, 5, 1, "cudaGraphLaunch"), kernel(10, 5000, 1), kernel(12, 50, 1), kernel(70, 50, 1)),
        *(call(20, 200, 2, "cudaMemcpy"), call(300, 4715, 3, SYNC)),
    ],
    "a dependent launch": [
        call(0, 5, 1),
        kernel(10, 500, 1),
        call(6, 3, 2),
        kernel(505, 3, 2),
        call(9, 505, 3, SYNC),
    ],
    "a collective on its own stream": [
        *(call(-9, 5, 99), kernel(0, 50_000, 99, NCCL, stream=20)),
        *(*loop(12), call(600, 5, 98, "cudaStreamSynchronize")),
    ],
    "a collective that shares a stream's number": [
        *(call(-9, 5, 99, "hipLaunchKernel"), kernel(0, 50_000, 99, NCCL)),
        *(*loop(12), call(600, 5, 98, "hipStreamSynchronize")),
    ],
    "a kernel on another GPU than the sync's": [
        *(call(-9, 5, 99), kernel(0, 50_000, 99, device=1)),
        *(*loop(12), call(600, 5, 100, SYNC)),
    ],
    "a GPU clock that is 800 us ahead": [call(0, 5, 1), kernel(810, 1000, 1), call(6, 1006, 2, SYNC)],
    "a long kernel that the host never waits for": [
        call(0, 5, 1),
        kernel(10, 2e6, 1),
        call(6, 3, 2),
        kernel(2e6 + 11, 3, 2),
    ],
}


@pytest.mark.parametrize("name", TRUE_OVERLAPS)
def test_what_may_be_true_is_kept(tmp_path, name):
    report = analyze(write(tmp_path, TRUE_OVERLAPS[name]))
    kernels = sum(each["cat"] == "kernel" for each in TRUE_OVERLAPS[name])
    assert sum(device.extent.kernels for device in report.devices) == kernels
    assert "invalid_events" not in codes(report)


def test_steps_under_one_long_kernel_do_not_empty_the_window(tmp_path):
    sim = programs.image_training(workers=True)
    sim.activities[1].stream, sim.activities[1].end = 20, sim.activities[1].start + 1000 * MS
    report = analyze(sim.save(tmp_path / "a.json"))
    assert (report.verdict.label, report.window.steps) == ("gpu_bound", 6)
