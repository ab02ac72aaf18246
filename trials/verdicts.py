"""What came of each attempt, and how the answer tells it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from whyidle.analyze.diagnosis import fixes
from whyidle.analyze.results import Finding
from whyidle.capture.secrets import mask
from whyidle.trials import timing, wording
from whyidle.trials.attempts import Attempt
from whyidle.trials.contest import Arm
from whyidle.trials.likeness import Likeness
from whyidle.trials.results import Trial
from whyidle.trials.runner import Runner

# A one-time cost is told if it is this long, and this share of the plain start, which varies from run to run.
NOTICEABLE_NS, NOTICEABLE_SHARE = 1e9, 0.5
IN_FIRST_RUN = 2  # in place of that share, since watching for the edited lines slows the first run's imports


@dataclass
class Verdict:
    attempt: Attempt
    base: Arm  # the form that it was put on top of
    arm: Arm | None = None
    recipe: fixes.Recipe | None = None
    likeness: Likeness = field(default_factory=lambda: Likeness("unknown", ""))
    gain: timing.Gain | None = None  # as a share of the base's step
    unseen: list[str] = field(default_factory=list)  # edited lines that did not run
    recorded_ns: float | None = None  # the step of which its predicted gain is a share
    kept: bool = False
    together: timing.Gain | None = None  # of all the fixes that were kept only together with this one

    @property
    def results_hold(self) -> bool:
        return self.likeness.results in ("identical", "close")


def as_trial(verdict: Verdict, plain: Arm, runner: Runner) -> Trial:
    attempt, recipe, likeness = verdict.attempt, verdict.recipe, verdict.likeness
    trial = Trial(attempt.id, attempt.value or None, attempt.title or attempt.id, "", None, verdict.kept)
    trial.results, trial.reason = likeness.results, mask(likeness.reason)
    trial.changes_precision = likeness.changes_precision or bool(recipe and recipe.rounding)
    if attempt.predicted and verdict.recorded_ns and plain.expected_ns:
        trial.predicted = round(attempt.predicted * verdict.recorded_ns / plain.expected_ns, 4)
    if recipe:
        trial.title, trial.code, trial.caution = recipe.title, recipe.code, recipe.caution
    if attempt.own and verdict.arm and verdict.gain:
        trial.caution = " ".join(
            wording.unchecked(verdict.unseen, likeness, verdict.base.first, verdict.arm.first)
        )
    if verdict.gain:
        _add_gain(trial, verdict, verdict.gain, plain)
    if arm := verdict.arm:
        before = verdict.base.edit.over(runner.read)
        trial.diff, trial.command = arm.edit.shown_diff(before, runner.folder), new_command(verdict.base, arm)
        places = arm.edit.places(before, plain.edit.over(runner.read), runner.folder)
        trial.where = [f"{name}:{line}" for name, line in places]
        trial.in_patch = trial.kept and bool(trial.diff)
    return trial


def _add_gain(trial: Trial, verdict: Verdict, gain: timing.Gain, plain: Arm) -> None:
    base, arm = verdict.base, verdict.arm
    # A kept gain is from all runs of both sides, so that the kept ones add up to the whole.
    value = 1 - arm.step_ns / base.step_ns if arm and verdict.kept else gain.value
    shares, left = (value, min(gain.low, value), max(gain.high, value)), base.step_ns / plain.step_ns
    trial.gain, trial.gain_low, trial.gain_high = (round(left * share, 4) for share in shares)
    trial.runs, trial.outcome = gain.runs, (verdict.together or gain).outcome
    if verdict.together:
        trial.reason += "; its gain is beyond the noise only together with others"
    if arm:
        trial.per_sample = arm.scale != base.scale
        before, after = (min(run.one_time_ns for run in each.repeats) for each in (base, arm))
        least_share = NOTICEABLE_SHARE if arm.repeats[1:] else IN_FIRST_RUN
        if (cost := after - before) >= max(NOTICEABLE_NS, least_share * before):
            trial.one_time_ns = round(cost)
            trial.payback_steps = round(cost / (base.step_ns * value)) if verdict.kept and value > 0 else None


def new_command(old: Arm, new: Arm) -> str | None:
    is_same = (old.edit.command, old.edit.variables) == (new.edit.command, new.edit.variables)
    return None if is_same else new.edit.as_command()


def findings_left(findings: list[Finding], trials: list[Trial]) -> Iterator[Finding]:
    """A fix that was kept or ruled out is not advised again. An unclear or unwritten one still is."""
    was_run = (each for each in trials if each.diff or each.command or each.runs)
    settled = {each.fix for each in was_run if each.status != "unclear"}
    for finding in findings:
        advice = [fix for fix in finding.fixes if fix.id not in settled]
        if finding.saving_ns and advice:
            yield replace(finding, fixes=advice, fix=fixes.in_words(advice))
