"""Whether an edited run has a plain one's results: the model's input, its losses or outputs, its weights."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from whyidle.analyze.results.wording import count
from whyidle.trials import curves, validation
from whyidle.trials.curves import Curve
from whyidle.trials.runs import Rows, TimedRun, have_same_draws

# How far another order of sums moves a loss, as a share of it; and the same for a change to these precisions.
FLOAT32_ROUNDING, TF32_ROUNDING, HALF_ROUNDING = 1e-3, 0.02, 0.05
WEIGHTS_MOVE_MORE = 10  # times as much as a loss, as a share of their update
TIMES_CHANCE = 1.5  # for weights, of which there are so many that chance varies little
LEAST_VARIETY = 0.9  # of the plain run's share of distinct samples
SAME_DATA = 0.02  # of the samples' spread, by which their mean may move beyond chance
SAME_BATCH = 1.1  # batches vary within this factor by chance, as those of graphs do
# Two runs that share this many inputs may differ in their gradients by this much, and this many times chance.
FEWEST_PAIRS, SAME_PULL, PULL_TIMES_CHANCE = 40, 0.25, 2
LEAST_LOSS_SCALE = 2**7  # a GradScaler multiplies the loss by a power of 2, which is at least this


@dataclass(frozen=True)
class Likeness:
    results: str  # identical, close, different or unknown
    reason: str
    draws_differ: bool = False  # whether the edit changes the random numbers, so that chance may explain it
    is_final: bool = True  # False if more plain runs may yet show that chance explains it
    changes_precision: bool = False
    validation_is_unchecked: bool = False
    samples_times: float = 1.0  # how many times as many samples its steps take


def compare(
    plain: TimedRun,
    edited: TimedRun,
    repeats: Sequence[TimedRun] = (),
    redraws: Sequence[TimedRun] = (),
    rounding: float = 0,
) -> Likeness:
    """`repeats` are more plain runs with the same random numbers, and `redraws` with other ones."""
    to_half, to_tf32 = edited.is_half > plain.is_half, edited.has_tf32 > plain.has_tf32
    is_coarser = bool(rounding) or to_half or to_tf32
    rounding = max(
        rounding, HALF_ROUNDING * to_half, TF32_ROUNDING * (to_tf32 or plain.is_half), FLOAT32_ROUNDING
    )
    found = _judge(_Pair(plain, edited), repeats, redraws, rounding)
    times = edited.samples / plain.samples if plain.samples and edited.samples else 1
    trains = bool(plain.losses or plain.first_weights)
    # If each update stays the same, only the shape of the model's input has changed, and not the batch.
    is_proven = found.results in ("identical", "close") and not found.draws_differ
    if 1 / SAME_BATCH <= times <= SAME_BATCH or (trains and is_proven):
        times = 1
    if times != 1 and trains:
        batches = f"{count(edited.samples, 'sample')} in place of {plain.samples:,.0f}"
        found = Likeness("different", f"each update is from {batches}, so the model learns otherwise")
    elif times == 1 and edited.stock_step < plain.stock_step:
        ending = f"ends after {count(edited.stock_step, 'step')}, which the plain one does not"
        found = Likeness("different", f"the program {ending}")
    elif {plain.model_draws, edited.model_draws} == {True, False}:
        change = "now" if edited.model_draws else "no longer"
        found = Likeness("different", f"the model {change} draws random numbers, as for dropout")
    return replace(found, changes_precision=is_coarser, samples_times=times)


def with_validation(
    found: Likeness, plain: TimedRun, edited: TimedRun, repeats: Sequence[TimedRun]
) -> Likeness:
    """For an edit of the user's. With other random numbers, another model is validated."""
    if found.results not in ("identical", "close") or not plain.evaluations:
        return found
    rounding = HALF_ROUNDING if plain.is_half or edited.is_half else TF32_ROUNDING
    allowed = rounding + curves.TIMES_NOISE * (_weights(plain, edited) or 0)
    is_repeatable = not found.draws_differ and all(
        validation.agrees(plain, each, allowed) for each in repeats
    )
    agrees = validation.agrees(plain, edited, allowed) if is_repeatable else None
    if agrees is False:
        reason = "the training is the same, but the model gives other outputs when it is validated"
        return replace(found, results="different", reason=reason, is_final=bool(repeats))
    return replace(found, validation_is_unchecked=agrees is None)


class _Pair:
    """How far a second run is off from a plain one."""

    def __init__(self, plain: TimedRun, other: TimedRun) -> None:
        self.plain, self.other = plain, other
        self.what = "the loss" if plain.losses else "the model's output"
        self.steps, self.values = (
            _losses(plain, other) if plain.losses else _samples(plain.outputs, other.outputs)
        )
        self.fed_steps, self.fed = _samples(plain.fed, other.fed, any_order=bool(plain.losses))
        self.weights = _weights(plain, other)


def _judge(
    pair: _Pair, repeats: Sequence[TimedRun], redraws: Sequence[TimedRun], rounding: float
) -> Likeness:
    plain, edited = pair.plain, pair.other
    # A graph of the whole step shows its first few losses only.
    fewest = min(len(plain.losses or plain.outputs), plain.steps) / 2
    if pair.weights is None and len(pair.values) < max(fewest, 1):
        return Likeness("unknown", "too few losses, outputs and weights were seen to check its results")
    if not pair.values.any() and not pair.weights:
        return Likeness("identical", f"{pair.what if len(pair.values) else 'each weight'} is unchanged")
    noises = [_Pair(plain, each) for each in repeats]
    fault, off_by = _beyond_rounding(pair, noises, rounding)
    if not fault:
        cause = "which is rounding" if off_by <= rounding else "as it does between plain runs"
        return Likeness("close", f"{pair.what} moves by {_share(off_by)}, {cause}")
    if have_same_draws(plain, edited):
        is_exact = any(not each.values.any() and not each.weights for each in noises)
        return Likeness("different", fault, is_final=is_exact or len(repeats) > 1)
    if redraws:
        fault, off_by = _beyond_chance(pair, [_Pair(plain, each) for each in redraws], rounding)
    if fault:
        return Likeness("different", fault, draws_differ=True, is_final=len(redraws) > 1)
    reason = f"it draws other random numbers, and {pair.what} moves by {_share(off_by)}, as it does by chance"
    return Likeness("close", reason, draws_differ=True)


def _beyond_rounding(pair: _Pair, noises: list[_Pair], rounding: float) -> tuple[str, float]:
    values = curves.value_by_value(pair.values, [each.values for each in noises], rounding)
    noise = curves.TIMES_NOISE * max((each.weights or 0 for each in noises), default=0)
    fault = _fault(pair, values, noise + WEIGHTS_MOVE_MORE * (rounding + values.off_by))
    fed = curves.value_by_value(pair.fed, [each.fed for each in noises], rounding)
    # If the results agree to float32's last digits, the model has only got its data in another form.
    if fed.first is not None and (fault or values.off_by > FLOAT32_ROUNDING):
        fault = f"the model is fed other data from step {pair.fed_steps[fed.first]:,} on"
    return fault, values.off_by


def _beyond_chance(pair: _Pair, chances: list[_Pair], rounding: float) -> tuple[str, float]:
    values = curves.on_average(pair.values, [each.values for each in chances], rounding)
    chance = TIMES_CHANCE * max(each.weights or 0 for each in chances)
    fault = _fault(pair, values, chance + WEIGHTS_MOVE_MORE * rounding)
    runs = pair.plain, pair.other, [each.other for each in chances]
    return _other_data(*runs) or _other_targets(*runs) or fault, values.off_by


def _fault(pair: _Pair, values: curves.Distance, allowed_for_weights: float) -> str:
    if values.first is not None:
        return (
            f"{pair.what} differs from step {pair.steps[values.first]:,} on, by about {_share(values.off_by)}"
        )
    if not (pair.weights or 0) <= allowed_for_weights:
        steps, share = pair.plain.stock_step, _share(pair.weights or 0)
        return f"the weights differ after {steps:,} steps, by {share} of their update"
    return ""


def _other_data(plain: TimedRun, edited: TimedRun, redraws: list[TimedRun]) -> str:
    """Other random numbers give other samples, but as many distinct ones, of the same size and spread."""
    streams = [_stream(run.fed)[1] for run in (edited, plain, *redraws)]
    new, *old = (each[: min(map(len, streams))] for each in streams)
    if len(new) < 2:
        return ""
    distinct = min(len(set(each)) for each in old)
    if len(set(new)) < LEAST_VARIETY * distinct - 1:
        return f"the model is fed {len(set(new)):,} distinct samples, in place of {distinct:,}"
    centre, spread = old[0].mean(), old[0].std() or 1
    sizes = [(each - centre) / spread for each in (new, *old)]
    for other, first, *chances in (sizes, [np.abs(each) for each in sizes]):
        distance = curves.on_average(other - first, [each - first for each in chances], SAME_DATA)
        if distance.first is not None:
            return "the model is fed other data, beyond what other random numbers explain"
    return ""


def _other_targets(plain: TimedRun, edited: TimedRun, redraws: list[TimedRun]) -> str:
    """Labels that are mixed up leave the loss as it is until the model has learnt, which may take hours.

    But until then, the same input pulls the model's output the same way, in whichever step it comes.
    Chance shows in the redraws, and in inputs that the plain run itself gets twice.
    """
    off, *chances = (_pulls_apart(plain, run) for run in (edited, plain, *redraws))
    known = [each for each in chances if each is not None]
    if off is None or not known or off <= PULL_TIMES_CHANCE * max(known) + SAME_PULL:
        return ""
    return "the same inputs are trained towards other targets, as if the labels were mixed up"


def _pulls_apart(plain: TimedRun, other: TimedRun) -> float | None:
    """How far the gradients differ for inputs that the runs have at different places, in usual gradients."""
    first_at = {fed: at for at, (fed, _) in reversed(list(enumerate(plain.pulls)))}
    pairs = [(first_at[fed], at) for at, (fed, _) in enumerate(other.pulls) if first_at.get(fed, at) != at]
    if len(pairs) < FEWEST_PAIRS:
        return None
    with np.errstate(all="ignore"):
        first, second = (np.array(run.pulls)[:, 1] for run in (plain, other))
        first, second = (each / np.abs(each).mean() for each in (first, second))
        off = float(np.mean([abs(first[here] - second[there]) for here, there in pairs]))
    return off if np.isfinite(off) else None


def _losses(plain: TimedRun, other: TimedRun) -> tuple[list[int], Curve]:
    """If a step has another number of losses, as with less accumulation, their sum or mean must agree."""
    by_step: list[dict[int, list[float]]] = [defaultdict(list), defaultdict(list)]
    for losses, run in zip(by_step, (plain, other), strict=True):
        for step, loss in run.losses:
            losses[step].append(loss)
    steps = sorted(by_step[0].keys() & by_step[1].keys())
    counts = [np.median([len(side[step]) for step in steps] or [0]) for side in by_step]
    if counts[0] == counts[1]:
        shared = _of_shared_steps(plain.losses, other.losses)
        first, second = (np.array([loss for _, loss in losses]) for losses in shared)
        return [step for step, _ in shared[0]], curves.shares(first, _unscaled(first, second))
    steps = [step for step in steps if [len(side[step]) for side in by_step] == counts]
    sums = [np.array([sum(side[step]) for step in steps]) for side in by_step]
    options = [curves.shares(sums[0], sums[1]), curves.shares(sums[0] / counts[0], sums[1] / counts[1])]
    return steps, min(options, key=lambda off: np.abs(off).sum())


def _of_shared_steps(
    plain: list[tuple[int, Any]], other: list[tuple[int, Any]]
) -> list[list[tuple[int, Any]]]:
    """A step that is replayed as a graph shows nothing."""
    steps = {step for step, _ in plain} & {step for step, _ in other}
    return [[row for row in rows if row[0] in steps] for rows in (plain, other)]


def _unscaled(first: Curve, second: Curve) -> Curve:
    second = second[: len(first)]
    with np.errstate(all="ignore"):
        scale = np.exp2(np.round(np.log2(second / first[: len(second)])))
        is_scaled = np.maximum(scale, 1 / scale) >= LEAST_LOSS_SCALE
        return second / scale if is_scaled.all() and np.isfinite(scale).all() and scale.all() else second


def _stream(rows: Rows, any_order: bool = False) -> tuple[list[int], Curve]:
    """A number for each sample, with its step."""
    samples = [(step, number) for step, numbers in rows for number in numbers]
    samples = sorted(samples) if any_order else samples
    return [step for step, _ in samples], np.array([number for _, number in samples])


def _samples(plain: Rows, other: Rows, any_order: bool = False) -> tuple[list[int], Curve]:
    """With `any_order`, the samples of one step may come in any order."""
    if any_order and plain and other:  # the witness may have stopped within a step
        last = min(plain[-1][0], other[-1][0])
        plain, other = ([row for row in rows if row[0] < last] for rows in _of_shared_steps(plain, other))
    (steps, first), (_, second) = _stream(plain, any_order), _stream(other, any_order)
    return steps, curves.shares(first, second, near_zero=1)  # each is a sum, in which much cancels


def _weights(plain: TimedRun, other: TimedRun) -> float | None:
    """How far a usual weight is off, as a share of its update, in the worst model that both runs have.

    It is the median, since Adam moves a weight that has no gradient by rounding alone.
    """
    found = []
    for name, first in plain.first_weights.items() if plain.stock_step == other.stock_step else ():
        start, end, others = (
            np.array(each) for each in (first, plain.weights.get(name, []), other.weights.get(name, []))
        )
        if len(start) == len(end) == len(others) and (is_updated := np.isfinite(end) & (end != start)).any():
            off = np.nan_to_num(np.abs(others - end)[is_updated], nan=np.inf)
            found.append(max(np.median(off) / np.median(np.abs(end - start)[is_updated]), 1e-12 * off.any()))
    return float(max(found)) if found else None


def _share(share: float) -> str:
    return "under 0.01%" if share < 1e-4 else f"{100 * share:.0f}%" if share >= 0.1 else f"{100 * share:.2g}%"
