"""The loop: the steps and the pauses between them. It is the basis of every share that a report gives."""

from dataclasses import dataclass, field

from whyidle.analyze.diagnosis.places import TimeByStack
from whyidle.analyze.events.spans import Label
from whyidle.analyze.replay import pins
from whyidle.analyze.results import TimeRow
from whyidle.analyze.results.parts import OTHER_PAUSES, SLOW_BATCHES, VALIDATION, PauseKind, kind_of_pause
from whyidle.analyze.whole_run.accounts import Part, RunAccount
from whyidle.analyze.whole_run.activities import runs_model
from whyidle.analyze.whole_run.samples import Moment

# No trace covers a pause. One that runs the model for this share of its time may keep the GPU busy.
MODEL_SHARE = 0.2
# Steps that the run's samples hardly saw still count for this share of the loop.
LEAST_STEP_SHARE = 0.001


@dataclass
class Pause:
    """The run's pauses of one activity."""

    part: Part
    kind: PauseKind
    time: TimeByStack
    ns: int  # its share of the loop, on the scale of the window
    may_use_gpu: bool
    # The breakdown of the part that its own trace stands for, each row with the candidate whose time it is.
    rows: list[tuple[TimeRow, object]] = field(default_factory=list)
    fault: str = ""  # why its trace could not be read

    def moments_within(self, labels: list[Label]) -> list[Moment]:
        """The samples of the functions that a trace has too. With no Python frames in it, that is all."""
        traced = {(label.frame.file, label.frame.function) for label in labels if label.frame}
        spots = ((moment, pins.spot_of(moment.stack).function) for moment in self.part.moments)
        return [moment for moment, function in spots if not traced or function is None or function in traced]


class Loop:
    def __init__(self, run: RunAccount | None, steps_ns: int) -> None:
        """`steps_ns` is the window. The pauses stand to it as they do to all the run's steps."""
        self.pauses: list[Pause] = []
        if run and (loop_ns := run.time_in("steps", "pause")):
            scale = steps_ns / max(run.time_in("steps"), LEAST_STEP_SHARE * loop_ns)
            self.pauses = [_pause(part, scale) for part in run.parts if part.part == "pause"]
        self.ns = steps_ns + sum(pause.ns for pause in self.pauses)

    def share(self, ns: float) -> float:
        """Kernels on several streams can add up to more than all of the time."""
        return min(ns / max(self.ns, 1), 1)


def _pause(part: Part, scale: float) -> Pause:
    time = TimeByStack.of_samples(part.stacks)
    kind = kind_of_pause(part.kind)
    if kind is OTHER_PAUSES and time.mostly(lambda label: label.role == "input"):
        kind = SLOW_BATCHES
    in_model = sum(ns for stack, ns in part.stacks.items() if runs_model(stack))
    may_use_gpu = kind is VALIDATION or (kind is OTHER_PAUSES and in_model > MODEL_SHARE * time.total)
    return Pause(part, kind, time, round(part.ns * scale), may_use_gpu)
