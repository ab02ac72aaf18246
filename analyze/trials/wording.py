"""A trial's outcome in words."""

from whyidle.analyze.trials.losses import Likeness
from whyidle.analyze.trials.results import Trial
from whyidle.analyze.trials.timing import Gain
from whyidle.analyze.wording import duration, listing


def interval(low: float, high: float) -> str:
    return f"{round(100 * low)} to {round(100 * high)}%"


def on_results(likeness: Likeness, are_losses: bool) -> str:
    what = "the loss" if are_losses else "the model's output"
    if likeness.results == "unknown":
        return "no loss and no output of a model was seen, so its results cannot be checked"
    if likeness.results == "different":
        return f"{what} differs from step {likeness.first_step:,} on, by about {_share(likeness.off_by)}"
    if likeness.results == "identical":
        return f"{what} is unchanged"
    if likeness.chance:
        return f"{what} moves by {_share(likeness.off_by)}, and by {_share(likeness.chance)} by chance alone"
    return f"{what} moves by {_share(likeness.off_by)}, which is rounding"


def _share(share: float) -> str:
    return "under 0.01%" if share < 1e-4 else f"{100 * share:.0f}%" if share >= 0.1 else f"{100 * share:.2g}%"


def headline(step_ns: float, total: Gain, trials: list[Trial], are_losses: bool) -> str:
    kept = [trial for trial in trials if trial.kept]
    if not kept:
        why = "No fix was kept." if trials else "No finding has a fix that can be put in from outside."
        return f"{duration(step_ns)} a step. {why}"
    what = "The loss" if are_losses else "The model's output"
    is_same = all(trial.results == "identical" for trial in kept)
    text = (
        f"{duration(step_ns)} -> {duration(step_ns * (1 - total.value))} a step: {total.value:.0%} less "
        f"({interval(total.low, total.high)}). "
        f"{what} {'is unchanged' if is_same else 'moves no more than chance or rounding explains'}."
    )
    if coarser := [trial.title for trial in kept if trial.changes_precision]:
        text += f" The precision is lower, with {listing(coarser)}: check that a whole run ends as well."
    return text
