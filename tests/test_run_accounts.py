"""The accounts of the whole run: from made-up steps and stacks, through the recorder, to the analysis."""

import random

import pytest

from tests.capture.simulated import MS, SECOND, stack
from tests.runs import ACCEPT, IMPORT, LIB, LOOP, MAIN, ROLLOUT, SAVE, STD, STEP, VALIDATE, Program
from whyidle.analyze.diagnosis.places import TimeByStack
from whyidle.analyze.diagnosis.where import locate
from whyidle.capture.in_process.whole_run import samples, steps
from whyidle.capture.in_process.whole_run.sampler import ThreadSample

pytestmark = pytest.mark.slow


@pytest.fixture
def parts_of(tmp_path):
    return lambda program, **how: {
        part.kind or part.part: part for part in reversed(program.judged(tmp_path, **how).parts)
    }


def seconds(part):
    return pytest.approx(part.ns / SECOND, abs=0.05)


def place_of(part):
    return locate(TimeByStack.of_samples(part.stacks)).place


def test_validation_and_checkpoints_are_told_apart_also_after_the_last_step(tmp_path):
    program = Program()
    program.spend(2000, IMPORT)
    for _ in range(3):
        program.steps(100)
        program.spend(1000, VALIDATE)
        program.spend(500, SAVE)
    program.spend(300, stack("train.py:<module>:31"))
    run = program.judged(tmp_path)
    assert [part.kind or part.part for part in run.parts] == [
        "start_up",
        "steps",
        "validation",
        "checkpoint",
        "shut_down",
    ]
    assert [seconds(part) for part in run.parts] == [2, 3, 3, 1.5, 0.3]
    saving = run.parts[3]
    assert (saving.count, place_of(saving).function, place_of(saving).line) == (3, "save_checkpoint", 8)
    assert run.mean_step_ns == pytest.approx(25 * MS, rel=0.02)
    seen = {
        (call.frame.function, call.line, callee and callee.function)
        for each in program.lines.by_function.values()
        for call, callee in each
    }
    assert seen == {
        ("<module>", 30, "train_and_evaluate"),
        ("train_and_evaluate", 12, "forward"),
        ("forward", 5, None),
    }


def test_a_rollout_before_the_first_step_and_one_under_way_are_pauses_too(parts_of):
    program = Program()
    program.spend(1000, IMPORT)
    program.spend(3000, ROLLOUT)
    program.steps(50)
    program.spend(2000, ROLLOUT)
    parts = parts_of(program, complete=False)
    assert (seconds(parts["start_up"]), seconds(parts["other"]), parts["other"].count) == (1, 5, 2)
    assert place_of(parts["other"]).function == "simulate"


def test_start_up_is_not_in_the_loop_after_trial_calls_of_the_model():
    program = Program()
    program.steps(3, where=VALIDATE)
    program.spend(100, SAVE)
    program.run.restart()  # the optimizer's first step
    program.steps(10)
    assert program.run.stacks_of_loop()[1] == [STEP]


def test_start_up_is_not_in_the_loop_if_its_sample_is_noted_late():
    program = Program()
    program.spend(100, SAVE)
    program.steps(3, ms=1)
    program.run.add_sample([ThreadSample(program.run.step_thread, SAVE, False)])
    program.steps(10)
    assert program.run.stacks_of_loop()[1] == [STEP]


def test_a_second_step_that_compiles_is_start_up(parts_of):
    program = Program()
    program.steps(1)
    program.steps(1, ms=5000)
    program.steps(50)
    parts = parts_of(program)
    assert (seconds(parts["start_up"]), seconds(parts["steps"]), len(parts)) == (5, 0.5, 2)


@pytest.mark.parametrize(("every", "workers", "is_pause"), [(3, 0, False), (8, 8, False), (8, 0, True)])
def test_what_happens_every_few_steps_is_part_of_them(parts_of, every, workers, is_pause):
    program = Program()
    program.run.deadline.set_workers(workers)
    program.steps(1)
    for _ in range(20):
        program.spend(500, ROLLOUT)
        program.steps(every)
    assert ("other" in parts_of(program)) == is_pause


@pytest.mark.parametrize("most_rows", [10_000, 20])
def test_a_host_that_waits_for_its_gpu_now_and_then_does_not_pause(tmp_path, monkeypatch, most_rows):
    monkeypatch.setattr(steps, "MOST_ROWS", most_rows)
    program = Program()
    program.run.deadline.gpu_step = 40 * MS
    program.steps(1)
    for _ in range(20):
        program.steps(19, ms=2)
        program.steps(1, ms=20 * 40 - 19 * 2)
    program.steps(10, ms=2)
    run = program.judged(tmp_path)
    assert not run.time_in("pause") and run.mean_step_ns == pytest.approx(40 * MS, rel=0.01)


def test_steps_that_grow_slowly_are_no_pauses(parts_of):
    program = Program(sample_every=100 * MS)
    for number in range(1, 600):
        program.steps(1, ms=number)
    assert set(parts_of(program)) == {"start_up", "steps"}


def test_a_servers_waiting_is_no_part_of_its_steps(parts_of):
    program = Program("module")
    for _ in range(300):
        program.spend(8, ACCEPT)
        program.steps(1, ms=2)
    parts = parts_of(program)
    assert parts["waiting"].ns / parts["steps"].ns == pytest.approx(4, rel=0.15)


def test_the_profilers_time_is_its_own(parts_of):
    program = Program()
    program.steps(20)
    with program.run.for_profiler():
        program.now += 2 * SECOND
    program.run.set_profiling(True)
    program.steps(10, ms=150)
    program.run.set_profiling(False)
    program.steps(20, ms=12)
    parts = parts_of(program, true_step_ns=10 * MS)
    assert (seconds(parts["profiler"]), set(parts)) == (3.4, {"start_up", "steps", "profiler"})


@pytest.mark.parametrize(
    ("steps_later", "where", "has_ranks", "part"),
    [
        (0, STEP, True, "profiler"),
        (2, STEP, True, "profiler"),
        (20, STEP, True, "other"),
        (0, VALIDATE, True, "validation"),
        (0, STEP, False, "other"),
    ],
)
def test_waiting_for_a_rank_that_writes_its_trace_is_the_profilers_time(
    parts_of, steps_later, where, has_ranks, part
):
    program = Program()
    program.steps(50)
    program.profiled(10, ms=10)
    program.steps(steps_later)
    program.spend(30_000, where)
    program.steps(50)
    parts = parts_of(program, true_step_ns=10 * MS, has_ranks=has_ranks)
    assert (seconds(parts[part]), seconds(parts["steps"])) == (30, 1.09 + steps_later / 100)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.thorough(after=4)
def test_the_parts_always_add_up(tmp_path, monkeypatch, seed):
    chance = random.Random(seed)
    monkeypatch.setattr(steps, "MOST_ROWS", chance.choice([30, 10_000]))
    monkeypatch.setattr(samples, "MOST_FRAMES", chance.choice([2000, 300_000]))
    program = Program(chance.choice(["module", "optimizer"]))
    program.run.deadline.gpu_step = chance.choice([0, 0, 20 * MS])
    program.spend(1, IMPORT)
    for turn in range(60):
        program.spend(
            chance.choice([0, 3, 400]), chance.choice([SAVE, VALIDATE, ROLLOUT, ACCEPT, IMPORT, ()])
        )
        program.steps(chance.randrange(12), ms=chance.choice([1, 10]))
        if chance.random() < 0.05:
            program.run.restart()
        if chance.random() < 0.1:
            program.run.set_profiling(chance.random() < 0.5)
        if turn % 20 == 19:
            assert program.judged(tmp_path, chance.random() < 0.5, true_step_ns=5 * MS).parts


@pytest.mark.parametrize(
    ("frames", "kind"),
    [
        (["a.py:run_eval:1"], "validation"),
        (["a.py:evaluate_checkpoint:1"], "validation"),
        ([f"{LIB}/lightning/pytorch/loops/evaluation_loop.py:run:1"], "validation"),
        (
            [f"{LIB}/transformers/trainer.py:evaluate:1", f"{LIB}/transformers/trainer.py:save_model:1"],
            "checkpoint",
        ),
        ([f"{LIB}/torch/serialization.py:save:1"], "checkpoint"),
        ([f"{LIB}/torch/utils/checkpoint.py:checkpoint:1"], "other"),
        ([f"{LIB}/torch/distributions/distribution.py:_validate_sample:1"], "other"),
        (["a.py:load_checkpoint:1"], "other"),
        (["a.py:checkpoint:1"], "other"),
        (["a.py:validate:1", "a.py:checkpoint:1"], "validation"),
        (["a.py:checkpoint:1", f"{LIB}/torch/serialization.py:save:1"], "checkpoint"),
        (["a.py:interval_value:1"], "other"),
        *[([f"a.py:{name}:1"], "validation") for name in ("test", "val_one_epoch", "evaluate_on_coco")],
        *[([f"a.py:{name}:1"], "checkpoint") for name in ("saveModel", "maybe_save_best_weights")],
        *[([f"a.py:{name}:1"], "other") for name in ("is_valid", "valid_moves", "max_val", "eval_poly")],
        *[([f"a.py:{name}:1"], "other") for name in ("overwrite_state", "write_statement")],
        ([f"{LIB}/scipy/stats/_kde.py:evaluate:1"], "other"),
        (["/envs/torch/site-packages/flask/app.py:run:1", f"{STD}/selectors.py:select:1"], "waiting"),
        ([f"{STD}/queue.py:get:1", f"{STD}/threading.py:wait:1"], "waiting"),
        ([f"{LIB}/torch/utils/data/dataloader.py:__next__:1", f"{STD}/selectors.py:select:1"], "other"),
        ([f"{LIB}/requests/api.py:post:1", f"{STD}/socket.py:readinto:1"], "other"),
    ],
)
def test_the_kind_of_a_pause(tmp_path, frames, kind):
    program = Program("module")
    program.steps(20)
    program.spend(1000, stack(MAIN, f"{LOOP}:14", *frames))
    program.steps(20)
    assert [part.kind for part in program.judged(tmp_path).parts if part.kind] == [kind]


@pytest.mark.parametrize(
    ("inner", "outer", "place"),
    [
        (["a.py:outer:2", "a.py:inner:7", "a.py:<listcomp>:7"], ["a.py:outer:3"], ("inner", 7)),
        (["a.py:outer:3", f"{LIB}/numpy/core.py:sort:1"], ["a.py:outer:2", "a.py:inner:7"], ("outer", 3)),
        ([f"{LIB}/trainer.py:learn:1", "env.py:move:4"], [f"{LIB}/trainer.py:learn:2"], ("move", 4)),
    ],
)
def test_the_place_is_the_innermost_function_with_a_large_share(parts_of, inner, outer, place):
    program = Program()
    for _ in range(50):
        program.spend(70, stack(MAIN, *inner))
        program.steps(1, 30, stack(MAIN, *outer))
    found = place_of(parts_of(program)["steps"])
    assert (found.function, found.line) == place


def test_a_librarys_time_has_no_place(parts_of):
    program = Program()
    program.spend(500, stack(f"{LIB}/tool/main.py:run:1"))
    assert place_of(parts_of(program)["start_up"]).code is None


def test_of_a_pools_threads_the_one_that_computes_is_the_one_at_work(parts_of):
    def worker(*frames):
        return stack(f"{STD}/concurrent/futures/thread.py:_worker:1", *frames)

    held_up = worker("a.py:handle:2", f"{LIB}/torch/nn/linear.py:forward:1")
    program = Program("module")
    program.other_threads = [
        ThreadSample(2, worker("a.py:handle:1", "a.py:preprocess:2"), True),
        ThreadSample(3, worker(), False),
    ]
    for _ in range(50):
        program.spend(10, held_up)
        program.run.end_step(lambda: held_up)
    assert place_of(parts_of(program)["steps"]).function == "preprocess"


@pytest.mark.thorough
def test_a_day_of_a_million_steps_is_small_and_keeps_its_pauses(tmp_path):
    """Each of its 200 rounds has 5,000 steps of 80 ms, a validation of 30 s and a checkpoint of 4 s."""
    program = Program(sample_every=997 * MS)
    idle = stack(f"{STD}/threading.py:wait:1")
    program.other_threads = [ThreadSample(number, idle, False) for number in range(5)]
    for _ in range(200):
        program.steps(5000, ms=80)
        program.spend(30_000, VALIDATE)
        program.spend(4000, SAVE)
    run = program.judged(tmp_path)
    assert (tmp_path / "samples").stat().st_size < 1e6 and program.now > 24 * 3600 * SECOND
    assert run.facts.steps == 1_000_000
    assert run.time_in("pause") == pytest.approx(200 * 34 * SECOND, rel=0.01)
    pauses = {part.kind: part.ns / SECOND for part in run.parts if part.kind}
    assert pauses["validation"] == pytest.approx(6000, rel=0.1) and pauses["checkpoint"] > 200


def test_stacks_that_are_all_different_and_deep_stay_within_the_bound(tmp_path):
    chance, program = random.Random(0), Program()
    for _ in range(4000):
        where = stack(*(f"a.py:f{chance.randrange(50)}:{chance.randrange(1, 999)}" for _ in range(4)))
        program.steps(1, 7, STEP + where * 50)
    assert program.write_samples(tmp_path / "samples").stat().st_size < 5e6
    described = program.run.describe(True, with_text=False)
    assert sum(map(len, described["stacks"])) <= samples.MOST_FRAMES + 2
    assert sum(ns for _, ns, *_ in described["samples"]) == pytest.approx(program.now, rel=0.01)


@pytest.mark.parametrize("seed", range(12))
def test_short_pauses_keep_their_time_however_seldom_the_run_is_sampled(tmp_path, seed):
    chance = random.Random(seed)
    program = Program(sample_every=chance.choice([19, 53, 97]) * MS)
    step_ms, where = chance.uniform(2, 10), chance.choice([SAVE, ROLLOUT])
    pause_ms, paused_ms = chance.uniform(3, 13) * step_ms, 0
    for _ in range(400):
        program.steps(9, step_ms * chance.uniform(0.95, 1.05))
        program.spend(ms := pause_ms * chance.uniform(0.9, 1.1), where)
        program.steps(1, step_ms)
        paused_ms += ms
    longest = max((part for part in program.judged(tmp_path).parts if part.kind), key=lambda part: part.ns)
    assert place_of(longest).function == ("save_checkpoint" if where is SAVE else "simulate")
    assert longest.ns == pytest.approx(paused_ms * MS, rel=0.1)


def test_stalls_of_a_pauses_length_are_not_added_to_it(parts_of):
    program = Program(sample_every=53 * MS)
    for _ in range(300):
        program.steps(9)
        program.spend(31, SAVE)
        program.steps(10)
        program.steps(1, ms=41)
    assert parts_of(program)["checkpoint"].ns == pytest.approx(300 * 31 * MS, rel=0.1)


@pytest.mark.parametrize(("pause_ms", "steps_between", "is_pause"), [(80, 500, True), (15, 100, False)])
def test_a_little_unnamed_work_is_a_pause_unless_it_may_be_a_wait_for_the_gpu(
    parts_of, pause_ms, steps_between, is_pause
):
    program = Program()
    for _ in range(15):
        program.steps(steps_between, ms=2)
        program.spend(pause_ms, ROLLOUT)
    program.steps(10, ms=2)
    assert ("other" in parts_of(program)) == is_pause
