"""Chooses the fixes to try, and tries each on top of those that were kept."""

import math
from collections.abc import Iterator
from statistics import fmean

from whyidle.analyze.results import Caveat, Finding
from whyidle.analyze.trials import runs, timing, wording
from whyidle.analyze.trials.results import Trial, Trials
from whyidle.capture.errors import CaptureError
from whyidle.capture.messages import command_line, say
from whyidle.capture.secrets import mask_command
from whyidle.capture.trials.edits import relative
from whyidle.capture.trials.fixes import FIXES
from whyidle.capture.trials.fixes.fix import Fix
from whyidle.capture.trials.plan import Plan
from whyidle.cli.trying.contest import Contest, Failed
from whyidle.cli.trying.patch import Patch
from whyidle.cli.trying.runner import Runner

LIMIT_MOVED = 0.1  # after this gain, something else may limit the program
NOTICEABLE_NS = 1e9  # of a one-time cost
# A run has hung when it takes this many times as long as it should, and this many seconds more.
PATIENCE_TIMES, PATIENCE_SECONDS = 3, 30


class Search:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        say("recording the program as it is.")
        self._first = self._latest = runner.diagnose(Plan())
        assert self._first.report.run and self._first.report.run.mean_step_ns
        # It stands in until a run with no recorder has timed the step.
        self._step_ns: float = self._first.report.run.mean_step_ns
        self._trials: list[Trial] = []
        self._kept: list[Fix] = []
        self._gains: list[timing.Gain] = []
        self._left_at_diagnosis = 1.0
        self._are_losses = True
        self._warnings: list[Caveat] = []
        self.patch = Patch()

    @property
    def _left(self) -> float:
        """The share of the plain step that the kept fixes leave."""
        return 1 - timing.together(self._gains).value

    def try_findings(self) -> None:
        while True:
            for id in self._suggested():
                self.try_fix(FIXES[id]())
            if self._left > (1 - LIMIT_MOVED) * self._left_at_diagnosis:
                return
            say("recording it with the kept fixes, to see what limits it now.")
            try:
                self._latest = self._runner.diagnose(self._plan_of_kept())
            except CaptureError as error:
                self._warnings.append(
                    Caveat("warning", "no_second_diagnosis", f"With the kept fixes, {error}")
                )
                return
            self._left_at_diagnosis = self._left

    def _suggested(self) -> Iterator[str]:
        for finding in self._latest.report.findings:
            for fix in finding.fixes:
                is_new = all(trial.fix != fix.id for trial in self._trials)
                if fix.can_be_tried and is_new and finding.share >= timing.LEAST_GAIN:
                    yield fix.id

    def try_fix(self, fix: Fix) -> None:
        report = self._latest.report
        shares = (each.share for each in report.findings if self._is_about(each, fix))
        predicted = next((share * self._left_at_diagnosis for share in shares), None)
        trial = Trial(fix.id, None, "", "", predicted, changes_precision=fix.changes_precision)
        contest = Contest(self._runner, self._plan_to_time(), fix)
        say(f"trying {fix.id}." if predicted is None else f"trying {fix.id}, which may save {predicted:.0%}.")
        try:
            if report.framework and report.framework not in fix.frameworks:
                raise Failed(f"it is not for {report.framework}")
            values = [fix.value] if fix.value else fix.values(self._cores())
            contest.choose_value(values, predicted and predicted / self._left)
            contest.settle()
            self._judge(contest, trial)
        except Failed as failure:
            trial.reason = str(failure)
        trial.value, trial.title, trial.caution = fix.value or None, fix.title.format(fix.value), fix.caution
        trial.code = fix.code_for.get(report.framework or "", fix.code).format(fix.value)
        self._trials.append(trial)

    @staticmethod
    def _is_about(finding: Finding, fix: Fix) -> bool:
        if fix.id == "skip":
            return finding.place.function == fix.value.rpartition(".")[2]
        return any(each.id == fix.id for each in finding.fixes)

    def _judge(self, contest: Contest, trial: Trial) -> None:
        gain, likeness, run = contest.gain(), contest.likeness(), contest.with_fix[0]
        if not self._kept:
            self._step_ns = fmean(each.step_ns for each in contest.without)
        trial.gain, trial.gain_low, trial.gain_high = (
            round(self._left * share, 4) for share in (gain.value, gain.low, gain.high)
        )
        trial.runs, trial.outcome = gain.runs, gain.outcome
        trial.results = "different" if contest.objection() else likeness.results
        trial.reason = contest.objection() or wording.on_results(likeness, run.are_losses)
        sites = run.effects[-1].sites
        trial.where = list(
            dict.fromkeys(f"{relative(site[-1][0], run.folder)}:{site[-1][1]}" for site in sites if site)
        )
        if contest.one_time_ns >= NOTICEABLE_NS:
            trial.one_time_ns = round(contest.one_time_ns)
            if gain.outcome == "faster":
                trial.payback_steps = round(trial.one_time_ns / (self._step_ns * self._left * gain.value))
        trial.kept = gain.outcome == "faster" and trial.results in ("identical", "close")
        if trial.kept:
            self._kept.append(contest.fix)
            self._gains.append(gain)
            self._are_losses = run.are_losses
            if edited := self.patch.add(contest.fix, run, self._first.report.framework):
                trial.in_patch, trial.where = True, edited

    def _cores(self) -> int:
        """Those that one rank has to itself."""
        report = self._first.report
        limits = [float(report.machine.get(key) or math.inf) for key in ("usable_cores", "cpu_quota")]
        return max(int(min(*limits, 1024)) // (report.world_size or 1), 1)

    def _plan_of_kept(self) -> Plan:
        return Plan([(fix.id, fix.value) for fix in self._kept], self._first.source)

    def _plan_to_time(self) -> Plan:
        assert self._latest.report.run
        step_ns = self._step_ns * self._left
        warm_up, steps = runs.steps_to_time(self._latest.report.run, step_ns, self._runner.seconds)
        usual = self._first.seconds + (warm_up + steps) * step_ns / 1e9
        usual += sum(trial.one_time_ns or 0 for trial in self._trials if trial.kept) / 1e9
        limit = PATIENCE_TIMES * usual + PATIENCE_SECONDS
        return self._plan_of_kept()._replace(steps=steps, warm_up=warm_up, limit=limit)

    def result(self, complete: bool) -> Trials:
        total, report = timing.together(self._gains), self._latest.report
        tried = {trial.fix for trial in self._trials}
        is_current = self._left > (1 - LIMIT_MOVED) * self._left_at_diagnosis
        refused = [
            Caveat(
                "warning",
                "sandbox_refused",
                f"{sentence} The program went on without it, so its times may differ.",
            )
            for sentence in self._runner.refusals
        ]
        return Trials(
            schema=1,
            command=command_line(mask_command(self._runner.command)),
            headline=wording.headline(self._step_ns, total, self._trials, self._are_losses),
            step_ns=round(self._step_ns),
            fixed_step_ns=round(self._step_ns * self._left),
            gain=round(total.value, 4),
            gain_low=round(total.low, 4),
            gain_high=round(total.high, 4),
            trials=self._trials,
            findings=[
                finding
                for finding in report.findings * is_current
                if finding.saving_ns and not {fix.id for fix in finding.fixes} <= tried
            ],
            warnings=self._first.report.warnings + self._warnings + refused,
            on_gpu=bool(self._first.report.devices),
            complete=complete,
        )
