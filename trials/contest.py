"""Runs forms of the program in turns, until it is clear whether one is faster, and still right."""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import geometric_mean

from whyidle.analyze.results import Report
from whyidle.analyze.results.wording import duration
from whyidle.capture.errors import CaptureError
from whyidle.capture.messages import say
from whyidle.capture.trials.plan import Plan
from whyidle.trials import likeness, timing
from whyidle.trials.edits import Edit, Statement
from whyidle.trials.likeness import Likeness
from whyidle.trials.runner import Runner
from whyidle.trials.runs import TimedRun

CLEAR_GAIN = 0.4  # one run of the base can show this much
NEAR_EXPECTED = 1.25  # a step within this factor of the expected one bears that out
ALIKE = 0.1  # a recording whose step is this near to that of the timed runs has timed the same work
PREPARING_TAKES = 900  # seconds at most, for compiling, or for an edit of the user's to load all its data


class Failed(Exception):
    """The edit cannot be measured. The message says why."""


@dataclass(eq=False)
class Arm:
    """One form of the program, with all its runs. Several contests may share them."""

    name: str
    edit: Edit
    statements: list[Statement] = field(default_factory=list)  # that are to be seen running
    expected_ns: float | None = None  # from a recording, or as predicted
    loader_settings: dict[int, dict[str, int]] = field(default_factory=dict)  # that its edit is to give
    plain_samples: float = 0  # in a step, if this form may take more and then needs fewer steps
    scale: float = 1.0  # makes its steps hold as many samples as the plain one's
    times: dict[int, float] = field(default_factory=dict)  # each run's mean step, by the run's turn
    repeats: list[TimedRun] = field(default_factory=list)  # the runs with the usual random numbers
    # The runs with other random numbers, by when those begin.
    redraws: dict[str, list[TimedRun]] = field(default_factory=dict)
    error: str = ""
    report: Report | None = None  # of a recording of it

    @property
    def first(self) -> TimedRun:
        return self.repeats[0]

    @property
    def step_ns(self) -> float:
        return self.scale * geometric_mean(self.times.values() or [self.expected_ns or 1])

    def steps_since(self, turn: int = 0) -> list[float]:
        return [self.scale * ns for at, ns in self.times.items() if at >= turn]


class Contests:
    """All runs of a search follow one plan, so that they do the same work."""

    def __init__(self, runner: Runner, plan: Plan, seconds_a_run: float) -> None:
        self._runner, self._plan, self._seconds_a_run = runner, plan, seconds_a_run
        self._turns = itertools.count(1)
        self.runs_to_come = 0  # as far as the search can tell
        self.records_the_best = False  # whether the search will, to see what limits the program then

    def record(self, arm: Arm) -> Report:
        """Raises CaptureError. A recording times its steps too, and so can stand in for one more run."""
        if arm.report is None:
            say(f"recording it with {arm.name}, to see what limits it then.")
            arm.report = self._runner.diagnose(arm.edit, Plan(self._plan.source)).report
            if abs((step_ns := arm.report.true_step_ns or 0) / arm.step_ns - 1) <= ALIKE:
                arm.times[next(self._turns)] = step_ns / arm.scale
        return arm.report

    def run(
        self, arm: Arm, other_draws: int = 0, draws_from: str = "step", watched: Sequence[Statement] = ()
    ) -> TimedRun:
        """An arm's first run watches its own statements, unless it is given others."""
        if arm.error and not arm.repeats:
            raise Failed(arm.error)
        compiles = (
            any(b"compile" in (text or b"") for text in arm.edit.files.values())
            or "compile" in arm.edit.as_command()
        )
        is_own = bool(arm.edit.variant)
        plan = self._plan._replace(
            statements=watched or ([] if arm.repeats else arm.statements),
            other_draws=other_draws,
            draws_from=draws_from,
            samples=arm.plain_samples,
            limit=self._plan.limit + PREPARING_TAKES * (compiles or is_own),
        )
        run = self._runner.time(arm.edit, plan)
        self._tell(arm, run)
        if run.error:
            arm.error = run.error
            raise Failed(run.error)
        (arm.redraws.setdefault(draws_from, []) if other_draws else arm.repeats).append(run)
        if not run.is_traced:
            arm.times[next(self._turns)] = run.step_ns
        return run

    def _tell(self, arm: Arm, run: TimedRun) -> None:
        self._seconds_a_run = (self._seconds_a_run + run.seconds) / 2
        self.runs_to_come = max(self.runs_to_come - 1, 1)
        left = self.runs_to_come * self._seconds_a_run
        time = f"{left:.0f} s" if left < 90 else f"{left / 60:.0f} min"
        found = "failed" if run.error else "ran" if run.is_traced else f"{duration(run.step_ns)} a step"
        say(f"  {arm.name}: {found} (at least {time} to go)")

    def start(self, *arms: Arm) -> None:
        """Give each a time."""
        for arm in arms:
            while not arm.times:
                self.run(arm)

    def allow_larger_batches(self, base: Arm, arm: Arm) -> None:
        """With as many steps as the base, inference on larger batches would run out of data, or of time."""
        if self._plan.source != "optimizer":
            self.start(base)
            arm.plain_samples = 0 if base.first.losses else base.first.samples * base.scale

    def check(self, base: Arm, arm: Arm, rounding: float, is_own: bool) -> Likeness:
        """An edit of the user's may shuffle in its own way, so chance then begins before the first step.

        It begins as late as it can, since the program may draw its data too.
        """
        draws_from = "step" if not is_own else "loader" if base.first.loads_first else "optimizer"
        while True:
            redraws = base.redraws.get(draws_from, [])
            found = likeness.compare(base.first, arm.first, base.repeats[1:], redraws, rounding)
            if is_own:
                found = likeness.with_validation(found, base.first, arm.first, base.repeats[1:])
            if found.is_final:
                arm.scale = base.scale / found.samples_times
                return found
            self.run(base, (len(redraws) + 1) * found.draws_differ, draws_from)

    def settle(
        self, base: Arm, arm: Arm, together: Arm | None = None, only_roughly: bool = False
    ) -> timing.Gain:
        """`together` is a third form that ran before both. Its second run shows the noise and any drift."""
        self.start(arm, base)
        around = together if together and together.times and not together.error else arm
        is_first_look = min(len(base.times), len(arm.times)) == 1
        if is_first_look and (only_roughly or self._is_clear(base, arm)):
            if around is together and self.records_the_best and not only_roughly:
                with contextlib.suppress(CaptureError):
                    self.record(around)
            if not _encloses(around, base, arm):
                self.run(around)
            gain = timing.gain(
                base.steps_since(), arm.steps_since(), [] if around in (base, arm) else around.steps_since()
            )
            if only_roughly or (
                _encloses(around, base, arm) and gain.outcome == "faster" and gain.is_settled
            ):
                return gain
        # Older runs of the base may be from a quieter or a busier time.
        since = max((turn for turn in base.times if turn < min(arm.times)), default=0)
        while True:
            without, with_edit = base.steps_since(since), arm.steps_since()
            if len(without) == len(with_edit) > 1 and (gain := timing.gain(without, with_edit)).is_settled:
                return gain
            # The order is A, B, B, A, and so on. A steady drift then hits both alike.
            if len(without) == len(with_edit):
                self.run(max(base, arm, key=lambda each: max(each.times)))
            else:
                self.run(base if len(without) < len(with_edit) else arm)

    @staticmethod
    def _is_clear(base: Arm, arm: Arm) -> bool:
        """The base's only run may have stalled, so it must be near what was expected of it."""
        is_trusted = len(base.times) > 1 or base.step_ns <= NEAR_EXPECTED * (base.expected_ns or 0)
        return is_trusted and arm.step_ns < (1 - CLEAR_GAIN) * base.step_ns


def _encloses(around: Arm, *arms: Arm) -> bool:
    """Whether it has run both before and after the last run of each."""
    turns = [max(arm.times) for arm in arms]
    return len(around.times) > 1 and min(around.times) <= min(turns) and max(around.times) >= max(turns)
