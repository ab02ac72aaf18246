"""The steps get slower or quicker, or the memory keeps growing, as the run goes on."""

import statistics
from collections.abc import Iterator

from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Candidate, KnownFault
from whyidle.analyze.diagnosis.places import TimeByStack
from whyidle.analyze.replay import pins
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.results.wording import duration, size
from whyidle.analyze.whole_run.trend import if_growing

# From the first period to the last, the steps grow by this factor, and the memory by this factor and amount.
STEP_GROWTH = 1.3
MEMORY_GROWTH, LEAST_BYTES = 1.1, 50_000_000


def growing_steps(evidence: Evidence) -> Candidate | None:
    steps = if_growing([period.step_ns for period in evidence.trend.periods])
    if steps is None or (run := evidence.run) is None or steps[-1] < STEP_GROWTH * steps[0]:
        return None
    at_start = max(steps[0] - (steps[1] - steps[0]) / 2, 0)  # the first period has already grown
    mean, time = statistics.fmean(steps), TimeByStack.of_samples(evidence.trend.grown)
    found = KnownFault(
        "growing_steps",
        "The steps get slower and slower",
        f"A step takes {duration(steps[0])} in the first fifth of the run, and has grown to "
        f"{duration(steps[-1])} in the last. In a longer run it would go on growing.",
        ["stop_growing"],
        time,
        basis="If every step were as quick as the first ones. This is from the whole run's clock.",
        part="host_code",
        because="its steps keep growing",
        saving_ns=round((1 - at_start / mean) * evidence.loop_ns * run.step_ns / (run.mean_step_ns or 1)),
        is_of_whole_run=True,
    )
    if frame := time.function and time.function.frame:  # this explains other findings about that function
        own = pins.stacks_at(pins.Spot((frame.file, frame.function), waits=False), evidence.stacks)
        found.change, found.own_time = (
            Edit(segments=~own[evidence.foreground.stack]),
            evidence.idle_under(own),
        )
    return found


def first_pass(evidence: Evidence) -> Candidate | None:
    if not (run := evidence.run) or not (first := run.first_pass):
        return None
    summary = (
        f"The first {first.steps:,} steps took {duration(first.step_ns)} each, and the later ones take "
        f"{duration(run.step_ns)}. So it is when new shapes are planned for, or a cache fills. That extra "
        "time counts as start-up, and the figures here are of the later steps."
    )
    where = TimeByStack.of_samples(first.stacks - first.steady_stacks)
    return Candidate("warmup", "A slow first pass", summary, ["after_first_pass"], where)


def growing_memory(evidence: Evidence) -> Iterator[Candidate]:
    periods = evidence.trend.periods[1:]  # in the first, the program and the profiler settle in
    for whose, key in (("process's", "memory_bytes"), ("GPU's", "gpu_memory_bytes")):
        held = if_growing([getattr(period, key) for period in periods])
        if held and held[-1] >= max(MEMORY_GROWTH * held[0], held[0] + LEAST_BYTES):
            each = (held[-1] - held[0]) / (periods[-1].first_step - periods[0].first_step)
            summary = (
                f"The {whose} memory in use grows by about {size(each)} a step, from {size(held[0])} to "
                f"{size(held[-1])}. Unless a cache or a replay buffer is still filling, it will run out."
            )
            yield Candidate("growing_memory", f"The {whose} memory keeps growing", summary, ["keep_less"], "")
