"""Taking the profiler out: a simulated program is recorded with slower host calls than it truly has."""

import json

import pytest

from tests.chrome import loop as tiny_loop
from tests.chrome import write
from tests.parts import SAMPLES, whyidle
from tests.simulator import MS, US, Simulator, truth
from tests.simulator.random_program import random_program
from tests.test_findings import ids, loop, model, own_code
from whyidle.analyze import TraceError, analyze, compare

pytestmark = pytest.mark.slow


def program(host, *more):
    return loop(model(30 * US, layers=100, host=host), *more)


@pytest.fixture(scope="module")
def slowed(tmp_path_factory):
    """Its GPU is kept busy, until the profiler adds 25 us to each op."""
    return program(35 * US).save(tmp_path_factory.mktemp("slowed") / "trace.json")


def codes(report):
    return [warning.code for warning in report.warnings]


def test_a_run_that_only_the_profiler_starves(slowed):
    recorded, true_step = analyze(slowed), truth.step_ns(program(10 * US))
    corrected = analyze(slowed, step_time_ns=true_step)
    assert (recorded.verdict.label, corrected.verdict.label) == ("launch_bound", "gpu_bound")
    assert (recorded.unprofiled, corrected.unprofiled.step_ns) == (None, true_step)
    assert "corrected for the profiler" in corrected.verdict.notes[0]
    for key in ("window", "devices", "steps", "ops"):
        assert getattr(corrected, key) == getattr(recorded, key)
    assert corrected.what_if[0] == recorded.what_if[0]
    assert max(row.share for row in corrected.what_if if row.scenario != "gpu_2x") < 0.05


def test_with_no_true_time_the_headline_gives_a_range(slowed):
    report = analyze(slowed)
    assert "profiler_overhead" in codes(report)
    assert "between" in report.verdict.headline and "--step-time" in report.verdict.headline
    assert "TF32" not in str(report.verdict.will_not_help)


def test_long_host_code_is_not_the_profilers(tmp_path):
    trace = program(35 * US, own_code(20 * MS), Simulator.item).save(tmp_path / "trace.json")
    assert "profiler_overhead" not in codes(analyze(trace))
    true = program(25 * US, own_code(20 * MS), Simulator.item)
    report = analyze(trace, step_time_ns=truth.step_ns(true))
    assert ids(report)[0] == "host_code"
    assert report.unprofiled.causes["host_code"] == pytest.approx(20 * MS, rel=0.05)


@pytest.mark.parametrize(("ms", "label"), [(1, "launch_bound"), (900, "inconclusive")])
def test_a_step_time_that_cannot_be_this_programs(slowed, ms, label):
    report = analyze(slowed, step_time_ns=ms * MS)
    assert (report.verdict.label, "step_time_mismatch" in codes(report)) == (label, True)
    assert (report.unprofiled is None) == (ms == 1)


def test_a_step_time_with_no_steps_or_no_length(tmp_path):
    trace = write(tmp_path, tiny_loop(2))
    assert "step_time_mismatch" in codes(analyze(trace, step_time_ns=MS))
    with pytest.raises(TraceError, match="above 0"):
        analyze(trace, step_time_ns=0)


@pytest.mark.parametrize("factor", [0.4, 0.8, 1.1])
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.thorough(after=2)
def test_the_corrected_step_adds_up_and_bounds_every_gain(tmp_path, seed, factor):
    trace = random_program(seed).save(tmp_path / "trace.json")
    window = analyze(trace).window
    true = round(factor * window.duration_ns / window.steps)
    report = analyze(trace, step_time_ns=true)
    if (step := report.unprofiled) is None:
        assert factor < 1 and "step_time_mismatch" in codes(report)
        return
    assert step.busy_ns + step.idle_ns == step.step_ns == true
    assert sum(step.causes.values()) == step.idle_ns and min(step.causes.values()) >= 0
    for each in (*report.findings, *report.what_if):
        assert 0 <= each.saving_ns <= true * window.steps and 0 <= each.share <= 1


def test_compare_judges_by_the_true_times(slowed):
    result = compare(slowed, slowed, step_time_a_ns=3_200 * US, step_time_b_ns=4_000 * US)
    assert (result.unprofiled.a_ns, result.unprofiled.b_ns) == (3_200 * US, 4_000 * US)
    assert result.a_ns == result.b_ns and result.headline.startswith("B is 25% slower")
    assert compare(slowed, slowed, step_time_a_ns=3_200 * US).unprofiled is None


def test_the_flags(slowed):
    done = whyidle("report", SAMPLES / "nan_checks", "--step-time", "8.247ms", "--json")
    assert json.loads(done.stdout)["unprofiled"]["step_ns"] == 8_247_000
    times = ("--step-time-a", "3.2ms", "--step-time-b", "4ms")
    assert whyidle("compare", slowed, slowed, *times, "--json", "--fail-if-slower", 10).returncode == 1
