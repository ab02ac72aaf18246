"""Runs the program with and without one fix, in turns, until the answer is clear."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from whyidle.analyze.trials import losses, timing
from whyidle.analyze.trials.runs import Run
from whyidle.analyze.wording import duration
from whyidle.capture.messages import say
from whyidle.capture.trials.fixes.fix import Fix
from whyidle.capture.trials.plan import Plan
from whyidle.cli.trying.runner import Runner

COMPILING_TAKES = 900  # seconds, at most
BETTER_BY = 0.1  # a search goes on while each value beats the last by this much
NEAR_PREDICTION = 1.25  # or until the step is within this factor of the predicted one, which is an ideal
# One run shows chance only roughly, so it takes this many to reject a fix that chance could excuse.
REPEATS_TO_REJECT = 2


class Failed(Exception):
    """The fix cannot be measured. The message says why."""


@dataclass
class Contest:
    runner: Runner
    plan: Plan  # without the fix
    fix: Fix
    without: list[Run] = field(default_factory=list)
    with_fix: list[Run] = field(default_factory=list)
    one_time_ns: float = 0  # in the fix's first run; later ones find its compiled code in a cache

    def choose_value(self, values: Sequence[str], predicted: float | None) -> None:
        """One run for each value, while they get better and fall short of the prediction."""
        plain = self._run_without()
        tried: dict[str, Run] = {}
        failure = Failed()
        for value in values:
            self.fix.value = value
            try:
                run = self._run_with_fix()
            except Failed as error:
                failure = error
                continue
            is_better = all(run.step_ns < (1 - BETTER_BY) * other.step_ns for other in tried.values())
            if not tried:
                self.one_time_ns = run.one_time_ns - plain.one_time_ns
            if is_better:
                best = value
            tried[value] = run
            ideal = plain.step_ns * (1 - (predicted or 1))
            if not is_better or run.step_ns <= NEAR_PREDICTION * ideal:
                break
        if not tried:
            raise failure
        self.fix.value = best
        if best == next(iter(tried)):  # a later winner may only have been lucky, so its timing starts afresh
            self.without, self.with_fix = [plain], [tried[best]]

    def settle(self) -> None:
        while not self._is_settled():
            if timing.is_turn_of_fix(len(self.without) + len(self.with_fix)):
                self.with_fix.append(self._run_with_fix())
            else:
                self.without.append(self._run_without())

    def gain(self) -> timing.Gain:
        return timing.gain(*([run.step_ns for run in side] for side in (self.without, self.with_fix)))

    def likeness(self) -> losses.Likeness:
        plain, *repeats = (run.values for run in self.without)
        return losses.compare(plain, self.with_fix[0].values, repeats, self.fix.rounding)

    def objection(self) -> str:
        return self.with_fix[0].effects[-1].objection

    def _is_settled(self) -> bool:
        if len(self.without) != len(self.with_fix) or 2 * len(self.without) < timing.FEWEST_RUNS:
            return False
        gain, likeness = self.gain(), self.likeness()
        if self.objection() or likeness.results == "unknown":
            return True
        if likeness.results == "different":
            return not likeness.chance or len(self.without) > REPEATS_TO_REJECT
        return gain.is_settled

    def _run_without(self) -> Run:
        """If rounding does not explain the fix's losses, this shows what other random numbers do to them."""
        is_far = bool(self.with_fix) and self._is_beyond_rounding()
        other_draws = is_far and (self.fix.changes_draws or self.fix.rounding > 0)
        run = self._run("without it", self.plan._replace(other_draws=len(self.without) * other_draws))
        if run.error:
            raise Failed(f"the program failed without this fix: {run.error}")
        return run

    def _is_beyond_rounding(self) -> bool:
        plain, fixed = self.without[0].values, self.with_fix[0].values
        return losses.compare(plain, fixed, [], self.fix.rounding).results == "different"

    def _run_with_fix(self) -> Run:
        fixes = [*self.plan.fixes, (self.fix.id, self.fix.value)]
        plan = self.plan._replace(fixes=fixes, limit=self.plan.limit + COMPILING_TAKES * self.fix.compiles)
        run = self._run(self.fix.title.format(self.fix.value), plan)
        if run.error:
            raise Failed(run.error)
        if not run.effects[-1].sites:
            raise Failed(f"it did not take effect: {run.effects[-1].why_no_effect}")
        self.fix.code = run.effects[-1].code
        return run

    def _run(self, name: str, plan: Plan) -> Run:
        run = self.runner.time(plan)
        say(f"  {name}: {'failed' if run.error else duration(run.step_ns) + ' a step'}")
        return run
