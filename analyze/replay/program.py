"""The program that the diagnosis is about: the recorded one, or the same with the profiler taken out."""

from dataclasses import dataclass, replace

import numpy as np

from whyidle.analyze.replay import breakdown, correction
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.replay.engine import Replay
from whyidle.analyze.replay.true_step import TrueStep
from whyidle.analyze.results import Unprofiled
from whyidle.analyze.results.parts import BUSY, CAUSE_CODE, CAUSES
from whyidle.analyze.storage.arrays import Array

# Two runs of one program differ by this much, so a replay may be stretched this far to meet the true time.
MOST_STRETCH = 1.2
# A profiler makes kernels seem longer by up to this factor.
MOST_KERNEL_STRETCH = 1.05
# Waits that cost nothing are given to other causes once they are this share of the time.
DISPLACED_SHARE = 0.05


@dataclass
class Program:
    """Figures are of the busiest device, over the window's steps; with no device, of the main thread."""

    replay: Replay
    replayed_ns: int  # what that replay lasts with no edit
    duration_ns: int
    parts: dict[str, int]
    idle: Array  # by cause and innermost stack
    unseen_ns: int  # the part of `unknown` in which the device probably ran work that the trace lacks
    displaced_ns: int = 0  # recorded as device_wait, and given to the causes that would take its place
    unprofiled: Unprofiled | None = None

    @property
    def left_out_ns(self) -> int:
        """What waits that nothing in the trace explains add to the program. The replay leaves them out."""
        return max(self.duration_ns - self.replayed_ns, 0)

    def saving(self, edit: Edit) -> int:
        return min(max(self.replayed_ns - self.replay.run(edit).duration_ns, 0), self.duration_ns)


def without_free_waits(recorded: Program) -> Program:
    """A driver that submits launches in batches makes work wait, though the host is no quicker for it.

    If the program would be no shorter without such waits, the idle time goes by the replay's causes.
    """
    waits = min(recorded.parts.get("device_wait", 0), recorded.replay.graph.work.unexplained_ns)
    if waits - recorded.left_out_ns < DISPLACED_SHARE * max(recorded.duration_ns, 1):
        return recorded
    idle = _idle_in(recorded.replay, recorded)
    busy = {part: ns for part, ns in recorded.parts.items() if part in BUSY}
    idle_ns = recorded.duration_ns - sum(busy.values())
    causes = dict(zip(CAUSES, whole_shares(idle.sum(axis=1), idle_ns), strict=True))
    displaced = recorded.parts["device_wait"] - causes["device_wait"]
    return replace(recorded, parts=busy | causes, idle=idle, displaced_ns=displaced)


def _idle_in(replay: Replay, recorded: Program) -> Array:
    """A replay's idle time by cause and stack, with the waits that it leaves out put back."""
    idle = breakdown.idle_by_stack(replay, recorded.idle.shape[1])
    unseen = min(recorded.left_out_ns, recorded.unseen_ns)
    idle[CAUSE_CODE["unknown"], -1] += unseen
    idle[CAUSE_CODE["device_wait"], -1] += recorded.left_out_ns - unseen
    return idle


def without_profiler(recorded: Program, true_step: TrueStep, steps: int) -> Program | None:
    """None if the GPU's work alone is longer than the true step."""
    duration = true_step.ns * steps
    # A capture timed its own steps, so only a time that the user gave can be of something else.
    own_work = sum(recorded.parts.get(part, 0) for part in ("compute", "copy"))
    if true_step.source == "given" and own_work > MOST_KERNEL_STRETCH * duration:
        return None
    left_out = recorded.left_out_ns  # those waits are not the profiler's, so they stay
    known = Edit(segments=true_step.evened_out, pinned=true_step.pinned)
    fitted = correction.fit(recorded.replay.on_top_of(known), duration - left_out)
    fitted_ns = fitted.run(Edit()).duration_ns
    stretch = duration / max(fitted_ns + left_out, 1)
    if stretch < 1 / MOST_STRETCH:
        return None

    idle = _idle_in(fitted, recorded)
    if stretch > MOST_STRETCH:  # the true steps do something that the recorded ones did not
        idle[CAUSE_CODE["unknown"], -1] += duration - fitted_ns - left_out
        stretch = 1.0
    busy = np.array([recorded.parts.get(part, 0) / steps for part in BUSY])
    busy[-1] *= fitted.base.device["communicates"]
    compute, copy, collective = whole_shares(busy, min(round(busy.sum()), true_step.ns))
    idle_ns = true_step.ns - compute - copy - collective
    if not idle.any():
        idle[CAUSE_CODE["device_wait"], -1] = 1
    by_cause = dict(zip(CAUSES, whole_shares(idle.sum(axis=1), idle_ns), strict=True))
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
        unseen_ns=min(recorded.unseen_ns, causes["unknown"] * steps),
        unprofiled=step,
    )


def with_usual_cost_removed(recorded: Program, times_usual: float) -> Program:
    """A guess at the unprofiled program, good for its length and its gains. Its parts stay as recorded."""
    replay = correction.with_cost_removed(recorded.replay, times_usual)
    replayed = replay.run(Edit()).duration_ns
    duration = recorded.duration_ns - max(recorded.replayed_ns - replayed, 0)
    return replace(recorded, replay=replay, replayed_ns=replayed, duration_ns=duration)


def whole_shares(weights: Array, total: int) -> list[int]:
    """Whole numbers in proportion to the weights, which add up to `total`."""
    shares = [int(weight / max(weights.sum(), 1e-9) * total) for weight in weights]
    shares[int(np.argmax(weights))] += total - sum(shares)
    return shares
