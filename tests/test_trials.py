"""How `whyidle try` judges runs. These runs are made up; tests/capture/test_try.py makes real ones."""

import math
import random
from pathlib import Path

import pytest

from tests.browser import browser, cut_by_print, visit  # noqa: F401
from tests.parts import SAMPLES
from whyidle.analyze import analyze
from whyidle.analyze.diagnosis import fixes
from whyidle.analyze.results import RunPart, WholeRun
from whyidle.analyze.trials import losses, runs, timing
from whyidle.analyze.trials.runs import Effect, Run
from whyidle.capture.trials.fixes import FIXES
from whyidle.cli.trying.runner import Diagnosis
from whyidle.cli.trying.search import Search
from whyidle.reports import page, terminal, trials_terminal

# ruff: noqa: F811

MS = 1_000_000


def contest(step_of):
    """`step_of(has_fix, number)` gives a run's step."""
    sides = ([], [])
    for number in range(timing.MOST_RUNS):
        has_fix = timing.is_turn_of_fix(number)
        sides[has_fix].append(step_of(has_fix, number))
        if number % 2 and number >= timing.FEWEST_RUNS - 1 and (gain := timing.gain(*sides)).is_settled:
            return gain


NOISES = {
    "quiet": lambda rng, number: rng.gauss(0, 0.005),
    "usual": lambda rng, number: rng.gauss(0, 0.03),
    "loud": lambda rng, number: rng.gauss(0, 0.2),
    "stalls": lambda rng, number: rng.gauss(0, 0.01) + 0.7 * (rng.random() < 0.1),
    "drift": lambda rng, number: rng.gauss(0, 0.01) - 0.05 * number,
}


@pytest.mark.parametrize("noise", NOISES)
def test_a_program_is_seldom_faster_than_itself_and_a_gain_lies_in_its_interval(noise):
    rng = random.Random(0)

    def gains(factor):
        return [contest(lambda fix, n: factor**fix * math.exp(NOISES[noise](rng, n))) for _ in range(1000)]

    assert sum(gain.outcome == "faster" for gain in gains(1)) < 50
    assert sum(gain.low <= 0.4 <= gain.high for gain in gains(0.6)) > 930


def test_a_clear_answer_takes_four_runs():
    for factor, outcome in ((0.5, "faster"), (1, "no_difference"), (1.5, "slower")):
        gain = contest(lambda fix, _, factor=factor: factor**fix)
        assert (gain.outcome, gain.runs, gain.value) == (outcome, 4, pytest.approx(1 - factor))


def curve(seed=0, noise=0.0, factor=lambda step: 1):
    rng = random.Random(seed)
    return [(step, factor(step) * (1 + rng.gauss(0, noise)) / step**0.5) for step in range(1, 61)]


def test_losses():
    def results(fixed, plain=None, repeats=(), rounding=0):
        return losses.compare(plain or curve(), fixed, repeats, rounding).results

    assert results(curve()[:40]) == "identical"
    assert results([]) == "unknown"
    assert results(curve(1, 1e-5)) == "different"
    assert results(curve(1, 1e-5), rounding=1e-3) == "close"
    late = losses.compare(curve(), curve(factor=lambda step: 1.1 if step > 50 else 1), [curve()], 1e-3)
    assert (late.results, late.first_step) == ("different", 51)
    noisy = {"plain": curve(0, 0.1), "repeats": [curve(1, 0.1)]}
    assert all(results(curve(seed, 0.1), **noisy) == "close" for seed in range(2, 200))
    assert results(curve(2, 0.1, lambda _: 2), **noisy) == "different"
    broken = curve(2, 0.1, lambda step: math.nan if step == 60 else 1)
    assert results(broken, **noisy) == "different"
    assert results(broken, plain=broken) == "identical"


def test_the_timed_steps_take_in_whole_rounds_of_pauses_and_fit_a_short_program():
    validation = RunPart("pause", 5000 * MS, None, "validation", 4)
    assert runs.steps_to_time(WholeRun(0, 400, 10 * MS, False, []), 10 * MS, 1.5) == (38, 150)
    assert runs.steps_to_time(WholeRun(0, 400, 20 * MS, False, [validation]), 20 * MS, 1.5)[1] == 200
    assert sum(runs.steps_to_time(WholeRun(0, 40, 10 * MS, True, []), 10 * MS, 1.5)) == 40


class Pretended:
    """In place of the runner: `step_ms(fixes)` gives a run's step, or its error."""

    command, seconds, refusals = ("python", "<b>train.py"), 1, ()

    def __init__(self, step_ms, samples=("input_bound",)):
        self.step_ms, self.plans, self.samples = step_ms, [], list(samples)

    def diagnose(self, plan):
        report = analyze(SAMPLES / f"simulated_{self.samples.pop(0)}.json.gz")
        report.run, report.machine["usable_cores"] = WholeRun(0, 1000, 100 * MS, False, []), "2"
        return Diagnosis(report, "optimizer", 1)

    def time(self, plan):
        self.plans.append(plan)
        chosen = dict(plan.fixes)
        if isinstance(step := self.step_ms(chosen), str):
            return Run(1, error=step)
        effects = [Effect([[["/p/train.py", 3, None]]], "", "", "edit()") for _ in chosen]
        warm_up = 30_000 * MS * ("compile" in chosen)
        return Run(1, None, 10, round(10 * step * MS), 0, warm_up, curve(), True, effects, "/p")


def test_a_value_is_searched_and_the_program_is_diagnosed_again():
    runner = Pretended(
        lambda fixes: {"2": 95, "4": 80, "8": 79}.get(fixes.get("workers"), 100), ["input_bound", "healthy"]
    )
    search = Search(runner)
    search.try_findings()
    result = search.result(True)
    assert [(trial.fix, trial.value, trial.kept) for trial in result.trials] == [("workers", "4", True)]
    assert result.gain == pytest.approx(0.2) and not runner.samples
    assert result.headline.startswith("100 ms -> 80 ms a step: 20% less (")


@pytest.fixture
def several():
    def step_ms(fixes):
        if "tf32" in fixes and "cuda_graphs" in fixes:
            return "RuntimeError: <script>alert(1)</script>\x1b[2J"
        return 100 * 0.5 ** len(fixes.keys() & {"tf32", "compile"})

    search = Search(Pretended(step_ms))
    for id in ("tf32", "cuda_graphs", "freeze_gc", "compile"):
        search.try_fix(FIXES[id]())
    return search.result(True)


def test_gains_add_up_and_a_failure_stops_no_other_fix(several):
    assert [trial.gain for trial in several.trials] == [0.5, None, 0, 0.25]
    assert several.gain == 0.75 and several.fixed_step_ns == 25 * MS
    assert (several.trials[-1].one_time_ns, several.trials[-1].payback_steps) == (30_000 * MS, 1200)
    text = trials_terminal.summary(several, has_patch=True)
    assert "The precision is lower, with TF32" in " ".join(text.split())
    assert "1,200 steps win back" in text and "not in the patch" in text and "\x1b" not in text


@pytest.mark.slow
def test_the_page(several, visit, tmp_path):
    file = Path(tmp_path, "try.html")
    file.write_text(page.render("trials.html", t=several, words=trials_terminal), encoding="utf-8")
    shown = visit(file, viewport={"width": 380, "height": 800})
    assert shown.locator(".trial .tag").all_inner_texts() == ["kept", "failed", "no gain", "kept"]
    assert "<script>alert(1)" in shown.inner_text("main")
    assert shown.evaluate("document.documentElement.scrollWidth") <= 380
    assert not cut_by_print(shown)


def test_a_report_names_the_command_only_if_a_fix_can_be_tried():
    for name, can in (("input_bound", True), ("healthy", False)):
        text = terminal.summary(analyze(SAMPLES / f"simulated_{name}.json.gz"))
        assert text.endswith("whyidle try -- YOUR COMMAND") == can
    for key, entry in fixes.catalogue().items():
        for audience in entry.get("tried", ()):
            framework = audience if audience in ("jax", "tensorflow") else "torch"
            assert framework in FIXES[entry.get("id", key)].frameworks, key
    assert not fixes.look_up(["cuda_graphs"], ["vllm", "torch", "any"], {})[0].can_be_tried
    assert not fixes.look_up(["pin_memory"], ["any"], {})[0].can_be_tried
