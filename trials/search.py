"""Chooses what to try, round by round, and sums up what came of it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from whyidle.analyze.diagnosis import fixes
from whyidle.analyze.results import Caveat, Finding
from whyidle.capture.errors import CaptureError
from whyidle.capture.messages import say
from whyidle.capture.trials.plan import Plan
from whyidle.trials import runs, timing, wording
from whyidle.trials.attempts import Attempt
from whyidle.trials.contest import Arm, Contests, Failed
from whyidle.trials.edits import Edit
from whyidle.trials.results import Trial, Trials
from whyidle.trials.round import Round, Verdict
from whyidle.trials.runner import Runner
from whyidle.trials.writing.draft import Program

LIMIT_MOVED = 0.1  # after this gain, something else may limit the program
NOTICEABLE_NS = 1e9  # of a one-time cost
# A run has hung when it takes this many times as long as it should, and this many seconds more.
PATIENCE_TIMES, PATIENCE_SECONDS = 3, 30


class Search:
    def __init__(self, runner: Runner, plain: Edit) -> None:
        self._runner = runner
        say("recording the program as it is.")
        first = runner.diagnose(plain, Plan())
        self._first = self._report = first.report
        assert self._first.run and self._first.run.mean_step_ns
        self._plain = self._best = self._recorded = Arm(
            "as it is", plain, expected_ns=self._first.run.mean_step_ns
        )
        self._verdicts: list[Verdict] = []
        self._recorded_for: dict[str, Arm] = {}  # the form whose recording predicted each fix's gain
        self._warnings: list[Caveat] = []
        # The edited program, too, should be timed for long enough.
        left = max(1 - sum(each.predicted or 0 for each in self._suggested()), 0.5)
        warm_up, steps = runs.steps_to_time(
            self._first.run, left * self._first.run.mean_step_ns, runner.seconds
        )
        usual = first.seconds + (warm_up + steps) * self._first.run.mean_step_ns / 1e9
        self._plan = Plan(first.source, steps, warm_up, PATIENCE_TIMES * usual + PATIENCE_SECONDS)
        self._contests = Contests(runner, self._plan, first.seconds)

    def try_given(self, named: Sequence[Attempt], own: Sequence[Attempt]) -> None:
        """The fixes go into the program as it was recorded, and the user's own edits on top."""
        for attempts in filter(
            None,
            [[replace(each, predicted=self._predicted(each)) for each in named], *([each] for each in own)],
        ):
            self._round(attempts)
        self._time_plain_again()

    def try_findings(self) -> None:
        while attempts := list(self._suggested()):
            self._round(attempts)
            if self._is_current():
                break
            say("recording it with the kept fixes, to see what limits it now.")
            try:
                self._report = self._runner.diagnose(self._best.edit, Plan(self._plan.source)).report
            except CaptureError as error:
                self._warnings.append(
                    Caveat("warning", "no_second_diagnosis", f"With the kept fixes, {error}")
                )
                break
            self._recorded = self._best
            self._best.expected_ns = self._report.run.mean_step_ns if self._report.run else None
        self._time_plain_again()

    def _round(self, attempts: Sequence[Attempt]) -> None:
        self._recorded_for |= {each.id: self._recorded for each in attempts}
        program = Program(self._report, self._best.edit, self._runner.open)
        round = Round(self._contests, program, self._best, self._runner.read, self._runner.folder)
        try:
            round.try_all(attempts, self._verdicts)
        finally:
            self._best = round.best

    def _time_plain_again(self) -> None:
        """The answer compares the plain runs with the last form's, and the machine may have changed since."""
        if self._best is not self._plain and max(self._plain.times) < min(self._best.times):
            try:
                self._contests.run(self._plain)
            except Failed:
                return

    def _is_current(self) -> bool:
        """Whether the last recording still shows what limits the program."""
        return self._best is self._recorded or self._best.step_ns > (1 - LIMIT_MOVED) * self._recorded.step_ns

    def _suggested(self) -> Iterator[Attempt]:
        """Each finding's first fix, and then the others."""
        tried = {each.attempt.id for each in self._verdicts}
        findings = [each for each in self._report.findings if each.share >= timing.LEAST_GAIN]
        offers = [
            (position, Attempt(fix.id, predicted=finding.share))
            for finding in findings
            for position, fix in enumerate(fix for fix in finding.fixes if fix.can_be_tried)
        ]
        for _, attempt in sorted(offers, key=lambda offer: offer[0]):
            if attempt.id not in tried:
                tried.add(attempt.id)
                yield attempt

    def _predicted(self, attempt: Attempt) -> float | None:
        for finding in self._report.findings:
            is_its_function = (
                attempt.id == "skip" and finding.place.function == attempt.value.rpartition(".")[2]
            )
            if is_its_function or (
                attempt.id != "skip" and any(fix.id == attempt.id for fix in finding.fixes)
            ):
                return finding.share
        return None

    def patch(self) -> tuple[bytes, str]:
        """The very bytes that ran, and the folder in which to apply them."""
        edit, before = self._best.edit, self._plain.edit.over(self._runner.read)
        folder = edit.folder_for_patch(before, self._runner.folder)
        return edit.diff(before, folder), folder

    def result(self, complete: bool) -> Trials:
        plain, best = self._plain, self._best
        step_ns = plain.step_ns if plain.times else plain.expected_ns or 0
        total = (
            timing.Gain(0, 0, 0, 0) if best is plain else timing.gain(plain.steps_since(), best.steps_since())
        )
        trials = [self._trial(each, step_ns) for each in self._verdicts]
        refused = [
            Caveat(
                "warning",
                "sandbox_refused",
                f"{each} The program went on without it, so its times may differ.",
            )
            for each in self._runner.refusals
        ]
        return Trials(
            schema=1,
            command=plain.edit.as_command(),
            headline=wording.headline(step_ns, total, trials, not plain.repeats or not plain.first.outputs),
            step_ns=round(step_ns),
            fixed_step_ns=round(step_ns if best is plain else best.step_ns),
            gain=round(total.value, 4),
            gain_low=round(total.low, 4),
            gain_high=round(total.high, 4),
            trials=trials,
            findings=list(self._left(trials)) if self._is_current() else [],
            warnings=self._first.warnings + self._warnings + refused,
            on_gpu=bool(self._first.devices),
            complete=complete,
            fixed_command=_new_command(plain, best),
        )

    def _trial(self, verdict: Verdict, step_ns: float) -> Trial:
        attempt, recipe, base, arm = verdict.attempt, verdict.recipe, verdict.base, verdict.arm
        left = base.step_ns / step_ns if base.times else 1
        trial = Trial(attempt.id, attempt.value or None, attempt.title or attempt.id, "", None, verdict.kept)
        if attempt.predicted and (recorded := self._recorded_for[attempt.id]).expected_ns:
            trial.predicted = round(
                attempt.predicted * recorded.expected_ns / (self._plain.expected_ns or 1), 4
            )
        trial.results, trial.reason = verdict.likeness.results, verdict.likeness.reason
        trial.changes_precision = verdict.likeness.changes_precision or bool(recipe and recipe.rounding)
        if recipe:
            trial.title, trial.code, trial.caution = recipe.title, recipe.code, recipe.caution
        if verdict.unseen:
            trial.caution = wording.unseen(verdict.unseen)
        if gain := verdict.gain:
            # From all of both sides' runs, so that the kept gains add up to the whole.
            value = 1 - arm.step_ns / base.step_ns if arm and verdict.kept else gain.value
            shares = (value, min(gain.low, value), max(gain.high, value))
            trial.gain, trial.gain_low, trial.gain_high = (round(left * share, 4) for share in shares)
            trial.runs, trial.outcome = gain.runs, (verdict.together or gain).outcome
            trial.reason += "; its gain is beyond the noise only together with others" * bool(
                verdict.together
            )
        if arm:
            self._describe_edit(trial, base, arm)
        if arm and arm.repeats and base.repeats:
            cost = arm.first.one_time_ns - base.first.one_time_ns
            if cost >= NOTICEABLE_NS and not arm.first.is_traced:
                trial.one_time_ns = round(cost)
                trial.payback_steps = (
                    math.ceil(cost / (step_ns * trial.gain))
                    if trial.outcome == "faster" and trial.gain
                    else None
                )
        return trial

    def _describe_edit(self, trial: Trial, base: Arm, arm: Arm) -> None:
        before, folder = base.edit.over(self._runner.read), self._runner.folder
        trial.diff, trial.command = arm.edit.shown_diff(before, folder), _new_command(base, arm)
        trial.where = [f"{name}:{line}" for name, line in arm.edit.places(before, folder)]
        trial.in_patch, trial.per_sample = trial.kept and bool(trial.diff), arm.scale != base.scale

    def _left(self, trials: list[Trial]) -> Iterator[Finding]:
        """A fix that was kept or ruled out is not advised again. An unclear or unwritten one still is."""
        settled = {
            trial.fix
            for trial, verdict in zip(trials, self._verdicts, strict=True)
            if trial.status != "unclear" and (verdict.arm or verdict.gain)
        }
        for finding in self._report.findings:
            advice = [fix for fix in finding.fixes if fix.id not in settled]
            if finding.saving_ns and advice:
                yield replace(finding, fixes=advice, fix=fixes.in_words(advice))


def _new_command(old: Arm, new: Arm) -> str | None:
    is_same = (old.edit.command, old.edit.variables) == (new.edit.command, new.edit.variables)
    return None if is_same else new.edit.as_command()
