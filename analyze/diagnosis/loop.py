"""The loop: the steps and the pauses between them. It is the basis of every share that a report gives."""

from dataclasses import dataclass

from whyidle.analyze.diagnosis.places import TimeByStack
from whyidle.analyze.whole_run.accounts import Part, Run
from whyidle.analyze.whole_run.activities import runs_model

# No trace covers a pause. One that runs the model for this share of its time may keep the GPU busy.
MODEL_SHARE = 0.2
# Steps that the run's samples hardly saw still count for this share of the loop.
LEAST_STEP_SHARE = 0.001


@dataclass(frozen=True)
class PauseKind:
    id: str  # of its finding
    title: str
    meaning: str
    cause: str  # of the GPU's idle time, unless the pause runs the model


VALIDATION = PauseKind("validation", "Validation", "The program tests its model between steps.", "unknown")
CHECKPOINTS = PauseKind("checkpoints", "Saving checkpoints", "The program saves its state.", "host_code")
SLOW_BATCHES = PauseKind("slow_batches", "Slow batches", "Now and then, a batch is far from ready.", "input")
WAITING = PauseKind("waiting_for_work", "Waiting for work", "No request or input has come.", "unknown")
OTHER = PauseKind(
    "pause", "Pauses between steps", "Now and then, other code runs between steps.", "host_code"
)
KINDS = {"validation": VALIDATION, "checkpoint": CHECKPOINTS, "waiting": WAITING}


@dataclass
class Pause:
    """The run's pauses of one activity."""

    part: Part
    kind: PauseKind
    time: TimeByStack
    ns: int  # its share of the loop, on the scale of the window
    may_use_gpu: bool


class Loop:
    def __init__(self, run: Run | None, steps_ns: int) -> None:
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
    kind = KINDS.get(part.kind or "") or (
        SLOW_BATCHES if time.mostly(lambda label: label.role == "input") else OTHER
    )
    in_model = sum(ns for stack, ns in part.stacks.items() if runs_model(stack))
    may_use_gpu = kind is VALIDATION or (kind is OTHER and in_model > MODEL_SHARE * time.total)
    return Pause(part, kind, time, round(part.ns * scale), may_use_gpu)
