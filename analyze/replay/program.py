"""The program that the diagnosis is about: the recorded one, or the same with the profiler taken out."""

from dataclasses import dataclass

import numpy as np

from whyidle.analyze.parts import BUSY, CAUSE_CODE, CAUSES
from whyidle.analyze.replay import breakdown, correction
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.replay.engine import Replay
from whyidle.analyze.replay.true_step import TrueStep
from whyidle.analyze.results import Unprofiled
from whyidle.analyze.storage.database import Array

# Two runs of one program differ by this much, so a replay may be stretched this far to meet the true time.
MOST_STRETCH = 1.2


@dataclass
class Program:
    """Figures are of the busiest device, over the window's steps; with no device, of the main thread."""

    replay: Replay
    replayed_ns: int  # what that replay lasts with no edit
    duration_ns: int
    parts: dict[str, int]
    idle: Array  # by cause and innermost stack
    unprofiled: Unprofiled | None = None

    def saving(self, edit: Edit) -> int:
        return min(max(self.replayed_ns - self.replay.run(edit).duration_ns, 0), self.duration_ns)


def without_profiler(recorded: Program, true_step: TrueStep, steps: int) -> Program | None:
    """None if the GPU's work alone is longer than the true step."""
    duration = true_step.ns * steps
    # The replay leaves out waits that nothing in the trace explains. They are not the profiler's, so they
    # stay.
    left_out = max(recorded.duration_ns - recorded.replayed_ns, 0)
    fitted = correction.fit(recorded.replay, duration - left_out)
    fitted_ns = fitted.run(Edit()).duration_ns
    stretch = duration / max(fitted_ns + left_out, 1)
    if stretch < 1 / MOST_STRETCH:
        return None

    idle = breakdown.idle_by_stack(fitted, recorded.idle.shape[1])
    idle[CAUSE_CODE["device_wait"], -1] += left_out
    if stretch > MOST_STRETCH:  # the true steps do something that the recorded ones did not
        idle[CAUSE_CODE["unknown"], -1] += duration - fitted_ns - left_out
        stretch = 1.0
    busy = np.array([recorded.parts.get(part, 0) / steps for part in BUSY])
    busy[-1] *= fitted.base.device["communicates"]
    compute, copy, collective = _whole_shares(busy, min(round(busy.sum()), true_step.ns))
    idle_ns = true_step.ns - compute - copy - collective
    if not idle.any():
        idle[CAUSE_CODE["device_wait"], -1] = 1
    by_cause = dict(zip(CAUSES, _whole_shares(idle.sum(axis=1), idle_ns), strict=True))
    causes = dict(sorted(by_cause.items(), key=lambda item: -item[1]))
    step = Unprofiled(
        step_ns=true_step.ns,
        busy_ns=true_step.ns - idle_ns,
        idle_ns=idle_ns,
        compute_ns=compute,
        copy_ns=copy,
        collective_ns=collective,
        causes=causes,
        source=true_step.source,
        rough=true_step.rough,
    )
    parts = dict(zip(BUSY, (compute, copy, collective), strict=True)) | causes
    replay = fitted.on_top_of(fitted.base, stretch)
    return Program(
        replay=replay,
        replayed_ns=replay.run(Edit()).duration_ns,
        duration_ns=duration,
        parts={part: ns * steps for part, ns in parts.items() if ns},
        idle=(idle * (idle_ns * steps / idle.sum())).astype(np.int64),
        unprofiled=step,
    )


def with_usual_cost_removed(recorded: Program, times_usual: float) -> Program:
    """A guess at the unprofiled program, good for its length and its gains. Its parts stay as recorded."""
    replay = correction.with_cost_removed(recorded.replay, times_usual)
    replayed = replay.run(Edit()).duration_ns
    duration = recorded.duration_ns - max(recorded.replayed_ns - replayed, 0)
    return Program(replay, replayed, duration, recorded.parts, recorded.idle)


def _whole_shares(weights: Array, total: int) -> list[int]:
    """Whole numbers in proportion to the weights, which add up to `total`."""
    shares = [int(weight / max(weights.sum(), 1e-9) * total) for weight in weights]
    shares[int(np.argmax(weights))] += total - sum(shares)
    return shares
