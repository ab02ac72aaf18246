"""A few intervals in, a literal answer out."""

from collections import Counter

import numpy as np
import pytest

from tests.chrome import call, event, kernel, loop, write
from whyidle.analyze import Trace, TraceError, analyze
from whyidle.analyze.events import intervals


def rows(tmp_path, events, query, **options):
    with Trace(write(tmp_path, events), **options) as trace:
        return [tuple(row) for row in trace.sql(query).itertuples(index=False)]


def test_each_gap_is_split_by_the_launch_that_ends_it(tmp_path):
    events = [
        *(call(0, 2, 1), kernel(5, 5, 1)),
        *(call(3, 2, 2), kernel(12, 3, 2)),  # queued
        *(call(20, 2, 3), kernel(26, 0, 3)),  # late; ends a gap though it has no length
        kernel(30, 2),  # unlinked
        *(
            kernel(40, 9, stream=8),
            call(37, 1, 5),
            kernel(40, 1, 5, stream=9),
            call(35, 1, 4),
            kernel(40, 1, 4),
        ),
    ]
    query = "SELECT start_ns, queued_ns, host_late_ns, launch_ns, unlinked_ns FROM gaps ORDER BY 1"
    assert rows(tmp_path, events, query) == [
        (10_000, 2000, 0, 0, 0),
        (15_000, 0, 5000, 6000, 0),
        (26_000, 0, 0, 0, 4000),
        (32_000, 0, 3000, 5000, 0),
    ]


def test_the_outermost_call_is_the_launch(tmp_path):
    events = [call(0, 10, 1), call(2, 5, 1, "cuLaunchKernel"), kernel(12, 1, 1)]
    assert rows(tmp_path, events, "SELECT latency_ns, queue_ns FROM activities") == [(12_000, 2000)]


def test_latency_has_three_parts(tmp_path):
    events = [call(0, 1, 1), kernel(2, 18, 1), call(4, 3, 2), kernel(22, 1, 2)]
    query = "SELECT in_call_ns, behind_work_ns, on_idle_device_ns FROM activities WHERE correlation = 2"
    assert rows(tmp_path, events, query) == [(3000, 13_000, 2000)]


def test_a_step_ends_with_the_work_it_launched_from_any_thread(tmp_path):
    events = [
        kernel(0, 15),  # launched before the recording
        event("user_annotation", "ProfilerStep#0", 5, 10),
        *(call(6, 1, 1), kernel(15, 10, 1), call(10, 1, 2, tid=2), kernel(25, 10, 2)),
        event("user_annotation", "ProfilerStep#1", 15, 35),
        *(call(16, 1, 3), kernel(35, 5, 3)),
    ]
    query = "SELECT start_ns, end_ns, busy_ns FROM steps ORDER BY step"
    assert rows(tmp_path, events, query) == [(15_000, 35_000, 20_000), (35_000, 50_000, 5000)]


def test_host_overhead_leaves_out_blocked_time_and_child_ops(tmp_path):
    events = [
        event("cpu_op", "aten::outer", 0, 100),
        event("cpu_op", "aten::mm", 2, 10),
        *(call(4, 5, 1), kernel(10, 70, 1)),
        call(20, 62, 2, "cudaStreamSynchronize"),
    ]
    ops = {op.name: op for op in analyze(write(tmp_path, events)).ops}
    outer, inner = ops["aten::outer"], ops["aten::mm"]
    assert (outer.host_ns, outer.self_host_ns, outer.blocked_ns, outer.device_ns) == (
        38_000,
        28_000,
        62_000,
        70_000,
    )
    assert (inner.host_ns, inner.self_host_ns, inner.idle_ns) == (10_000, 10_000, 8000)


def test_a_recursive_op_counts_its_time_once(tmp_path):
    [op] = analyze(write(tmp_path, [event("cpu_op", "aten::a", 0, 10), event("cpu_op", "aten::a", 2, 5)])).ops
    assert (op.calls, op.host_ns, op.self_host_ns) == (2, 10_000, 10_000)


def test_a_frame_does_not_count_its_module_as_self_time(tmp_path):
    events = [
        event("python_function", "a.py(1): f", 0, 100),
        event("python_function", "nn.Module: Net_0", 10, 80),
        event("python_function", "a.py(5): forward", 11, 78),
        event("python_function", "nn.Module: Linear_0", 20, 30),
        *(event("cpu_op", "aten::a", 0, 0), event("cpu_op", "aten::b", 100, 0)),
    ]
    report = analyze(write(tmp_path, events))
    assert {f.name: f.self_host_ns for f in report.functions} == {
        "a.py(1): f": 20_000,
        "a.py(5): forward": 48_000,
    }
    assert {m.name: m.self_host_ns for m in report.modules} == {
        "nn.Module: Net_0": 50_000,
        "nn.Module: Linear_0": 30_000,
    }


def test_a_call_that_sticks_out_of_its_op_still_belongs_to_it(tmp_path):
    events = [event("cpu_op", "aten::mm", 1, 10), call(0.7, 6, 1), kernel(8, 4, 1)]
    assert analyze(write(tmp_path, events)).ops[0].device_ns == 4000


def test_queue_depth_counts_what_is_launched_and_not_started(tmp_path):
    events = [
        call(0, 1, 1),
        call(2, 1, 2),
        call(4, 1, 3),
        kernel(3, 7, 1),
        kernel(10, 1, 2),
        kernel(11, 1, 3),
    ]
    assert [
        depth for (depth,) in rows(tmp_path, events, "SELECT depth FROM queue_depth ORDER BY time_ns")
    ] == [1, 2, 1, 2, 1, 0]


def test_a_chosen_window_cuts_kernels_and_gaps(tmp_path):
    report = analyze(write(tmp_path, loop(10)), start_ns=30_000, end_ns=129_000)
    assert (report.window.duration_ns, report.devices[0].busy_ns, report.devices[0].idle_ns) == (
        99_000,
        7000,
        92_000,
    )
    assert report.devices[0].extent.kernels == 10


def test_a_named_range_can_be_the_step(tmp_path):
    path = write(tmp_path, loop(6) + [event("user_annotation", f"batch {i}", 100 * i, 100) for i in range(3)])
    window = analyze(path, step="batch").window
    assert (window.steps, window.step_ns) == (3, 100_000)
    with pytest.raises(TraceError, match="batch 0"):
        analyze(path, step="epoch")


def test_launches_recorded_into_a_graph_are_not_missing_kernels(tmp_path):
    captured = [call(600 + 10 * i, 5, 100 + i) for i in range(10)]
    marks = [call(590, 1, 98, "cudaStreamBeginCapture"), call(700, 1, 99, "cudaStreamEndCapture")]
    assert [w.code for w in analyze(write(tmp_path, loop(10) + captured)).warnings] == [
        "device_events_missing"
    ]
    assert analyze(write(tmp_path, loop(10) + captured + marks)).warnings == []


@pytest.mark.parametrize("seed", range(5))
def test_interval_algebra_agrees_with_brute_force(seed):
    random = np.random.default_rng(seed)
    starts = np.sort(random.integers(0, 200, 80))
    ends = starts + random.integers(0, 60, 80)
    parent = intervals.parents(ends)
    assert parent.tolist() == [
        max((j for j in range(i) if ends[j] >= ends[i]), default=-1) for i in range(80)
    ]
    times = np.arange(-1, 270)
    open_at = [max((j for j in range(80) if starts[j] <= t < ends[j]), default=-1) for t in times]
    assert intervals.innermost(starts, ends, parent, times).tolist() == open_at
    [(interval, _, low, high)] = intervals.cut(intervals.boundaries(times[::7]), starts, ends)
    assert intervals.totals(interval, high - low, 80).tolist() == (ends - starts).tolist()


def test_a_wait_for_gloos_thread_is_communication(tmp_path):
    events = [
        event("cpu_op", "aten::mm", 0, 10),
        event("user_annotation", "gloo:all_reduce", 10, 5000, tid=2),
    ]
    report = analyze(write(tmp_path, [*events, event("cpu_op", "aten::add_", 5010, 10)]))
    assert Counter(report.host.causes) == Counter(communication=5_000_000, dispatch=20_000)


def test_an_op_that_once_lost_its_core_is_not_arithmetic(tmp_path):
    def causes(slow):
        ends = np.cumsum([3000 if i < slow else 5 for i in range(400)]).tolist()
        events = [event("cpu_op", "aten::mm", a, b - a - 1) for a, b in zip([0, *ends], ends, strict=False)]
        return set(+Counter(analyze(write(tmp_path, events), start_ns=0).host.causes))

    assert (causes(slow=2), causes(slow=100)) == ({"dispatch"}, {"dispatch", "host_code"})


def test_one_of_two_phases_is_not_taken_for_the_steps(tmp_path):
    """An agent plays, launching little, and then trains. The playing is not start-up."""
    play = [
        each
        for i in range(40)
        for each in (call(5000 * i, 5, 1000 + i), kernel(5000 * i + 8, 4, 1000 + i, f"p{i}"))
    ]
    train = [each | {"ts": each["ts"] + 200_000} for each in loop(60)]
    train += [
        event("user_annotation", "Optimizer.step#SGD.step", 200_000 + 500 * i + 490, 5) for i in range(6)
    ]
    report = analyze(write(tmp_path, play + train))
    assert (report.window.steps, report.verdict.label) == (None, "host_code_bound")
