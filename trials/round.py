"""Tries some fixes on one recorded form of the program: first together, then each on top of those kept."""

from collections.abc import Sequence
from dataclasses import replace

from whyidle.analyze.results.wording import listing
from whyidle.capture.messages import say
from whyidle.trials import objections, timing, writing
from whyidle.trials.attempts import Attempt, values_to_search
from whyidle.trials.contest import NEAR_EXPECTED, Arm, Contests, Failed
from whyidle.trials.edits import ANY_LINE, CannotEdit, Read, relative
from whyidle.trials.likeness import Likeness
from whyidle.trials.verdicts import Verdict, new_command
from whyidle.trials.writing.draft import Program

BETTER_BY = 0.1  # a search goes on while each value beats the last by this much


class Round:
    def __init__(self, contests: Contests, program: Program, base: Arm, read: Read, folder: str) -> None:
        self._contests, self._program, self._read, self._folder = contests, program, read, folder
        self._arms: dict[tuple[Attempt, ...], Arm] = {(): base}
        self._kept: tuple[Attempt, ...] = ()
        self._together: Arm | None = None
        self._objections: dict[tuple[Arm, Arm], str] = {}

    @property
    def best(self) -> Arm:
        return self._arms[self._kept]

    def try_all(self, attempts: Sequence[Attempt], verdicts: list[Verdict]) -> None:
        """Each verdict is added as soon as it is known, so that none is lost to a Ctrl-C."""
        first = len(verdicts)
        if self._try_together(attempts, verdicts):
            return
        for at, attempt in enumerate(attempts):
            self._contests.runs_to_come = 2 * (len(attempts) - at) + 1
            verdicts.append(verdict := self._try(attempt))
            if verdict.kept:
                self._kept += (verdict.attempt,)
        self._try_unclear_ones(verdicts[first:])

    def _arm(self, chain: tuple[Attempt, ...]) -> Arm:
        if chain not in self._arms:
            base, settings = self._arms[()], {}
            if own := chain[-1].own:
                edit, name = own(self._arm(chain[:-1]).edit), chain[-1].title
            else:
                recipes = [writing.recipe_for(self._program, each.id, each.value) for each in chain]
                draft = writing.write(self._program, recipes)
                edit, settings = draft.edit(), draft.loader_settings
                name = listing([each.title for each in recipes])
            shares = [each.predicted for each in chain]
            expected = None if None in shares else (base.expected_ns or 0) * (1 - sum(filter(None, shares)))
            statements = edit.statements(base.edit.over(self._read))
            self._arms[chain] = Arm(name, edit, statements, expected, settings)
        return self._arms[chain]

    def _started(self, chain: tuple[Attempt, ...]) -> Arm:
        """An arm's first run may show that a loader of the recording is not used in the timed steps."""
        arm = self._arm(chain)
        if not arm.repeats:
            self._contests.run(arm)
        loaders = dict(enumerate(arm.first.origins.of("loader")))
        wanted = arm.loader_settings
        if unused := {at for at in wanted if at not in loaders or loaders[at].used is None}:
            self._program.unused_loaders |= unused
            del self._arms[chain]
            return self._started(chain)
        recorded = self._program.origins.of("loader")
        for at, names in wanted.items():
            for name in (name for name in names if loaders[at].settings[name] == recorded[at].settings[name]):
                raise Failed(f"it did not take effect: something else sets the DataLoader's `{name}`")
        return arm

    def _try_together(self, attempts: Sequence[Attempt], verdicts: list[Verdict]) -> bool:
        """Returns True if they gain nothing even together, so that none needs runs of its own."""
        chain: tuple[Attempt, ...] = ()
        for attempt in (each for each in attempts if not each.own):
            likeliest = replace(attempt, value=values_to_search(attempt, self._program)[0])
            try:
                self._arm((*chain, likeliest))
                chain += (likeliest,)
            except CannotEdit:
                continue
        if len(chain) < 2:
            return False
        say(f"trying {listing([each.id for each in chain])} together.")
        self._contests.runs_to_come = len(chain) + 3
        try:
            base, self._together = self.best, self._started(chain)
            self._contests.start(self._together, base)
            if (
                len(chain) < len(attempts)
                or abs(self._together.step_ns / base.step_ns - 1) > timing.SMALL_GAIN
            ):
                return False
            gain = self._contests.settle(base, self._together)
        except (Failed, CannotEdit):
            return False
        if gain.outcome != "no_difference" or gain.high >= 2 * timing.SMALL_GAIN:
            return False
        for each in chain:
            likeness = Likeness("unknown", "it was tried only together with the others, which gained nothing")
            recipe = writing.recipe_for(self._program, each.id, each.value)
            verdicts.append(Verdict(each, base, None, recipe, likeness, gain, recorded_ns=base.expected_ns))
        return True

    def _try(self, attempt: Attempt) -> Verdict:
        may_save = f", which may save {attempt.predicted:.0%}" if attempt.predicted else ""
        say(f"trying {attempt.title or attempt.id}{may_save}.")
        verdict = Verdict(attempt, self.best, recorded_ns=self._arms[()].expected_ns)
        try:
            if not attempt.own:
                values = values_to_search(attempt, self._program)
                verdict.recipe = writing.recipe_for(self._program, attempt.id, values[0])
                verdict.attempt = self._best_value(attempt, values)
                verdict.recipe = writing.recipe_for(self._program, attempt.id, verdict.attempt.value)
            verdict.arm = self._arm((*self._kept, verdict.attempt))  # its diff is shown even if it fails
            if attempt.own:
                self._contests.allow_larger_batches(verdict.base, verdict.arm)
            verdict.arm = self._started((*self._kept, verdict.attempt))
            self._judge(verdict, verdict.arm)
        except CannotEdit as error:
            verdict.likeness = Likeness("unknown", f"no edit was written: {error}")
        except Failed as error:
            is_of_base = verdict.base.error == str(error)
            verdict.likeness = Likeness(
                "unknown", "the program failed without this edit: " * is_of_base + str(error)
            )
        return verdict

    def _best_value(self, attempt: Attempt, values: list[str]) -> Attempt:
        """One run for each value, while they get better and fall short of the prediction."""
        best: tuple[Attempt, Arm] | None = None
        for each in (replace(attempt, value=value) for value in values if values[1:]):
            try:
                arm = self._started((*self._kept, each))
                self._contests.start(arm, self.best)
            except (Failed, CannotEdit):
                continue
            if best and arm.step_ns >= (1 - BETTER_BY) * best[1].step_ns:
                break
            best = each, arm
            if self._objection(self.best, arm) or arm.step_ns <= NEAR_EXPECTED * (arm.expected_ns or 0):
                break
        if best and best[0].value != values[0]:  # it may only have been lucky, so its timing starts afresh
            best[1].times.clear()
        return best[0] if best else replace(attempt, value=values[0])

    def _judge(self, verdict: Verdict, arm: Arm) -> None:
        base, is_own = verdict.base, bool(verdict.attempt.own)
        verdict.unseen = self._unseen(arm, is_own) + (self._unseen_removals(base, arm) if is_own else [])
        self._contests.start(arm, base)
        if objection := self._objection(base, arm):
            verdict.likeness = Likeness("different", objection)
            return
        verdict.likeness = self._contests.check(
            base, arm, verdict.recipe.rounding if verdict.recipe else 0, is_own
        )
        verdict.gain = self._contests.settle(base, arm, self._together, only_roughly=not verdict.results_hold)
        verdict.kept = verdict.results_hold and verdict.gain.outcome == "faster"

    def _objection(self, base: Arm, arm: Arm) -> str:
        if (base, arm) not in self._objections:  # reading a large program's code takes seconds
            found = objections.to_edit(base.first, arm.first, self._program.with_edit(arm.edit))
            self._objections[base, arm] = next(found, "")
        return self._objections[base, arm]

    def _unseen_removals(self, base: Arm, arm: Arm) -> list[str]:
        """Taking out code that the runs do not reach, such as a schedule, changes nothing that they show."""
        removed = arm.edit.removed_statements(base.edit.over(self._read))
        seen = self._contests.run(base, watched=removed).seen if removed else []
        return [
            f"{relative(path, self._folder)}:{first} (taken out)"
            for at, (path, first, _) in enumerate(removed)
            if str(at) not in seen
        ]

    def _unseen(self, arm: Arm, is_own: bool) -> list[str]:
        """All of a fix's lines must have run. Of the user's own edit, some part must have been measured."""
        unseen = [each for at, each in enumerate(arm.statements) if str(at) not in arm.first.seen]
        places = [
            relative(path, self._folder) + f":{first}" * (last < ANY_LINE) for path, first, last in unseen
        ]
        base = self._arms[()]
        changes = arm.edit.changes(base.edit.over(self._read))
        is_only_code = not new_command(base, arm) and all(path.endswith(".py") for path, _, _ in changes)
        # The lines of a compiled function run with no trace of them.
        is_unmeasured = (
            is_only_code
            and unseen == arm.statements
            and "compiled" not in self._program.report._program.audiences
        )
        if unseen and (is_unmeasured or not is_own):
            raise Failed(f"it did not take effect: the edited code in {listing(places, 3)} never ran")
        return places

    def _try_unclear_ones(self, verdicts: list[Verdict]) -> None:
        """On a busy machine, gains that are each within the noise may be beyond it together."""
        held = (each for each in verdicts if each.results_hold and not each.kept and not each.attempt.own)
        unclear = [each for each in held if each.gain and each.gain.value >= timing.LEAST_GAIN]
        if len(unclear) < 2:
            return
        say("trying the unclear ones together.")
        chain = (*self._kept, *(each.attempt for each in unclear))
        coarsest = max((each.recipe for each in unclear if each.recipe), key=lambda each: each.rounding)
        joint = Verdict(Attempt(""), self.best, recipe=coarsest)
        try:
            self._judge(joint, self._started(chain))
        except (Failed, CannotEdit):
            return
        if joint.kept:
            self._kept = chain
            for each in unclear:
                each.kept, each.together = True, joint.gain
