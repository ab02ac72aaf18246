"""Time that a trace cannot see into: lost GPU records, and work that was launched before the recording."""

import pytest

from tests import parts
from tests.chrome import call, codes, ids, loop, write
from tests.simulator import MS, US, Simulator
from whyidle.analyze import Trace, analyze

pytestmark = pytest.mark.slow

MISSING = "device_events_missing"
ON_GPU = ("kernel", "gpu_memcpy", "gpu_memset")


def run(marked=True, sync=True, kernel=500 * US, last=0, load=0, streams=1, sim=None):
    """Eight steps of twenty kernels. By default each step keeps the GPU busy, for 10 ms."""
    sim = sim or Simulator()
    for _ in range(8):
        with sim.step(marked):
            if load:
                with sim.loader():
                    sim.work(load)
            for number in range(20):
                sim.op(f"aten::op{number % 7}", kernel, stream=7 + number % streams)
            if last:
                sim.op("aten::mm", last)
            if sync:
                sim.synchronize()
    return sim


def without(sim, numbers):
    lost = [sim.activities[number] for number in numbers]
    return sim.lose(lambda activity: activity in lost)


def is_long(activity):
    return activity.end - activity.start > MS


@pytest.mark.parametrize(
    ("lost", "sync", "suffix"),
    [
        (range(50), True, "json"),
        (range(50), False, "sqlite"),
        (range(110, 160), True, "sqlite"),
        (range(110, 160), False, "json"),
    ],
)
def test_steps_at_an_edge_whose_records_are_lost_are_left_out(tmp_path, lost, sync, suffix):
    report = analyze(without(run(sync=sync), lost).save(tmp_path / f"a.{suffix}"))
    assert (
        report.window.description
        == "5 steps from the step marks, without 3 steps whose GPU records were lost"
    )
    assert report.window.step_ns == pytest.approx(10 * MS, rel=0.01)
    assert (report.verdict.label, codes(report)) == ("gpu_bound", [MISSING])


@pytest.mark.parametrize("sync", [True, False])
def test_lost_first_steps_with_no_marks_are_no_start_up(tmp_path, sync):
    report = analyze(without(run(False, sync), range(50)).save(tmp_path / "a.json"))
    assert (report.verdict.label, ids(report)) == ("gpu_bound", [MISSING])


@pytest.mark.parametrize(("marked", "sync"), [(True, True), (False, False)])
def test_a_long_loss_in_the_middle_is_unexplained_and_not_a_stall(tmp_path, marked, sync):
    report = analyze(without(run(marked, sync), range(50, 110)).save(tmp_path / "a.json"))
    assert report.devices[0].causes["unknown"] == pytest.approx(30 * MS, rel=0.02)
    assert (report.verdict.label, ids(report)) == ("inconclusive", [MISSING])
    assert "lacks the GPU's records for 38% of the time" in report.verdict.headline


def test_a_short_loss_stays_unexplained_with_the_true_step(tmp_path):
    report = analyze(without(run(), range(62, 78)).save(tmp_path / "a.sqlite"), step_time_ns=10_030 * US)
    assert (report.verdict.label, ids(report), codes(report)) == ("gpu_bound", [], [MISSING])
    assert report.unprofiled.causes["unknown"] == pytest.approx(1 * MS, rel=0.05)


@pytest.mark.parametrize("sync", [True, False])
def test_a_few_long_kernels_weigh_by_their_time(tmp_path, sync):
    report = analyze(run(sync=sync, kernel=20 * US, last=20 * MS).lose(is_long).save(tmp_path / "a.json"))
    assert (report.verdict.label, codes(report)) == ("inconclusive", [MISSING])
    assert not any(finding.saving_ns for finding in report.findings)


def test_many_short_kernels_weigh_by_their_time(tmp_path):
    sim = run(kernel=20 * US, last=20 * MS).lose(lambda activity: not is_long(activity))
    report = analyze(sim.save(tmp_path / "a.json"))
    assert (report.verdict.label, codes(report)) == ("gpu_bound", [MISSING])


@pytest.mark.parametrize(
    ("program", "turn", "label"),
    [
        ({"load": 30 * MS}, 0, "input_bound"),
        ({"load": 30 * MS, "sync": False}, 19, "input_bound"),
        ({"kernel": 3 * US}, 10, "launch_bound"),
    ],
)
def test_one_lost_launch_a_step_changes_nothing(tmp_path, program, turn, label):
    report = analyze(without(run(**program), range(turn, 160, 20)).save(tmp_path / "a.json"))
    assert (report.verdict.label, report.window.steps) == (label, 8)


def test_a_cause_far_longer_than_the_lost_work_still_stands(tmp_path):
    report = analyze(run(kernel=20 * US, last=20 * MS, load=60 * MS).lose(is_long).save(tmp_path / "a.json"))
    assert (report.verdict.label, codes(report)) == ("input_bound", [MISSING])
    assert report.findings[0].share == pytest.approx(60 / 80.4, abs=0.01)


def graphs(pause=0):
    sim = Simulator()
    for step in range(5):
        with sim.step():
            launch = sim.launch_graph([(f"k{number}", 500 * US) for number in range(19)]).launch
            sim.enqueue("kernel", "last", 500 * US, launch, delay=pause * (step == 2))
            sim.synchronize()
    return sim


def test_kernels_lost_from_a_graph_are_no_stall(tmp_path):
    report = analyze(without(graphs(), [*range(22, 38), *range(62, 78)]).save(tmp_path / "a.json"))
    assert report.devices[0].causes["unknown"] == pytest.approx(16 * MS, rel=0.01)
    assert (report.verdict.label, codes(report)) == ("inconclusive", [MISSING])


def test_a_pause_in_a_whole_graph_is_a_stall(tmp_path):
    report = analyze(graphs(pause=40 * MS).save(tmp_path / "a.json"))
    assert (report.verdict.label, codes(report)) == ("device_wait", [])


@pytest.mark.parametrize(
    ("marked", "labels"), [(True, ["gpu_bound"]), (False, ["gpu_bound", "inconclusive"])]
)
def test_a_full_buffer_ends_calls_and_kernels_while_ops_go_on(tmp_path, marked, labels):
    sim = run(marked)
    full = sim.activities[70].launch.end
    sim.lose(lambda activity: activity.launch.end > full)
    sim.spans = [span for span in sim.spans if span.kind != "api" or span.end <= full]
    report = analyze(sim.save(tmp_path / "a.json"))
    assert report.verdict.label in labels
    assert report.warnings[0].message.startswith("89 of 160 kernel launches have no kernel")


def test_a_program_that_turns_to_the_cpu_has_lost_nothing(tmp_path):
    sim = run(marked=False)
    for number in range(40):
        sim.op(f"aten::op{number % 7}", host=1 * MS)
    assert codes(analyze(sim.save(tmp_path / "a.json"))) == []


def behind(streams=1):
    """The GPU has 200 ms of work from before the recording."""
    sim = Simulator()
    for stream in range(streams):
        sim.enqueue("kernel", "earlier", 200 * MS, None, stream=7 + stream)
    return sim.lose(lambda activity: True)


@pytest.mark.parametrize(
    ("marked", "sync", "streams"), [(True, True, 2), (False, True, 1), (False, False, 2)]
)
def test_earlier_work_is_no_stall_and_no_start_up(tmp_path, marked, sync, streams):
    report = analyze(run(marked, sync, streams=streams, sim=behind(streams)).save(tmp_path / "a.json"))
    assert (report.verdict.label, ids(report), codes(report)) == ("gpu_bound", [], [])
    assert report.window.start_ns >= 200 * MS


@pytest.mark.parametrize("wait", [Simulator.synchronize, Simulator.item])
def test_a_first_wait_for_earlier_work_is_not_the_programs_sync(tmp_path, wait):
    sim = behind()
    with sim.step():
        wait(sim)
        run(marked=False, sync=False, sim=sim)
    report = analyze(sim.save(tmp_path / "a.json"))
    assert report.verdict.label == "gpu_bound"
    assert report.window.duration_ns == pytest.approx(80 * MS, rel=0.01)


def test_a_wait_for_earlier_work_is_no_gain_from_fewer_syncs(tmp_path):
    report = analyze(run(load=30 * MS, sim=behind()).save(tmp_path / "a.json"))
    assert (report.verdict.label, report.window.steps) == ("input_bound", 7)
    # A step of 40 ms can hide its 10 ms of kernels, except the last one's.
    assert {each.id: each.share for each in report.findings}["sync"] == pytest.approx(60 / 280, abs=0.02)


def test_a_first_sync_in_which_cuda_starts_waits_for_no_earlier_work(tmp_path):
    work = [each | {"ts": each["ts"] + 201_000} for each in loop(20)]
    sync, start = call(0, 200_000, 900, "cudaDeviceSynchronize"), call(5, 90_000, 901, "cuInit")
    for events, unseen in (([sync, start], []), ([sync], [200 * MS])):
        with Trace(write(tmp_path, events + work)) as trace:
            assert trace.sql("SELECT end_ns FROM unseen").end_ns.tolist() == unseen


def test_a_wait_that_comes_in_every_step_is_a_stall(tmp_path):
    sim = Simulator()
    for _ in range(5):
        with sim.step():
            sim.launch("a", 1 * MS, delay=10 * MS)
            sim.launch("b", 1 * MS)
            sim.synchronize()
    report = analyze(sim.save(tmp_path / "a.json"))
    assert (report.verdict.label, report.window.start_ns, codes(report)) == ("device_wait", 0, [])


@pytest.mark.parametrize(
    ("name", "since", "until", "label"),
    [
        ("lm_compiled_rtx30", 0.7, 1, "gpu_bound"),
        ("lm_compiled_rtx30", 0.3, 0.7, "inconclusive"),
        ("mlp_eager_rtx5080", 0, 0.4, "launch_bound"),
        ("mlp_graph_rtx5080", 0.45, 0.55, "gpu_bound"),
        ("qwen_h100", 0, 0.4, "inconclusive"),
    ],
)
def test_a_real_trace_that_lost_a_stretch(tmp_path, name, since, until, label):
    events = parts.torch_events(name)
    times = [each["ts"] for each in events if each.get("cat") in ON_GPU]
    first, length = min(times), max(times) - min(times)
    kept = [
        e for e in events if not (e.get("cat") in ON_GPU and since <= (e["ts"] - first) / length <= until)
    ]
    report = analyze(write(tmp_path, kept))
    assert report.verdict.label == label and MISSING in codes(report)
    assert not {"device_wait", "sync"} & set(ids(report))
