"""Chooses what to try, round by round, and sums up what came of it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from whyidle.analyze.diagnosis import fixes
from whyidle.analyze.results import Caveat, Finding
from whyidle.capture.errors import CaptureError
from whyidle.capture.messages import say
from whyidle.capture.trials.plan import Plan
from whyidle.trials import runs, timing, verdicts, wording
from whyidle.trials.attempts import Attempt
from whyidle.trials.contest import Arm, Contests, Failed
from whyidle.trials.edits import Edit
from whyidle.trials.results import Trials
from whyidle.trials.round import Round
from whyidle.trials.runner import Runner
from whyidle.trials.verdicts import Verdict
from whyidle.trials.writing.draft import Program

LIMIT_MOVED = 0.1  # after this gain, something else may limit the program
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
        if named:
            self._round([replace(each, predicted=self._predicted(each)) for each in named])
        for each in own:
            self._round([each])
        self._time_plain_again()

    def try_findings(self) -> None:
        self._contests.records_the_best = True
        while attempts := list(self._suggested()):
            self._round(attempts)
            # A fix that follows needs the places of the program as it now is.
            if self._best is self._recorded or (self._is_current() and not any(self._suggested())):
                continue
            try:
                self._report = self._contests.record(self._best)
            except CaptureError as error:
                self._warnings.append(
                    Caveat("warning", "no_second_diagnosis", f"With the kept fixes, {error}")
                )
                break
            self._recorded = self._best
            self._best.expected_ns = self._report.run.mean_step_ns if self._report.run else None
        self._time_plain_again()

    def _round(self, attempts: Sequence[Attempt]) -> None:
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
        """Each finding's first fix, then the others, and then those that follow from a verdict."""
        tried = {
            each.attempt.id
            for each in self._verdicts
            if not (each.kept and each.recipe and each.recipe.by_line and self._best is self._recorded)
        }
        findings = [each for each in self._report.findings if not 0 < each.share < timing.LEAST_GAIN]
        offers = [
            (position, Attempt(fix.id, predicted=finding.share or None))
            for finding in findings
            for position, fix in enumerate(fix for fix in finding.fixes if fix.can_be_tried)
        ]
        offers += [(len(offers), Attempt(id)) for id in self._following()]
        for _, attempt in sorted(offers, key=lambda offer: offer[0]):
            if attempt.id not in tried:
                tried.add(attempt.id)
                yield attempt

    def _following(self) -> Iterator[str]:
        audiences = self._report._program.audiences
        for each in self._verdicts:
            ids = (each.recipe.if_kept if each.kept else each.recipe.if_not) if each.recipe else []
            yield from (id for id in ids if fixes.recipe(id, audiences, {}))

    def _predicted(self, attempt: Attempt) -> float | None:
        def is_about(finding: Finding) -> bool:
            if attempt.id == "skip":
                return finding.place.function == attempt.value.rpartition(".")[2]
            return any(fix.id == attempt.id for fix in finding.fixes)

        return next((finding.share for finding in self._report.findings if is_about(finding)), None)

    def patch(self) -> tuple[bytes, str]:
        """The very bytes that ran, and the folder in which to apply them."""
        edit, before = self._best.edit, self._plain.edit.over(self._runner.read)
        folder = edit.folder_for_patch(before, self._runner.folder)
        return edit.diff(before, folder), folder

    def result(self, complete: bool) -> Trials:
        plain, best = self._plain, self._best
        step_ns = plain.step_ns
        total = (
            timing.Gain(0, 0, 0, 0) if best is plain else timing.gain(plain.steps_since(), best.steps_since())
        )
        kept = {each.attempt.id for each in self._verdicts if each.kept and not each.attempt.own}
        # A kept fix is tried again for another line. If there is none, that is no failure.
        told = [each for each in self._verdicts if each.arm or each.attempt.id not in kept]
        trials = [verdicts.as_trial(each, plain, self._runner) for each in told]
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
            fixed_step_ns=round(best.step_ns),
            gain=round(total.value, 4),
            gain_low=round(total.low, 4),
            gain_high=round(total.high, 4),
            trials=trials,
            findings=list(verdicts.findings_left(self._report.findings, trials))
            if self._is_current()
            else [],
            warnings=self._first.warnings + self._warnings + refused,
            on_gpu=bool(self._first.devices),
            complete=complete,
            fixed_command=verdicts.new_command(plain, best),
        )
