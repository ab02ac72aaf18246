"""A report's figures agree with each other. The shared traces' own tests check that of each too."""

import json
import random
from collections import Counter

import pytest

from tests import agreement, parts, runs
from tests.capture.simulated import stack
from tests.simulator import MS, Simulator
from tests.simulator.random_program import random_program
from tests.test_corpus import cases, check_diagnosis, check_figures
from tests.test_findings import loop, model
from tests.test_jobs import job
from whyidle.analyze import Trace, TraceError, analyze
from whyidle.analyze.results import idle_gate
from whyidle.reports import html

pytestmark = pytest.mark.slow


def check_with_page(path, **options):
    with Trace(path, **options) as trace:
        agreement.check(trace.report)
        agreement.check_page(trace.report, html.render(trace))
        return trace.report


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.thorough(after=2)
def test_a_random_program_with_random_pauses(tmp_path, seed):
    chance, sim = random.Random(seed), random_program(seed)
    recorded = analyze(sim.save(tmp_path / "trace.json"))
    agreement.check(recorded)
    step_ms = chance.uniform(0.85, 1) * recorded.window.duration_ns / recorded.window.steps / MS
    program = runs.Program(chance.choice(["module", "optimizer"]))
    pauses = chance.sample([runs.SAVE, runs.VALIDATE, runs.ROLLOUT, runs.ACCEPT], chance.randrange(4))
    for _ in range(3):
        program.steps(100, step_ms)
        for pause in pauses:
            program.spend(chance.choice([200, 2000]), pause)
    program.steps(10, step_ms)
    check_with_page(program.write_capture(tmp_path / "capture", sim, step_ms))


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.thorough(after=4)
def test_samples_alone_give_each_place_its_own_time(tmp_path, seed):
    """The steps are made up differently after each pause, so no one stretch of them stands for the run."""
    chance, program, spent = random.Random(seed), runs.Program(sample_every=1_370_000), Counter()
    places = {10: runs.LOAD, 3: runs.ROLLOUT, 5: runs.STEP}  # by their innermost line of the user's
    largest = chance.choice(list(places))
    for _ in range(3):
        weights = {
            line: chance.uniform(0.1, 1) * (chance.choice([1, 9]) if line == largest else 1)
            for line in places
        }
        for _ in range(150):
            for line, where in places.items():
                program.spend(ms := 20 * weights[line] / sum(weights.values()), where)
                spent[line] += ms * MS / 450
            program.steps(1, 0)
        program.spend(400, runs.SAVE)
    report = check_with_page(program.write_samples_alone(tmp_path))
    steps, room = report.window.steps, 0.5 * MS
    loading = agreement.time_in(report, parts=["input"])
    assert loading / steps == pytest.approx(spent[10], abs=room)
    assert loading == pytest.approx(report.unprofiled.causes["input"] * steps, abs=steps)
    assert loading == pytest.approx(
        next(each.saving_ns for each in report.what_if if "input" in each.scenario)
    )
    in_steps = [(at, each) for at, each in enumerate(report.findings) if each.place.line in places]
    assert in_steps
    for position, finding in in_steps:
        assert finding.saving_per_step_ns == pytest.approx(spent[finding.place.line], abs=room)
        assert agreement.time_in(report, finding=position) == pytest.approx(finding.saving_ns, abs=steps)


@pytest.mark.parametrize("compiling_ms", [(15, 1), (0, 10)])
def test_samples_alone_promise_no_more_than_the_whole_run_spends_compiling(tmp_path, compiling_ms):
    program = runs.Program(sample_every=1_370_000)
    compiles = stack(runs.MAIN, f"{runs.LOOP}:12", f"{runs.LIB}/torch/_dynamo/convert_frame.py:_compile:1")
    for ms in compiling_ms:
        for _ in range(150):
            program.spend(ms, compiles)
            program.steps(1, 20 - ms)
        program.spend(400, runs.SAVE)
    report = check_with_page(program.write_samples_alone(tmp_path))
    [found] = [each for each in report.findings if each.id == "warmup"]
    assert found.saving_per_step_ns == pytest.approx(sum(compiling_ms) / 2 * MS, abs=0.5 * MS)
    assert (found.place.line, found.fixes[0].id) == (12, "warm_up_shapes")


@pytest.mark.parametrize(("name", "want"), cases("misread"))
@pytest.mark.thorough(after=4)
def test_a_trace_that_is_easy_to_misread(name, want):
    options = {"step_time_ns": round(float(want["args"][1][:-2]) * MS)} if "args" in want else {}
    try:
        report = analyze(parts.shared(name), **options)
    except TraceError:
        assert "error" in want
    else:
        agreement.check(report)
        check_figures(report, want)
        check_diagnosis(report, want)


def test_the_ranks_of_a_job(tmp_path):
    check_with_page(parts.shared("corpus/torch/ranks"))
    assert check_with_page(job(tmp_path, late=[2])).findings[0].id == "late_rank"


def test_a_blamed_function_is_a_part_of_the_step():
    report = check_with_page(parts.SAMPLES / "nan_checks", step_time_ns=8_247_000)
    own = [row for row in report.breakdown if row.finding == 0]
    assert all("check()" in row.title for row in own)
    assert sum(row.share for row in own) == pytest.approx(report.findings[0].share, abs=0.05)


def sleeps(*calls):
    """Steps that sleep in each (function, ms) in turn."""

    def part(sim):
        for function, ms in calls:
            with sim.frame(*([f"train.py(1): {function}"] if function else []), "<built-in function sleep>"):
                sim.work(ms * MS)

    return loop(part, model(), Simulator.item)


def test_each_function_is_promised_its_own_time(tmp_path):
    report = check_with_page(sleeps(("write_rows", 30), ("fetch", 15)).save(tmp_path / "trace.json"))
    gains = {each.place.function: each.saving_per_step_ns / MS for each in report.findings[:2]}
    assert gains == pytest.approx({"write_rows": 30, "fetch": 15}, rel=0.1)


def test_each_line_is_promised_its_own_time_and_has_one_number(tmp_path):
    program = runs.Program()
    for _ in range(200):
        program.spend(30, stack(runs.MAIN, "train.py:work:19"))
        program.steps(1, 15, stack(runs.MAIN, "train.py:work:23"))
    folder = program.write_capture(tmp_path / "capture", sleeps(("work", 45)), 50)
    samples = program.run.describe(True, with_text=False)
    for function in samples["functions"]:
        function["text"] = {"19": "time.sleep(0.03)", "23": "time.sleep(0.015)"}
    (folder / "run-1.samples.gz").write_text(json.dumps(samples))
    with Trace(folder) as trace:
        report, page = trace.report, html.render(trace)
    assert "train.py(1): work" not in page.partition('id="tables"')[0] + page.partition('id="data"')[2]
    gains = {each.place.line: each.saving_per_step_ns / MS for each in report.findings[:2]}
    assert gains == pytest.approx({19: 30, 23: 15}, rel=0.15)
    assert "work() at train.py:19" in report.verdict.headline


def test_a_faster_cpu_does_not_shorten_a_sleep(tmp_path):
    report = analyze(sleeps((None, 30)).save(tmp_path / "trace.json"))
    assert next(each.share for each in report.what_if if each.scenario == "host_2x") < 0.02
    assert "workers" not in " ".join(report.verdict.will_not_help)


def paused_capture(tmp_path, sim, pause):
    program = runs.Program()
    for _ in range(3):
        program.steps(200, 5)
        program.spend(1000, pause)
    return analyze(program.write_capture(tmp_path, sim, 5))


def test_a_pause_counts_as_idle_time(tmp_path):
    report = paused_capture(tmp_path, loop(model()), runs.SAVE)
    assert (report.verdict.label, report.findings[0].id) == ("host_code_bound", "checkpoints")
    assert "idle 50% of the time" in report.verdict.headline
    assert [idle_gate.check(report, allowed)[0] for allowed in (45, 55)] == [False, True]


def test_a_pause_does_not_make_a_weak_trace_conclusive(tmp_path):
    def part(sim):
        sim.work(4 * MS)
        sim.op("aten::mm", MS)

    report = paused_capture(tmp_path, loop(part, steps=1), runs.SAVE)
    assert (report.verdict.label, report.findings[0].id) == ("inconclusive", "checkpoints")
    assert not idle_gate.check(report, 100)[0]
    with pytest.raises(AttributeError):
        report.verdict.label = "gpu_bound"


def test_what_our_own_code_calls_is_not_the_programs(tmp_path):
    def ask_for_rank(sim):
        ours = (
            "whyidle/capture/in_process/guard.py(40): run",
            "whyidle/capture/in_process/tracer.py(9): is_rank",
        )
        with sim.frame(*ours, "torch/distributed/distributed_c10d.py(5): is_initialized"):
            sim.work(2 * MS)

    causes = (
        analyze(loop(model(), Simulator.item, ask_for_rank).save(tmp_path / "trace.json")).devices[0].causes
    )
    assert causes["communication"] == 0 and causes["profiler"] > 14 * MS
