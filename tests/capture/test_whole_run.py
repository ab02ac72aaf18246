"""The accounts of the whole run, from made-up steps and stacks."""

import os
import random

import pytest

from tests.capture.simulated import MS, SECOND, stack
from whyidle.capture.in_process.whole_run.activities import activity_of
from whyidle.capture.in_process.whole_run.lengths import Lengths
from whyidle.capture.in_process.whole_run.places import place_of
from whyidle.capture.in_process.whole_run.run import Run
from whyidle.capture.in_process.whole_run.sampler import ThreadSample, working_stacks
from whyidle.capture.in_process.whole_run.samples import Samples

LIB, STD = "/env/site-packages", os.path.dirname(os.__file__)
MAIN = "/job/train.py:<module>:30"
LOOP = "/job/train.py:train_and_evaluate"
STEP = stack(MAIN, f"{LOOP}:12", "/job/train.py:forward:5")
SAVE = stack(MAIN, f"{LOOP}:15", "/job/train.py:save_checkpoint:8", f"{LIB}/torch/serialization.py:save:9")
VALIDATE = stack(MAIN, f"{LOOP}:14", "/job/train.py:validate:20", "/job/train.py:forward:5")
ROLLOUT = stack(MAIN, f"{LOOP}:11", "/job/env.py:simulate:3")
IMPORT = stack("/job/train.py:<module>:1", "<frozen importlib._bootstrap>:_find_and_load:1")
ACCEPT = stack(MAIN, f"{STD}/socketserver.py:serve_forever:1", f"{STD}/selectors.py:select:1")


class Job:
    def __init__(self, serves=False):
        self.now = 0
        self.run = Run(lambda: self.now)
        self.run.restart(serves)

    def spend(self, ms, where):
        """A sample falls every 7 ms."""
        for _ in range(ms):
            self.now += MS
            if self.now % (7 * MS) == 0:
                self.run.add_sample([where], [where])

    def steps(self, count, ms=10):
        for _ in range(count):
            self.spend(ms, STEP)
            self.run.end_step(lambda: stack(MAIN, f"{LOOP}:13"))

    def parts(self, complete=True):
        self.described = self.run.describe(complete, with_text=False)
        run = self.described["run"]
        assert sum(part["ns"] for part in run["parts"]) == run["duration_ns"] == self.now
        assert all(part["ns"] > 0 for part in run["parts"])
        return {part["kind"] or part["part"]: part for part in run["parts"]}


def seconds(part):
    return pytest.approx(part["ns"] / SECOND, abs=0.05)


def test_validation_and_checkpoints_are_told_apart_also_after_the_last_step():
    job = Job()
    job.spend(2000, IMPORT)
    for _ in range(3):
        job.steps(100)
        job.spend(1000, VALIDATE)
        job.spend(500, SAVE)
    job.spend(300, stack("/job/train.py:<module>:31"))
    parts = job.parts()
    assert [seconds(part) for part in parts.values()] == [2, 3, 3, 1.5, 0.3]
    assert list(parts) == ["start_up", "steps", "validation", "checkpoint", "shut_down"]
    assert (parts["checkpoint"]["count"], parts["checkpoint"]["place"]["function"]) == (3, "save_checkpoint")
    assert parts["checkpoint"]["stack"][-1].endswith("torch/serialization.py(9): save")
    run = job.described["run"]
    assert (run["steps"], len(run["step_ns"])) == (300, 299)
    assert run["mean_step_ns"] == pytest.approx(25 * MS, rel=0.02)
    lines = {each["function"]: each["lines"] for each in job.described["lines"]}
    assert [(line["line"], line["calls"]) for line in lines["train_and_evaluate"]] == [(12, "forward")]
    assert "validate" not in lines


def test_a_rollout_before_the_first_step_and_one_under_way_are_pauses_too():
    job = Job()
    job.spend(1000, IMPORT)
    job.spend(3000, ROLLOUT)
    job.steps(50)
    job.spend(2000, ROLLOUT)
    parts = job.parts(complete=False)
    assert (seconds(parts["start_up"]), seconds(parts["other"]), parts["other"]["count"]) == (1, 5, 2)
    assert parts["other"]["place"]["function"] == "simulate"


def test_a_second_step_that_compiles_is_start_up():
    job = Job()
    job.steps(1)
    job.steps(1, ms=5000)
    job.steps(50)
    parts = job.parts()
    assert (seconds(parts["start_up"]), seconds(parts["steps"]), len(parts)) == (5, 0.5, 2)


def test_what_happens_every_few_steps_is_part_of_them():
    job = Job()
    job.steps(1)
    for _ in range(20):
        job.spend(500, ROLLOUT)
        job.steps(3)
    assert "other" not in job.parts()


def test_a_servers_waiting_is_no_part_of_its_steps():
    job = Job(serves=True)
    for _ in range(300):
        job.spend(8, ACCEPT)
        job.steps(1, ms=2)
    parts = job.parts()
    assert (seconds(parts["waiting"]), seconds(parts["steps"])) == (2.4, 0.6)


def test_the_profilers_time_is_its_own():
    job = Job()
    job.steps(20)
    with job.run.for_profiler():
        job.now += 2 * SECOND
    job.run.profiler_started()
    job.steps(10, ms=150)
    job.run.profiler_stopped(true_step=10 * MS)
    job.steps(20, ms=12)
    parts = job.parts()
    assert (seconds(parts["profiler"]), set(parts)) == (3.4, {"start_up", "steps", "profiler"})
    assert job.described["run"]["step_after_profiler_ns"] == 12 * MS


@pytest.mark.parametrize("seed", range(20))
def test_the_parts_always_add_up(seed):
    chance = random.Random(seed)
    job = Job(serves=chance.random() < 0.5)
    for _ in range(60):
        job.spend(chance.choice([0, 3, 400]), chance.choice([SAVE, VALIDATE, ROLLOUT, ACCEPT, IMPORT, ()]))
        job.steps(chance.randrange(12), ms=chance.choice([1, 10]))
        if chance.random() < 0.05:
            job.run.restart(serves=chance.random() < 0.5)
        assert job.parts(complete=chance.random() < 0.5) or not job.now


@pytest.mark.parametrize(
    ("frames", "kind"),
    [
        (["/job/a.py:run_eval:1"], "validation"),
        (["/job/a.py:evaluate_checkpoint:1"], "validation"),
        ([f"{LIB}/lightning/pytorch/loops/evaluation_loop.py:run:1"], "validation"),
        (
            [f"{LIB}/transformers/trainer.py:evaluate:1", f"{LIB}/transformers/trainer.py:save_model:1"],
            "checkpoint",
        ),
        ([f"{LIB}/torch/serialization.py:save:1"], "checkpoint"),
        ([f"{LIB}/torch/utils/checkpoint.py:checkpoint:1"], "other"),
        ([f"{LIB}/torch/distributions/distribution.py:_validate_sample:1"], "other"),
        (["/job/a.py:load_checkpoint:1"], "other"),
        (["/job/a.py:interval_value:1"], "other"),
        *[([f"/job/a.py:{name}:1"], "validation") for name in ("test", "val_one_epoch", "evaluate_on_coco")],
        *[([f"/job/a.py:{name}:1"], "checkpoint") for name in ("saveModel", "maybe_save_best_weights")],
        *[([f"/job/a.py:{name}:1"], "other") for name in ("is_valid", "valid_moves", "max_val", "eval_poly")],
        *[([f"/job/a.py:{name}:1"], "other") for name in ("overwrite_state", "write_statement")],
        ([f"{LIB}/scipy/stats/_kde.py:evaluate:1"], "other"),
        (["/envs/torch/site-packages/flask/app.py:run:1", f"{STD}/selectors.py:select:1"], "waiting"),
        ([f"{STD}/queue.py:get:1", f"{STD}/threading.py:wait:1"], "waiting"),
        ([f"{LIB}/torch/utils/data/dataloader.py:__next__:1", f"{STD}/selectors.py:select:1"], "other"),
        ([f"{LIB}/requests/api.py:post:1", f"{STD}/socket.py:readinto:1"], "other"),
    ],
)
def test_the_kind_of_a_pause(frames, kind):
    loop = stack(MAIN, f"{LOOP}:13")
    assert activity_of(stack(MAIN, f"{LOOP}:14", *frames), loop, serves=True).kind == kind


@pytest.mark.parametrize(("inner", "named"), [(0.6, "inner"), (0.2, "outer"), (0.4, "outer")])
def test_the_place_is_the_innermost_function_with_a_large_share(inner, named):
    samples = Samples()
    samples.add(stack(MAIN, "/job/a.py:outer:2", "/job/a.py:inner:7", "/job/a.py:<listcomp>:7"), inner)
    samples.add(stack(MAIN, "/job/a.py:outer:3", f"{LIB}/numpy/core.py:sort:1"), 1 - inner)
    place = place_of(samples, with_text=False)
    assert (place["function"], place["line"]) == (named, 7 if named == "inner" else 3)


def test_a_function_that_a_trainer_calls_is_named_before_the_line_that_starts_the_trainer():
    samples = Samples()
    samples.add(stack(MAIN, f"{LIB}/trainer.py:learn:1", "/job/env.py:move:4"), 0.4)
    samples.add(stack(MAIN, f"{LIB}/trainer.py:learn:2"), 0.6)
    assert place_of(samples, with_text=False)["function"] == "move"


def test_a_librarys_time_has_no_place():
    samples = Samples()
    samples.add(stack(f"{LIB}/tool/main.py:run:1"), 1)
    assert place_of(samples, with_text=True) is None


def test_memory_is_bounded_and_no_time_is_lost():
    lengths, samples = Lengths(), Samples()
    for number in range(64_000):
        lengths.add(1000 if number < 32_000 else 3000)
        samples.add(((STEP[0][0], number),), 1)
    assert lengths.means() == [1000] * 500 + [3000] * 500
    assert lengths.steps_per_entry == 64
    assert len(samples.weights) <= 2001 and samples.total() == 64_000


def test_of_a_pools_threads_the_one_that_computes_is_the_one_at_work():
    def worker(*frames):
        return stack(f"{STD}/concurrent/futures/thread.py:_worker:1", *frames)

    computing = worker("/job/a.py:handle:1", "/job/a.py:preprocess:2")
    held_up = worker("/job/a.py:handle:2", f"{LIB}/torch/nn/linear.py:forward:1")
    samples = [
        ThreadSample(1, computing, True),
        ThreadSample(2, held_up, False),
        ThreadSample(3, worker(), False),
    ]
    assert working_stacks(samples, held_up) == [computing]
    assert working_stacks(samples[1:], held_up) == [held_up]
