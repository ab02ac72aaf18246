"""Random simulated programs, against the simulator's own account of them."""

import functools
from collections import Counter
from dataclasses import asdict

import pytest

from tests.simulator import MS, US, Machine, Simulator, truth
from tests.simulator.random_program import random_program
from whyidle.analyze import analyze
from whyidle.analyze.results.parts import CAUSES

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error")]
seeds = pytest.mark.parametrize("seed", range(8))
formats = pytest.mark.parametrize("suffix", ["json", "sqlite"])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A seed's program and its report. Each is analysed once for all the tests."""

    @functools.cache
    def run(seed, suffix, short_queues=True, **options):
        sim = random_program(seed, short_queues)
        return sim, analyze(sim.save(tmp_path_factory.mktemp("run") / f"run.{suffix}", **options))

    return run


def extents(report, sim):
    keys = truth.extent(sim, 0)
    return {d.device: {key: getattr(d.extent, key) for key in keys} for d in report.devices}


def true_extents(sim):
    return {device: truth.extent(sim, device) for device in truth.devices(sim)}


def diagnosis(report):
    return {
        "window": (report.window.duration_ns, report.window.steps, report.window.step_ns),
        "devices": [(d.device, d.busy_ns, d.causes, asdict(d.extent)) for d in report.devices],
        "ops": sorted(
            (o.name, o.calls, o.host_ns, o.self_host_ns, o.device_ns, o.idle_ns) for o in report.ops
        ),
        "verdict": report.verdict.label,
        "findings": [(f.id, f.saving_ns) for f in report.findings],
        "what_if": [(w.scenario, w.duration_ns) for w in report.what_if],
    }


@seeds
@pytest.mark.parametrize("suffix", ["json", "sqlite", "xplane.pb"])
@pytest.mark.thorough(after=2)
def test_figures_are_exact(run, seed, suffix):
    sim, report = run(seed, suffix)
    assert extents(report, sim) == true_extents(sim)
    assert (report.window.steps, report.window.duration_ns) == (len(truth.steps(sim)), truth.duration_ns(sim))
    assert report.window.step_ns == pytest.approx(truth.step_ns(sim), abs=1)
    assert {d.device: d.idle_ns for d in report.devices} == {
        d: truth.idle_ns(sim, d) for d in truth.devices(sim)
    }


@seeds
@formats
@pytest.mark.thorough(after=4)
def test_parts_add_up(run, seed, suffix):
    _, report = run(seed, suffix)
    for device in report.devices:
        extent = device.extent
        assert device.busy_ns + device.idle_ns == report.window.duration_ns
        assert sum(device.causes.values()) == device.idle_ns
        assert min(device.causes.values()) >= 0
        assert (
            extent.host_late_ns + extent.launch_ns + extent.queued_ns + extent.unlinked_ns == extent.idle_ns
        )
    assert all(0 <= op.self_host_ns <= op.host_ns for op in report.ops)
    savings = [finding.saving_ns for finding in report.findings]
    assert not savings or savings[0] >= 0.3 * max(savings)
    if savings and savings[0] and report.findings[0].id in CAUSES:
        assert report.verdict.label == CAUSES[report.findings[0].id].limit.label
    if report.gpu_work:
        [busiest] = [device for device in report.devices if device.device == report.verdict.device]
        assert sum(report.gpu_work.classes.values()) == busiest.busy_ns
    assert all(0 <= saving <= report.window.duration_ns for saving in savings)


@seeds
@formats
@pytest.mark.thorough(after=3)
def test_causes_are_what_the_program_was_doing(run, seed, suffix):
    # No driver has a queue of three, and a trace could not tell its waits from slow launches.
    sim, report = run(seed, suffix, short_queues=False)
    for device in report.devices:
        true, found = truth.causes(sim, device.device), Counter(device.causes)
        if len(report.devices) > 1:  # a copy that blocks on another device is fairly called either
            for causes in (true, found):
                causes["sync"] += causes.pop("transfer", 0)
        slack = 0.02 * report.window.duration_ns  # the edges of spans may go to either side
        names = {*true, *found}
        assert {c: found[c] for c in names} == pytest.approx({c: true[c] for c in names}, abs=slack)


@seeds
@formats
def test_ops_have_their_calls_and_device_time(run, seed, suffix):
    sim, report = run(seed, suffix)
    found, true = {op.name: op for op in report.ops}, truth.ops(sim)
    for name in {"aten::add", "aten::mm", "aten::mul", "aten::view", "MulBackward0"} & set(true):
        assert (found[name].calls, found[name].device_ns) == (true[name]["calls"], true[name]["device_ns"])
        assert found[name].host_ns <= true[name]["wall_ns"]


@seeds
def test_the_formats_agree(run, seed):
    torch, nsys = (diagnosis(run(seed, suffix)[1]) for suffix in ("json", "sqlite"))
    assert (torch["window"], torch["verdict"]) == (nsys["window"], nsys["verdict"])
    assert dict(torch["what_if"]) == pytest.approx(dict(nsys["what_if"]), rel=0.02)


@pytest.mark.parametrize("seed", range(4))
@formats
@pytest.mark.thorough(after=2)
def test_event_order_and_time_offset_do_not_matter(run, seed, suffix):
    epoch = 1_712_195_498_123_456_789 if suffix == "json" else 72_903_477_312
    assert diagnosis(run(seed, suffix, shuffle=seed, offset=epoch)[1]) == diagnosis(run(seed, suffix)[1])


@seeds
@formats
def test_the_replay_reproduces_the_recording(run, seed, suffix):
    sim, report = run(seed, suffix)
    replayed = {w.scenario: w.duration_ns for w in report.what_if}
    assert replayed["as_recorded"] == pytest.approx(truth.duration_ns(sim), rel=0.03)
    assert max(replayed.values()) <= replayed["as_recorded"] * 1.001  # no scenario slows anything down


@formats
def test_work_with_no_launch_is_kept(tmp_path, suffix):
    sim = Simulator()
    for _ in range(3):
        sim.op("aten::mm", 100 * US)
        sim.work(1 * MS)
        sim.enqueue("kernel", "orphan", 200 * US, None)
        sim.work(1 * MS)
    assert truth.extent(sim, 0)["unlinked_ns"] > 0
    assert extents(analyze(sim.save(tmp_path / f"run.{suffix}")), sim) == true_extents(sim)


@formats
@pytest.mark.parametrize(
    "launches", [100, 1100, 3000], ids=["room to spare", "queue fills", "queue mostly full"]
)
@pytest.mark.thorough(after=2)
def test_time_blocked_on_the_device_is_not_host_overhead(tmp_path, suffix, launches):
    sim = Simulator()
    with sim.step():
        for _ in range(launches):
            sim.op("aten::mm", 300 * US, host=10 * US)  # and a launch call of 4 us
        sim.item()
    ops = {op.name: op for op in analyze(sim.save(tmp_path / f"run.{suffix}")).ops}
    assert ops["aten::mm"].host_ns / launches == pytest.approx(14.7 * US, rel=0.1)
    assert ops["aten::item"].host_ns < 20 * US


def test_a_whole_graph_execution_is_busy_time(tmp_path):
    sim = Simulator(Machine(spacing_ns=0))
    for _ in range(4):
        with sim.step():
            sim.launch_graph([("fused", 100 * US)] * 10)
            sim.synchronize()
    [device] = analyze(sim.save(tmp_path / "run.sqlite", whole_graphs=True)).devices
    assert (device.extent.kernels, device.busy_ns, device.idle_ns) == (0, 4 * MS, truth.idle_ns(sim, 0))


def test_the_truth_itself_on_a_run_worked_out_on_paper():
    sim = Simulator(start=0)
    sim.launch("a", 10 * US)  # call 0-4, runs 6-16
    sim.launch("b", 3 * US)  # call 4-8, runs 17-20
    sim.work(22 * US)
    sim.launch("c", 5 * US)  # call 30-34, runs 36-41
    wanted = {"span_ns": 35, "busy_ns": 18, "queued_ns": 1, "host_late_ns": 10, "launch_ns": 6}
    assert {key: truth.extent(sim, 0)[key] / US for key in wanted} == wanted
    assert truth.causes(sim, 0) == {"launch_latency": 12 * US, "device_wait": 1 * US, "host_code": 10 * US}
