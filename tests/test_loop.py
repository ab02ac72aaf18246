"""The loop is a list of phases with true times, and the report, `compare` and `batch` all read those."""

import csv
import json
import random
import re
from collections import Counter

import pytest

from tests import agreement, parts, runs
from tests.capture.simulated import stack
from tests.chrome import codes, ids
from tests.simulator import MS, US, Simulator
from tests.simulator.random_program import random_program
from tests.test_findings import loop, model
from tests.test_following import DECODE, GET, MODEL, THREAD, WRITE, call, read_machine
from tests.test_jobs import job
from whyidle.analyze import Trace, analyze, compare
from whyidle.analyze.comparison import between, gate
from whyidle.analyze.events import frames
from whyidle.analyze.events.spans import Label
from whyidle.analyze.jobs.ranks import find_jobs
from whyidle.analyze.whole_run.lines import shares_by_line
from whyidle.analyze.whole_run.samples import Call
from whyidle.capture.in_process.whole_run.sampler import ThreadSample
from whyidle.reports import html

pytestmark = pytest.mark.slow

LOAD = stack(runs.MAIN, f"{runs.LOOP}:11", "train.py:load:3")
TIDY = stack(runs.MAIN, f"{runs.LOOP}:16", "train.py:tidy:4")


def small_ops(layers=400):
    """Launch-bound steps, of about 6 ms for 400 layers."""
    return loop(model(3 * US, layers))


def checked(folder):
    agreement.check(report := analyze(folder))
    return report


def part_of(report, kind):
    return sum(part.ns for part in report.run.parts if kind in (part.kind, part.part))


def has_one_value(path):
    """Each quantity is the same in the report, in a row of `batch`, and on either side of a comparison."""
    with Trace(path) as trace:
        report, summary, side = trace.report, trace._summary(), trace._for_comparison()
    agreement.check(report)
    row, compared = summary.row, between(side, side)
    whole, steps = sum(each.ns for each in report.breakdown), report.window.steps
    assert row.true_step_ns == report.true_step_ns and sum(summary.program_parts.values()) == whole
    assert row.share == (report.findings[0].share if report.findings else None)
    if row.wasted_percent is not None and report.devices and "shared_gpu" not in ids(report):
        useful = agreement.time_in(report, parts=["compute"], states=["unprofiled"])
        assert row.wasted_percent == pytest.approx(100 * (1 - useful / whole), abs=0.06)
    if (true_ns := report.true_step_ns) is None:
        return
    assert true_ns == compared.unprofiled.a_ns == compared.judged.b_ns == pytest.approx(whole / steps, abs=10)
    assert true_ns == sum(part.a_ns for part in compared.judged.parts)
    if report.throughput:
        rate = report.throughput.samples_per_step * 1e9 / true_ns
        assert report.throughput.samples_per_second == pytest.approx(rate, abs=0.01, rel=1e-4)
    if report.run:
        assert true_ns == report.run.mean_step_ns
        for part in compared.judged.parts:
            in_table = sum(each.ns for each in report.breakdown if each.phase == part.part)
            assert part.where != "pauses" or part.a_ns == in_table // steps
        for kind in ("checkpoint", "validation"):
            in_table = sum(each.ns for each in report.breakdown if each.phase == kind)
            assert in_table / steps == pytest.approx(part_of(report, kind) / (report.run.steps - 1), abs=2)


CAPTURES = sorted(
    file.parent.relative_to(parts.SHARED).as_posix() for file in parts.SHARED.rglob("capture.json")
)


@pytest.mark.parametrize("name", CAPTURES or ["field"])
@pytest.mark.thorough(after=4)
def test_a_real_capture_has_one_value_for_each_quantity(name):
    has_one_value(parts.shared(name))


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.thorough(after=4)
def test_a_simulated_capture_has_one_value_for_each_quantity(tmp_path, seed):
    chance, sim = random.Random(seed), random_program(seed)
    window = analyze(sim.save(tmp_path / "trace.json")).window
    step_ms = chance.uniform(0.9, 1) * window.duration_ns / window.steps / MS
    program = runs.Program(chance.choice(["module", "optimizer"]))
    pauses = chance.sample([runs.SAVE, runs.VALIDATE, runs.ROLLOUT, runs.ACCEPT], chance.randrange(4))
    program.steps(60, step_ms)
    program.profiled(8, 1.2 * step_ms)
    for _ in range(3):
        program.steps(60, step_ms * chance.choice([1, 1.25, 2]))
        for pause in pauses:
            program.spend(chance.choice([2 * step_ms, 200, 2000]), pause)
    program.steps(10, step_ms)
    has_one_value(program.write_capture(tmp_path / "capture", sim, step_ms))


def slowed(folder, step_ms, after_effect, sim=None, growth_ms=0, validation_ms=0):
    program = runs.Program()
    program.steps(120, step_ms)
    program.profiled(8, 2 * step_ms)
    for turn in range(20):
        program.steps(50, after_effect * (step_ms + growth_ms * turn))
        program.spend(after_effect * validation_ms, runs.VALIDATE)
    program.steps(1, after_effect * step_ms)
    return program.write_capture(folder, sim or small_ops(), step_ms)


def test_what_a_profile_adds_to_later_steps_and_pauses_is_the_profilers(tmp_path):
    report = checked(slowed(tmp_path, 5, 1.3, validation_ms=200))
    assert report.unprofiled.step_ns == pytest.approx(5 * MS, rel=0.01)
    assert part_of(report, "validation") == pytest.approx(20 * 200 * MS, rel=0.01)
    assert "growing_steps" not in ids(report) and "took 30% longer" in " ".join(report.verdict.notes)


def test_a_run_that_a_profile_slowed_more_is_not_the_slower_one(tmp_path):
    result = compare(slowed(tmp_path / "a", 5, 1.32), slowed(tmp_path / "b", 5.75, 1))
    assert result.headline.startswith("B is 15% slower") and not gate.check(result, 10)[0]


def test_steps_that_grow_are_still_told_from_the_after_effect(tmp_path):
    report = checked(slowed(tmp_path, 5, 1.2, growth_ms=0.25))
    assert "growing_steps" in ids(report) and report.true_step_ns == pytest.approx(7.1 * MS, rel=0.05)


def test_a_profile_of_a_cpu_leaves_no_after_effect(tmp_path):
    report = checked(slowed(tmp_path, 5, 1.08, sim=loop(call("train.py(4): forward", 5 * MS))))
    assert report.true_step_ns > 5.3 * MS and not any("longer" in note for note in report.verdict.notes)


@pytest.mark.parametrize("name", ["mingpt", "diffusion", "lora_llama", "actor_critic"])
@pytest.mark.thorough(after=1)
def test_on_a_real_gpu_the_loops_step_is_that_from_before_the_profile(name):
    report = checked(parts.shared(f"field/{name}"))
    timed_ns = int(report.profiler["unprofiled_step_ns"])
    assert report.true_step_ns == pytest.approx(timed_ns, rel=0.06) and "growing_steps" not in ids(report)


def test_a_real_first_pass_is_not_the_true_step():
    report = checked(parts.shared("field/generate_llama"))
    assert report.true_step_ns < 10 * MS and report.verdict.label == "launch_bound"
    assert "A slow first pass" in [each.title for each in report.findings]


def test_what_made_the_first_pass_slow_is_not_blamed(tmp_path):
    program, fill = runs.Program(), stack(runs.MAIN, "train.py:main:21", "cache.py:fill:3")
    for number in range(600):
        program.spend(30 * (number < 80), fill)
        (program.profiled if 30 <= number < 38 else program.steps)(1, 6, MODEL)
    sim = loop(call("cache.py(1): fill", 30 * MS), model(3 * US, 400))
    report = checked(program.write_capture(tmp_path, sim, 36))
    assert report.true_step_ns == pytest.approx(6 * MS, rel=0.02) and ids(report)[0] == "dispatch"
    assert [(each.id, each.share) for each in report.findings if each.place.function == "fill"] == [
        ("warmup", 0)
    ]


def test_steps_that_are_slow_and_quick_by_turns_have_no_first_pass(tmp_path):
    program = runs.Program()
    for step_ms in (30, 5, 30, 5):
        program.steps(100, step_ms)
    assert program.judged(tmp_path).first_pass is None


def saving(folder, load_ms):
    """A save of 250 ms in every tenth step, one of which is in the trace."""
    program = runs.Program(sample_every=19 * MS)
    for number in range(101):
        program.spend(250 * (number % 10 == 0 < number), runs.SAVE)
        (program.profiled if 24 <= number < 32 else program.steps)(1, load_ms, LOAD)

    def save(sim):
        call("train.py(7): save_checkpoint", 250 * MS)(sim) if sim.number == 6 else None

    return program.write_capture(folder, loop(save, call("train.py(2): load", load_ms * MS)), load_ms)


@pytest.mark.parametrize("load_ms", [100, 900])
def test_equal_saves_are_equal_however_long_the_steps_are(tmp_path, load_ms):
    result = compare(slow := saving(tmp_path / "a", load_ms), saving(tmp_path / "b", 20))
    [saves] = [part for part in result.judged.parts if part.part == "checkpoint"]
    assert (saves.a_ns, saves.b_ns) == pytest.approx((25 * MS, 25 * MS), rel=0.01)
    assert "checkpoints" not in " ".join(note.message for note in result.notes)
    report = checked(slow)
    assert report.window.steps == 6 and report.unprofiled.step_ns == pytest.approx(load_ms * MS, rel=0.01)


def collecting(folder, collection_ms, text="gc.collect()"):
    program = runs.Program()
    for number in range(1000):
        program.spend(collection_ms * (number % 10 == 9), TIDY)
        program.steps(1, 5)
    program.write_capture(folder, loop(model()), 5)
    samples = program.run.describe(True, with_text=False) | {"step_source": "optimizer"}
    for function in samples["functions"]:
        function["text"] = {"4": text}
    (folder / "run-1.samples.gz").write_text(json.dumps(samples))
    return folder


@pytest.mark.parametrize("collection_ms", [30, 300])
def test_a_collection_in_every_tenth_step_is_known_as_that(tmp_path, collection_ms):
    first = checked(collecting(tmp_path, collection_ms)).findings[0]
    assert (first.id, first.fixes[0].id, first.place.line) == ("garbage_collection", "no_gc_collect", 4)
    assert first.share == pytest.approx(collection_ms / (collection_ms + 50), abs=0.02)


def test_a_batch_shows_and_ranks_by_the_true_step(tmp_path):
    collecting(tmp_path / "a_plain", 0), collecting(tmp_path / "b_collects", 300)
    folders = [tmp_path / "a_plain", tmp_path / "b_collects", parts.shared("measured/left_on_cpu")]
    assert parts.whyidle("batch", *folders, "-o", tmp_path / "out").returncode == 0
    with (tmp_path / "out/summary.csv").open(encoding="utf-8") as file:
        rows = {
            re.search("a_plain|b_collects|left_on_cpu", row["path"])[0]: row for row in csv.DictReader(file)
        }
    plain, collects = rows["a_plain"], rows["b_collects"]
    assert plain["step_ns"] == collects["step_ns"] and rows["left_on_cpu"]["wasted_percent"] == "100.0"
    assert int(collects["true_step_ns"]) == pytest.approx(7 * int(plain["true_step_ns"]), rel=0.01)
    table = (tmp_path / "out/index.html").read_text(encoding="utf-8").partition("<tbody>")[2]
    assert table.index("left_on_cpu") < table.index("b_collects") < table.index("a_plain")
    assert f'data-v="{collects["true_step_ns"]}"' in table


def test_models_of_two_sizes_get_a_warning():
    a, b = (parts.shared(f"measured/{name}") for name in ("harmless_item", "launch_blocking"))
    assert compare(a, b).headline.startswith("Though the workloads seem to differ")
    assert "workloads_differ" not in codes(
        compare(b, parts.shared("measured/launch_blocking.shapes.json.gz"))
    )


def on_machine(folder, step_ms, free_cores=1.0, cpu=100, **machine):
    program = runs.Program()
    program.other_threads = [
        ThreadSample(9, DECODE, False, cpu)
    ]  # it stands for the program's use of the cores
    program.steps(200, step_ms)
    read_machine(program, free_cores)
    return program.write_capture(folder, small_ops(), step_ms, usable_cores=2, cores=2, **machine)


def test_a_run_that_other_processes_slowed_gives_no_winner(tmp_path):
    quiet, busy = on_machine(tmp_path / "a", 4), on_machine(tmp_path / "b", 6.4, free_cores=0, cpu=60)
    assert (codes(checked(quiet)), codes(checked(busy))) == ([], ["busy_machine"])
    assert compare(busy, quiet).headline.startswith(
        "Cannot tell which is faster, because other processes kept A's"
    )
    # A program that fills the cores by itself has lost nothing, whatever the load was before it.
    own = on_machine(tmp_path / "c", 6.4, free_cores=0, cpu=195, load=3.5)
    assert compare(own, quiet).headline.startswith("B is 60% faster")


@pytest.mark.parametrize(
    ("key", "values", "offer"),
    [
        ("torch.num_threads", (2, 3), "`torch.set_num_threads(2)`"),
        ("env.OMP_NUM_THREADS", ("1", "64"), "`OMP_NUM_THREADS=1`"),
        ("env.MKL_NUM_THREADS", (None, "64"), "unsetting `MKL_NUM_THREADS`"),
    ],
)
def test_the_faster_runs_value_of_a_setting_is_offered(tmp_path, key, values, offer):
    fast, slow = (
        on_machine(tmp_path / str(ms), ms, **{key: value}) for ms, value in zip((4, 6), values, strict=True)
    )
    for pair in ((fast, slow), (slow, fast)):
        assert f"Try {offer} there." in " ".join(note.message for note in compare(*pair).notes)


def test_ranks_that_wait_are_not_told_to_exchange_less(tmp_path):
    summaries = {}
    for file in sorted(job(tmp_path, late=[2]).iterdir()):
        with Trace(file) as trace:
            summaries[file] = trace._summary()
    [found] = find_jobs(summaries)
    assert [rank.row.finding for rank in found.ranks if not rank.row.waited_for] == ["late_rank"] * 3
    with Trace(tmp_path) as trace:
        page = html.render(trace)
    assert page.count("It waits for rank 2") == 3 and "Exchange less" not in page


def test_a_ranks_details_have_the_figures_of_the_top_of_the_page():
    with Trace(parts.shared("corpus/torch/ranks")) as trace:
        report, details = (
            trace.report,
            html.render(trace).partition('id="rank-0"')[2].partition("</details>")[0],
        )
    share = agreement.time_in(report, parts=["host_code"]) / sum(row.ns for row in report.breakdown)
    assert f"Other CPU code {share:.0%}" in " ".join(re.sub("<[^>]+>", "", details).split())


def test_a_faster_cpu_does_not_shorten_a_wait_for_another_rank(tmp_path):
    def waits(sim):
        with sim.span("op", "c10d::allreduce_"):
            sim.work(40 * MS)

    report = analyze(loop(waits, rank=(0, 2)).save(tmp_path / "trace.json"))
    assert report.breakdown[0].part == "communication"
    assert next(each.share for each in report.what_if if each.scenario == "host_2x") < 0.02


@pytest.mark.parametrize("true_ms", [23, 36])
def test_a_sleep_keeps_its_length_when_the_rest_was_slower_or_quicker(tmp_path, true_ms):
    def sleeps(sim):
        with sim.frame("train.py(1): fetch", "<built-in function sleep>"):
            sim.work(20 * MS)

    file = loop(sleeps, call("train.py(5): augment", 10 * MS)).save(tmp_path / "trace.json")
    findings = analyze(file, step_time_ns=true_ms * MS).findings
    [fetch] = [each for each in findings if each.place.function == "fetch"]
    assert fetch.saving_per_step_ns == pytest.approx(20 * MS, rel=0.04)


def test_a_few_sleeps_that_end_late_leave_the_other_code_its_time(tmp_path):
    def sleeps(sim):
        with sim.frame("train.py(1): fetch", "<built-in function sleep>"):
            sim.work((60 if sim.number == 9 else 20) * MS)

    file = loop(sleeps, model(US, 400), steps=20).save(tmp_path / "trace.json")
    step = analyze(file, step_time_ns=22 * MS).unprofiled
    assert step.causes["host_code"] == pytest.approx(20 * MS, rel=0.03)


def test_a_scripts_top_level_gets_its_heaviest_line():
    for name in ("actor_critic", "seed_tiny"):
        assert all(each.place.line for each in analyze(parts.shared(f"field/{name}")).findings)


def test_a_callee_is_told_from_its_namesake_in_another_library(tmp_path):
    program = runs.Program()
    for _ in range(200):
        program.spend(
            20, stack(runs.MAIN, "train.py:main:13", f"{runs.LIB}/sklearn/utils/_check.py:wrapper:1")
        )
        program.steps(1, 10, stack(runs.MAIN, "train.py:main:12", f"{runs.LIB}/numpy/lib/_wrap.py:wrapper:1"))
    wrappers = (
        call("numpy/lib/_wrap.py(1): wrapper", 10 * MS),
        call("sklearn/utils/_check.py(1): wrapper", 20 * MS),
    )
    findings = checked(program.write_capture(tmp_path, loop(*wrappers), 30)).findings
    gains = {each.place.line: each.saving_per_step_ns for each in findings if each.saving_ns}
    assert gains == pytest.approx({13: 20 * MS, 12: 10 * MS}, rel=0.05)


@pytest.mark.parametrize(
    ("computes", "cpu", "remark"), [(True, 8, "It computes"), (False, 8, ""), (False, 1, "waits")]
)
def test_workers_that_get_little_of_a_busy_machine_do_not_wait_for_a_disk(tmp_path, computes, cpu, remark):
    program = runs.Program()
    for number in range(200):
        decodes = stack(*THREAD, "data.py:produce:2", f"data.py:decode:{7 + number % 2}")
        program.other_threads = [ThreadSample(9, decodes, computes, cpu)]
        program.spend(15, GET)
        program.spend(30, WRITE)
        program.steps(1, 5, MODEL)
    sim = loop(
        call("queue.py(154): get", 15 * MS), call("train.py(2): write", 30 * MS), model(), Simulator.item
    )
    findings = checked(read_machine(program).write_capture(tmp_path, sim, 50)).findings
    [summary] = [each.summary for each in findings if each.title.startswith("Waiting for decode")]
    assert remark in summary and ("as for a disk" in summary) == (remark == "waits")


def test_a_program_that_holds_gpu_memory_is_not_told_that_it_has_no_gpu_work(tmp_path):
    program = runs.Program()
    program.steps(200, 5)
    program.run._readings.append([MS, 5, 90_000_000, None, None, None])
    sim = loop(call("train.py(4): forward", 5 * MS))
    report = checked(program.write_capture(tmp_path, sim, 5, gpu="Simulated"))
    assert report.verdict.headline.startswith("The program holds 90 MB on the GPU")
    assert not {"model_on_cpu", "unused_device"} & set(ids(report))


def test_a_window_that_lacks_most_of_the_work_says_so(tmp_path):
    sim = loop(model())
    assert not codes(analyze(sim.save(tmp_path / "steps.json")))
    sim.op("aten::mm", 2000 * MS)
    sim.item()
    assert codes(analyze(sim.save(tmp_path / "more.json"))) == ["work_outside_window"]


IN_MAIN = (runs.MAIN, "train.py:main:21")
FORWARD = stack(*IN_MAIN, "model.py:forward:9")


def in_generator(function):
    return stack(*IN_MAIN, f"train.py:{function}:3", "train.py:<genexpr>:3")


def generator_loop(sim):
    """Its recorded time is no more than what a profiler usually costs."""
    with sim.frame("train.py(2): augment"):
        for _ in range(3000):
            call("train.py(3): <genexpr>", 500)(sim)
            sim.work(500)


def generating(folder, augment_ms, late_ms=0, gpu_step_ms=0):
    """Steps with 6 ms of launches. After the profile, they also run metrics()."""
    program = runs.Program()
    program.run.deadline.gpu_step = gpu_step_ms * MS
    for number in range(1000):
        program.spend(augment_ms, in_generator("augment"))
        program.spend(late_ms * (number >= 200), in_generator("metrics"))
        (program.profiled if 50 <= number < 58 else program.steps)(1, 6.03, FORWARD)
    return checked(program.write_capture(folder, loop(generator_loop, model(3 * US, 400)), 6 + augment_ms))


def shares_of(report, function):
    return [each.share for each in report.findings if each.place.function == function]


def test_samples_time_the_code_that_the_profiler_drowns(tmp_path):
    assert shares_of(generating(tmp_path, 1.5), "augment") == [pytest.approx(1.5 / 7.5, abs=0.03)]


def test_code_that_begins_after_the_profile_is_named(tmp_path):
    report = generating(tmp_path, 1.5, late_ms=5)
    assert shares_of(report, "metrics") == [pytest.approx(4 / 11.5, abs=0.03)]
    assert shares_of(report, "augment") == [pytest.approx(1.5 / 11.5, abs=0.03)]
    assert "metrics()" in report.verdict.headline


def test_a_host_that_runs_ahead_is_not_blamed_for_code_that_the_profile_lacks(tmp_path):
    assert not shares_of(generating(tmp_path, 1.5, late_ms=5, gpu_step_ms=8), "metrics")


@pytest.mark.parametrize("recording_from", [0, 7])
def test_gradients_are_left_on_only_if_most_calls_record_them(tmp_path, recording_from):
    def forward(sim):
        grad = ("MmBackward0", []) if sim.number >= recording_from else None
        model(3 * US, 400, grad=grad)(sim)

    program = runs.Program("module")
    program.steps(300, 6, FORWARD)
    report = analyze(program.write_capture(tmp_path, loop(forward), 6))
    assert ("gradients_left_on" in ids(report)) == (recording_from == 0)


def test_the_line_of_a_built_in_function_that_runs_a_generator():
    label, generator = Label("train.py(2): augment", "python", "user"), frames.parse("train.py(3): <genexpr>")
    summing, other = (
        Call(label, label.frame, line, text, None, None, "")
        for line, text in ((3, "total = sum(each for each in rows)"), (4, "rows.clear()"))
    )
    seen = Counter({(summing, generator): 9, (other, None): 1})
    assert shares_by_line(seen, Label("<built-in function sum>", "python", "builtin")) == {summing: 1}
