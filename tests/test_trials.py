"""How `whyidle try` searches and times. These runs are made up; tests/capture/test_try.py makes real ones."""

import collections
import math
import random
import zlib
from dataclasses import replace
from pathlib import Path

import pytest

from tests.browser import browser, cut_by_print, visit  # noqa: F401
from tests.parts import SAMPLES
from tests.test_likeness import curve
from whyidle.analyze import analyze
from whyidle.analyze.diagnosis import fixes
from whyidle.analyze.results import Finding, Place, RunPart, WholeRun
from whyidle.analyze.results.origins import Entry, Origins
from whyidle.capture.trials.plan import Plan
from whyidle.reports import page, report_summary, trials_summary
from whyidle.trials import contest, runs
from whyidle.trials.attempts import parse
from whyidle.trials.contest import Arm, Contests
from whyidle.trials.edits import Edit
from whyidle.trials.runner import Diagnosis
from whyidle.trials.search import Search

# ruff: noqa: F811

MS = 1_000_000
NOISES = {
    "quiet": lambda chance, turn: chance.gauss(0, 0.005),
    "usual": lambda chance, turn: chance.gauss(0, 0.03),
    "loud": lambda chance, turn: chance.gauss(0, 0.2),
    "stalls": lambda chance, turn: chance.gauss(0, 0.01) + 0.7 * (chance.random() < 0.1),
    "drift": lambda chance, turn: chance.gauss(0, 0.01) - 0.05 * turn,
}


class Noisy:
    """In place of the runner. Each edit's command is its step."""

    def __init__(self, noise, chance):
        self.noise, self.chance, self.turns = NOISES[noise], chance, 0

    def vary(self, step):
        self.turns += 1
        return step * math.exp(self.noise(self.chance, self.turns))

    def time(self, edit, plan):
        return runs.TimedRun(1, steps=1, ns=self.vary(float(edit.command[0])))


def contests_of(noise, chance, *steps):
    runner = Noisy(noise, chance)
    arms = [Arm("", Edit((str(step),))) for step in steps]
    arms[0].expected_ns = runner.vary(1.1 * steps[0])  # the recorder slows a step a little
    return Contests(runner, Plan(), 1), *arms


@pytest.fixture(autouse=True)
def quietly(monkeypatch):
    monkeypatch.setattr(contest, "say", lambda _: None)


@pytest.mark.parametrize("noise", NOISES)
def test_a_program_is_seldom_faster_than_itself_and_a_gain_lies_in_its_interval(noise):
    chance = random.Random(0)

    def gains(factor):
        return [Contests.settle(*contests_of(noise, chance, 1, factor)) for _ in range(1000)]

    assert sum(gain.outcome == "faster" for gain in gains(1)) < 50
    assert sum(gain.low <= 0.4 <= gain.high for gain in gains(0.6)) > 930


@pytest.mark.parametrize("noise", NOISES)
def test_a_useless_fix_seldom_rides_along_with_a_good_one(noise):
    chance, wins = random.Random(0), 0
    for _ in range(1000):
        contests, plain, good, both = contests_of(noise, chance, 1, 0.3, 0.3)
        good.expected_ns = 0.3 * plain.expected_ns
        contests.start(both)
        contests.settle(plain, good, both)
        wins += contests.settle(good, both, both).outcome == "faster"
    assert wins < 50


def test_a_clear_gain_takes_three_runs_and_any_other_clear_answer_four():
    for factor, outcome, count in (
        (0.5, "faster", 3),
        (0.9, "faster", 4),
        (1, "no_difference", 4),
        (1.5, "slower", 4),
    ):
        gain = Contests.settle(*contests_of("quiet", random.Random(0), 1, factor))
        assert (gain.outcome, gain.runs, gain.value) == (outcome, count, pytest.approx(1 - factor, abs=0.02))


def test_the_timed_steps_take_in_whole_rounds_of_pauses_and_fit_a_short_program():
    validation = RunPart("pause", 5000 * MS, None, "validation", 4)
    assert runs.steps_to_time(WholeRun(0, 400, 10 * MS, False, []), 10 * MS, 1.5) == (38, 150)
    assert runs.steps_to_time(WholeRun(0, 400, 20 * MS, False, [validation]), 20 * MS, 1.5)[1] == 200
    assert sum(runs.steps_to_time(WholeRun(0, 40, 10 * MS, True, []), 10 * MS, 1.5)) == 40


TEXT = b"""import torch
model = Net()  # <script>alert(2)</script>
for batch in DataLoader(data):
    step()
    gc.collect()
"""


class Pretended:
    """In place of the runner: `outcome_of(text)` gives a run's step, or its error, for the edited text."""

    seconds, refusals, folder = 1, (), "/p"
    recorded_as = 1  # times the step of a timed run

    def __init__(self, outcome_of, *offers, wrong=None):
        """Each of the `offers` is for one recording: the share that each fix may save."""
        self.outcome_of, self.offers, self.wrong, self.starts = outcome_of, list(offers), wrong, 0

    def open(self, path):
        return "/p/train.py", TEXT

    def read(self, path):
        return TEXT

    def origins(self, edit):
        text = edit.over(self.read)("/p/train.py")

        def at(word):
            return [("train.py", number) for number, line in enumerate(text.splitlines(), 1) if word in line]

        workers = int((text.partition(b"num_workers=")[2] or b"0")[:1])
        settings = {"num_workers": workers, "persistent_workers": 0, "pin_memory": 0}
        loader = Entry("loader", "DataLoader", at(b"Loader"), at(b"Loader"), settings)
        model = Entry("model", "Net", at(b"Net"), device="cuda")
        return Origins("/p", {"train.py": zlib.crc32(text)}, [loader, model], at(b"step"), at(b"collect"))

    def diagnose(self, edit, plan):
        self.starts += 1
        report = analyze(SAMPLES / "simulated_input_bound.json.gz")
        report.run, report.machine["usable_cores"] = WholeRun(0, 1000, 100 * MS, False, []), "2"
        report._program.audiences.append("forks")
        report._program.origins = self.origins(edit)
        report.true_step_ns = round(self.recorded_as * MS * self.outcome_of(self.text_of(edit)))
        report.findings = [
            Finding(
                key,
                key,
                "",
                "",
                "",
                1,
                1,
                "",
                Place(),
                share,
                None,
                fixes.look_up([key, "no_sleep"], ["torch", "forks", "python", "any"], {}),
            )
            for key, share in (self.offers.pop(0) if self.offers else {}).items()
        ]
        return Diagnosis(report, "optimizer", 1)

    def text_of(self, edit):
        return edit.over(self.read)("/p/train.py").decode()

    def time(self, edit, plan):
        self.starts += 1
        text = self.text_of(edit)
        if isinstance(step := self.outcome_of(text), str):
            return runs.TimedRun(1, error=step)
        run = curve(factor=lambda _: 1.5 if self.wrong and self.wrong in text else 1)
        run.ns, run.warm_up_ns = round(10 * step * MS), 30_000 * MS * ("compile" in text)
        run.origins, run.seen = self.origins(edit), [str(number) for number in range(9)]
        return run


def searched(runner, *named):
    search = Search(runner, Edit(("python", "<b>train.py")))
    search.try_given(list(map(parse, named)), []) if named else search.try_findings()
    return search.result(True)


def test_a_value_is_searched_and_the_program_is_diagnosed_again():
    def step(text):
        return 95 if "=2" in text else 80 if "=4" in text else 79 if "=8" in text else 100

    runner = Pretended(step, {"start_workers": 0.6}, {})
    result = searched(runner)
    assert [(trial.fix, trial.value, trial.kept) for trial in result.trials] == [("workers", "4", True)]
    assert result.gain == pytest.approx(0.2) and not runner.offers
    assert result.headline.startswith("100 ms -> 80 ms a step: 25% faster (20% less time).")


@pytest.mark.parametrize(("recorded_as", "timed_runs"), [(1, 3), (1.3, 4)])
def test_two_clear_fixes_take_five_starts_if_the_last_recording_times_the_same_work(recorded_as, timed_runs):
    runner = Pretended(
        lambda text: 10 + 80 * ("collect" in text) + 10 * ("high" not in text),
        {"no_gc_collect": 0.8, "tf32": 0.1},
    )
    runner.recorded_as = recorded_as
    result = searched(runner)
    assert [(trial.kept, trial.gain) for trial in result.trials] == [(True, 0.8), (True, 0.1)]
    assert (result.fixed_step_ns, runner.starts) == (10 * MS, 1 + timed_runs + 1)


def test_fixes_that_gain_nothing_together_get_no_runs_of_their_own():
    runner = Pretended(lambda _: 100)
    result = searched(runner, "tf32", "freeze_gc", "no_gc_collect")
    assert [trial.status for trial in result.trials] == ["no gain"] * 3 and runner.starts == 1 + 4


def test_gains_that_are_each_within_the_noise_are_kept_together():
    turns = collections.Counter()

    def step(text):
        turns[text] += 1
        made = ("high" in text) + ("freeze" in text) + ("collect" not in text)
        return 100 * 0.88**made * (1.15 if turns[text] % 2 else 0.95)

    result = searched(Pretended(step), "tf32", "freeze_gc", "no_gc_collect")
    assert all(trial.kept and "only together" in trial.reason for trial in result.trials)
    assert result.gain_low > 0


def test_a_rejected_fix_is_not_advised_again_but_an_unclear_one_is():
    turns = iter(range(999))

    def step(text):
        return (
            50
            if "high" in text
            else 100 * (1 + next(turns) % 3 * 0.4 * ("freeze" in text)) * (0.7 if "freeze" in text else 1)
        )

    result = searched(Pretended(step, {"tf32": 0.5, "freeze_gc": 0.2}, wrong="high"))
    assert [trial.status for trial in result.trials] == ["rejected", "unclear"]
    assert [[fix.id for fix in each.fixes] for each in result.findings] == [
        ["no_sleep"],
        ["freeze_gc", "no_sleep"],
    ]
    assert "TF32" not in result.findings[0].fix


@pytest.fixture
def several():
    def step(text):
        if "reduce-overhead" in text:
            return "RuntimeError: <script>alert(1)</script>\x1b[2J"
        return 100 * 0.5 ** (("high" in text) + ("compile" in text) + ("=2" in text))

    named = ("tf32", "cuda_graphs", "no_gc_collect", "workers=2", "compile")
    return searched(Pretended(step, wrong="=2"), *named)


def test_gains_add_up_and_a_failure_stops_no_other_fix(several):
    assert [trial.gain for trial in several.trials] == [0.5, None, 0, 0.25, 0.25]
    assert [trial.where for trial in several.trials][2:] == [["train.py:5"], ["train.py:3"], ["train.py:3"]]
    assert several.gain == 0.75 and several.fixed_step_ns == 25 * MS
    assert (several.trials[-1].one_time_ns, several.trials[-1].payback_steps) == (30_000 * MS, 1200)
    text = trials_summary.text(several)
    assert "The precision is lower, with TF32" in " ".join(text.split())
    assert "1,200 steps win back" in text and "+ model.compile()" in text and "\x1b" not in text


@pytest.mark.slow
@pytest.mark.parametrize(("start_s", "more_s", "is_told"), [(1, 0.9, False), (10, 4, False), (10, 6, True)])
def test_a_one_time_cost_is_told_only_if_it_stands_out_from_the_start(start_s, more_s, is_told):
    class SlowToStart(Pretended):
        def time(self, edit, plan):
            run = super().time(edit, plan)
            run.start_ns = round(1e9 * (start_s + more_s * ("collect" not in self.text_of(edit))))
            return run

    (trial,) = searched(SlowToStart(lambda text: 100 if "collect" in text else 80), "no_gc_collect").trials
    assert trial.kept and trial.one_time_ns == (more_s * 1e9 if is_told else None)


def test_a_kept_fix_that_has_no_other_line_to_edit_is_not_also_told_as_failed(monkeypatch):
    recipe = fixes.recipe
    monkeypatch.setattr(fixes, "recipe", lambda *given: recipe(*given)._replace(by_line=True))
    offer = {"no_gc_collect": 0.5}
    result = searched(Pretended(lambda text: 100 if "collect" in text else 50, offer, offer))
    assert [trial.kept for trial in result.trials] == [True]


def test_the_page(several, visit, tmp_path):
    file = Path(tmp_path, "try.html")
    file.write_text(page.render("trials.html", t=several, words=trials_summary), encoding="utf-8")
    shown = visit(file, viewport={"width": 380, "height": 800})
    tags = shown.locator(".trial .tag")
    assert tags.all_inner_texts() == ["kept", "failed", "no gain", "rejected", "kept"]
    colours = tags.evaluate_all("tags => tags.map(tag => getComputedStyle(tag).backgroundColor)")
    assert len({colours[0], colours[2], colours[3]}) == 3
    copied = shown.locator(".diff code.paste").all_inner_texts()
    assert copied == ['torch.set_float32_matmul_precision("high")', "model.compile()"]
    assert all(f"<script>alert({number})" in shown.inner_text("main") for number in (1, 2))
    assert shown.evaluate("document.documentElement.scrollWidth") <= 380
    assert not cut_by_print(shown)


@pytest.mark.slow
def test_several_added_lines_are_copied_as_one(several, visit, tmp_path):
    code = "class Rows:\n\n    def first(self):\n        return 1 < 2"
    added = "".join(f"+{line}\n" for line in code.splitlines())
    trial = replace(
        several.trials[0], diff=f"--- a/a.py\n+++ b/a.py\n@@ -1 +1 @@\n-old\n{added} same\n+key = ***"
    )
    file = Path(tmp_path, "try.html")
    html = page.render("trials.html", t=replace(several, trials=[trial]), words=trials_summary)
    file.write_text(html, encoding="utf-8")
    shown = visit(file)
    shown.click(".diff .copy")
    assert shown.locator(".diff .copy").count() == 1 and shown.evaluate("String(getSelection())") == code


def test_a_report_names_the_command_only_if_a_fix_can_be_tried():
    for name, can in (("input_bound", True), ("healthy", False)):
        text = report_summary.text(analyze(SAMPLES / f"simulated_{name}.json.gz"))
        assert text.endswith("whyidle try -- YOUR COMMAND") == can
    assert not fixes.look_up(["cuda_graphs"], ["vllm", "torch", "any"], {})[0].can_be_tried
    assert not fixes.look_up(["pin_memory"], ["any"], {})[0].can_be_tried
    assert not fixes.look_up(["autocast"], ["torch", "any"], {"type": "float16", "loop_edit": ""})[
        0
    ].can_be_tried
