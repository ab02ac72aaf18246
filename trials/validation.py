"""Whether an edit leaves a training run's validation as it is. No loss or weight shows that."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from whyidle.capture.trials.witness import MOST_CALLS
from whyidle.trials import curves
from whyidle.trials.runs import TimedRun

STRAYS = 0.1  # this share of the samples may be off, as when two inputs have one sum by chance


def agrees(plain: TimedRun, other: TimedRun, allowed: float) -> bool | None:
    """The other run may validate in other batches, in another order, or on a part of the samples.

    None if the outputs cannot be compared, as when they are from other steps, or are padded in another way.
    """
    kinds = [{(step, width) for step, width, _, _ in run.evaluations} for run in (plain, other)]
    steps = {step for step, _ in kinds[0]} & {step for step, _ in kinds[1]}
    if not steps or any(step in steps for step, _ in kinds[0] ^ kinds[1]):
        return None
    is_whole = len(plain.evaluations) < MOST_CALLS
    found = {_agree(_samples(plain, step), _samples(other, step), allowed, is_whole) for step in steps}
    if False in found:
        return False
    return None if None in found else True


class _Samples(NamedTuple):
    inputs: list[str | None]  # to as many digits as any order of sums gives
    outputs: list[float]


def _samples(run: TimedRun, step: int) -> _Samples:
    found = _Samples([], [])
    for _, _, inputs, outputs in (each for each in run.evaluations if each[0] == step):
        is_by_sample = len(inputs) == len(outputs)
        found.inputs.extend([f"{each:.5g}" for each in inputs] if is_by_sample else [None] * len(outputs))
        found.outputs.extend(outputs)
    return found


def _agree(plain: _Samples, other: _Samples, allowed: float, is_whole: bool) -> bool | None:
    """Unless the plain validation was seen whole, it may lack most of the other's samples."""
    if _are_near(plain.outputs, other.outputs, allowed):
        return True
    if None in plain.inputs or None in other.inputs:  # as for a detector's boxes, whose rows are no samples
        return None
    outputs_for: dict[str | None, list[float]] = defaultdict(list)
    for fed, output in zip(*plain, strict=True):
        outputs_for[fed].append(output)
    shared = [(fed, output) for fed, output in zip(*other, strict=True) if fed in outputs_for]
    if not shared or (is_whole and 2 * len(shared) < min(len(plain.outputs), len(other.outputs))):
        return False
    # Several samples may have one sum, as tokens often do, so the nearest output counts.
    nearest = [min(outputs_for[fed], key=lambda each: abs(each - output)) for fed, output in shared]
    return _are_near(nearest, [output for _, output in shared], allowed)


def _are_near(first: list[float], second: list[float], allowed: float) -> bool:
    """Each number is a sum, in which much cancels, so one near zero has no digits of its own."""
    off = curves.shares(np.array(first), np.array(second), near_zero=1)
    return bool(np.mean(np.abs(off) > allowed) <= STRAYS)
