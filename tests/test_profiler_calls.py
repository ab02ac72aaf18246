"""The profiler's own start and stop are not the program."""

import pytest

from tests.chrome import call, event, kernel, write
from tests.parts import shared
from whyidle.analyze import Trace

SECOND = 1_000_000
CALLS = {
    "torch": ("torch/profiler/profiler.py(1): __enter__", "torch/profiler/profiler.py(9): __exit__"),
    "tensorflow": ("profiler_v2.py(1): start", "profiler_v2.py(9): stop"),
    "jax": ("/env/site-packages/jax/_src/profiler.py(1): start_trace", "profiler.py(9): stop_trace"),
}


def busy(at):
    """40 kernels of 1 ms, back to back. The first op begins 30 us before them."""
    events = []
    for i in range(40):
        events += [event("cpu_op", f"op{i}", at + 50 * i, 30), call(at + 50 * i + 20, 5, i + 1)]
        events += [kernel(at + 30 + 1000 * i, 1000, i + 1, name=f"k{i}")]
    return events


@pytest.mark.parametrize("framework", CALLS)
def test_they_are_outside_the_window_with_all_that_they_call(tmp_path, framework):
    start, stop = CALLS[framework]
    events = [event("python_function", start, 0, SECOND), event("cpu_op", "CollectGarbage", 10, 5)]
    events += [call(100, 50, 99, "cudaGetDeviceCount"), *busy(SECOND + 100)]
    events += [
        event("python_function", stop, 2 * SECOND, SECOND),
        event("cpu_op", "Flush", 3 * SECOND - 9, 5),
    ]
    with Trace(write(tmp_path, events)) as trace:
        assert trace.report.window.duration_ns == 40_030_000
        assert trace.report.verdict.label == "gpu_bound"


def test_a_start_in_the_middle_is_the_profilers_time(tmp_path):
    events = [*busy(0), event("python_function", CALLS["jax"][0], 41_000, SECOND)]
    events += [event("python_function", "importer.py(1): load", 42_000, SECOND - 2000)]
    events += [call(2 * SECOND, 5, 100), kernel(2 * SECOND + 9, 5, 100)]
    with Trace(write(tmp_path, events)) as trace:
        assert trace.report.window.duration_ns == (2 * SECOND + 14) * 1000
        assert trace.report.devices[0].causes["profiler"] == SECOND * 1000


def test_a_start_that_the_tracer_left_open_does_not_swallow_the_program(tmp_path):
    events = [event("python_function", CALLS["torch"][0], 0, 2 * SECOND), *busy(SECOND)]
    events += [
        event("python_function", "env.py(1): simulate", 20, SECOND - 30),
        event("cpu_op", "first", 5, 5),
    ]
    with Trace(write(tmp_path, events)) as trace:
        assert trace.report.verdict.label == "host_code_bound"
        assert trace.report.findings[0].place.function == "simulate"


def test_a_real_jax_profiler_that_takes_ten_seconds_to_start():
    with Trace(shared("reported") / "profiler_start.xplane.pb") as trace:
        assert trace.report.window.duration_ns < 14_000_000
        assert trace.report.verdict.label == "gpu_bound"
        assert not {"host_code", "warmup"} & {finding.id for finding in trace.report.findings}
