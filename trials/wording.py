"""A trial's outcome in words."""

from collections.abc import Iterator

from whyidle.analyze.results.wording import change_of_speed, duration, listing
from whyidle.trials.likeness import Likeness
from whyidle.trials.results import Trial
from whyidle.trials.runs import TimedRun
from whyidle.trials.timing import Gain


def interval(low: float, high: float) -> str:
    """No edit saves all of the time, so an interval never begins at 100%."""
    return f"{min(round(100 * low), 99)} to {min(round(100 * high), 100)}%"


def unchecked(places: list[str], likeness: Likeness, plain: TimedRun, edited: TimedRun) -> Iterator[str]:
    """What the runs of a user's own edit cannot show."""
    if places:
        where = listing(places, 4)
        yield f"The edited code in {where} was not seen to run, so it is neither timed nor checked."
    if likeness.draws_differ:
        yield (
            "It draws other random numbers, so its results could be compared only on average. For an exact "
            "check, let it draw the same ones."
        )
    if plain.loads_first and not edited.loads_first:
        yield "It does without the DataLoader, so the length of an epoch was not checked."
    if likeness.validation_is_unchecked:
        yield "The outputs of the validation could not be compared."
    if plain.outputs:
        yield "The model's outputs were compared, and not what the program makes of them."


def headline(step_ns: float, total: Gain, trials: list[Trial], are_losses: bool) -> str:
    kept = [trial for trial in trials if trial.kept]
    if not kept:
        why = "No edit was kept." if trials else "No finding has a fix that can be written as an edit."
        return f"{duration(step_ns)} a step. {why}"
    what = "The loss" if are_losses else "The model's output"
    is_same = all(trial.results == "identical" for trial in kept)
    unit = "for the samples of a plain step" if any(trial.per_sample for trial in kept) else "a step"
    fixed_ns = step_ns * (1 - total.value)
    text = (
        f"{duration(step_ns)} -> {duration(fixed_ns)} {unit}: {change_of_speed(step_ns, fixed_ns)}. "
        f"The saving is within {interval(total.low, total.high)}. "
        f"{what} {'is unchanged' if is_same else 'moves no more than chance or rounding explains'}."
    )
    if coarser := [trial.title for trial in kept if trial.changes_precision]:
        text += f" The precision is lower, with {listing(coarser)}: check that a whole run ends as well."
    return text
