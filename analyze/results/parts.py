"""The parts into which time is split, and the verdicts. Each is one record, which every output uses."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Limit:
    """A verdict: what limits the run."""

    label: str
    title: str
    because: str = ""  # ends "The GPU is idle mainly because ..."


@dataclass(frozen=True)
class TimePart:
    """A kind of work on the device, or a cause of its idle time."""

    id: str
    name: str  # as it stands in a sentence
    meaning: str
    colour: str
    where: str = "host"  # or gpu, ranks, profiler or unknown: what a comparison blames for it
    limit: Limit | None = None  # the verdict when this is what limits the run
    # To be rid of a cause, a replay takes out its host time, and also:
    removes_work: str | None = None  # the activities with this mark in the replay's graph
    removes_wait: str | None = None  # the host's waits with this mark
    replaced_by_graph: bool = False  # one launch a step is left

    @property
    def title(self) -> str:
        return self.name[0].upper() + self.name[1:]


def _by_id(*parts: TimePart) -> dict[str, TimePart]:
    return {part.id: part for part in parts}


# Work is blue and waiting is not. The common parts take Okabe and Ito's colours, which colour-blind readers
# tell apart; no fifteen colours can be, so a colour always comes with its name.
BUSY = _by_id(
    TimePart(
        "compute",
        "computing",
        "The GPU runs kernels, the small programs that do the maths.",
        "#1f7fc1",
        where="gpu",
        limit=Limit("gpu_bound", "The GPU is kept busy"),
    ),
    TimePart("copy", "copying", "The GPU moves data and computes nothing.", "#7cc6f0", where="gpu"),
    TimePart(
        "collective",
        "collectives",
        "The GPU trades data with other GPUs, or waits for them.",
        "#4f55b8",
        where="ranks",
    ),
)
CAUSES = _by_id(
    TimePart(
        "input",
        "data loading",
        "The next batch of data is not ready.",
        "#e69f00",
        limit=Limit("input_bound", "Waiting for data", "it waits for data loading"),
    ),
    TimePart(
        "dispatch",
        "per-op overhead",
        "The CPU prepares and launches operations one by one.",
        "#d55e00",
        limit=Limit(
            "launch_bound",
            "Waiting for launches",
            "the CPU takes longer to launch each op than the GPU takes to run it",
        ),
        replaced_by_graph=True,
    ),
    TimePart(
        "host_code",
        "other CPU code",
        "The CPU runs other code: NumPy, a simulator, logging, I/O.",
        "#cc79a7",
        limit=Limit(
            "host_code_bound", "Waiting for CPU code", "the program is in other code, which gives it no work"
        ),
    ),
    TimePart(
        "sync",
        "syncs",
        "The CPU stops for a result from the GPU, as .item() does.",
        "#e6d53a",
        limit=Limit(
            "sync_bound",
            "Held up by syncs",
            "the CPU keeps stopping for its results, and so cannot queue work ahead",
        ),
        removes_wait="is_sync",
    ),
    TimePart(
        "transfer",
        "preparing copies",
        "The CPU does its share of a copy to or from the GPU.",
        "#009e73",
        limit=Limit("transfer_bound", "Held up by copies", "it waits for copies between CPU and GPU"),
        removes_work="transfers",
        removes_wait="is_copy",
    ),
    TimePart(
        "memory",
        "memory allocation",
        "The CPU allocates or frees memory.",
        "#999933",
        limit=Limit(
            "memory_bound", "Held up by allocation", "the CPU keeps allocating and freeing GPU memory"
        ),
        removes_wait="is_free",
    ),
    TimePart(
        "communication",
        "waiting for ranks",
        "The CPU waits for another process of the same job.",
        "#9a4fb0",
        where="ranks",
        limit=Limit(
            "communication_bound", "Held up by communication", "it waits on communication with other ranks"
        ),
        removes_work="communicates",
    ),
    TimePart(
        "warmup",
        "loading or compiling",
        "First-time work: loading, compiling, tuning.",
        "#96663a",
        limit=Limit(
            "warmup",
            "Loading, compiling or tuning",
            "this recording is mostly warm-up: loading, compiling and tuning",
        ),
    ),
    TimePart("launch_latency", "launch delay", "The driver takes a launched kernel to the GPU.", "#f5b896"),
    TimePart(
        "device_wait",
        "queue stalls",
        "Work was sent, but the GPU has not started it.",
        "#a83255",
        where="gpu",
        limit=Limit(
            "device_wait",
            "Queued work does not start",
            "work that is already launched does not start, which is not the CPU's doing",
        ),
    ),
    TimePart(
        "profiler",
        "profiler work",
        "The profiler's own work, which a normal run does not have.",
        "#b9bec6",
        where="profiler",
    ),
    TimePart("unknown", "unexplained waits", "The trace does not say.", "#7b828c", where="unknown"),
)
PARTS = BUSY | CAUSES
# Arrays hold a cause as its position.
CAUSE_CODE = {cause: code for code, cause in enumerate(CAUSES)}


@dataclass(frozen=True, kw_only=True)
class PhaseKind(TimePart):
    """What a part of the loop does: the steps, or something between them."""

    finding: str = ""  # the id of the finding about all of it
    cause: str = "host_code"  # of the GPU's idle time, unless it runs the model
    where: str = "pauses"
    in_title: str = ""  # ends the title of a finding or a row that is about a part of it


STEPS = PhaseKind("steps", "steps", "The turns of the program's loop.", BUSY["compute"].colour)
SLOW_STEPS = PhaseKind(
    "slow_steps",
    "slow steps outside the recording",
    "The whole run was slower than the few steps that were recorded, so no trace shows why.",
    "#5c6470",
    finding="pause",
    cause="unknown",
    where="unknown",
)
VALIDATION = PhaseKind(
    "validation",
    "validation",
    "The program tests its model.",
    "#2d8f8a",
    finding="validation",
    cause="unknown",
    in_title=", in validation",
)
CHECKPOINTS = PhaseKind(
    "checkpoint", "saving checkpoints", "The program saves its state.", "#6b8e23", finding="checkpoints"
)
WAITING = PhaseKind(
    "waiting",
    "waiting for work",
    "No request or input has come.",
    "#a9b7a0",
    finding="waiting_for_work",
    cause="unknown",
)
COLLECTIONS = PhaseKind(
    "collection",
    "garbage collection",
    "Python goes through its objects to find unused ones.",
    "#b08968",
    finding="automatic_gc",
)
OTHER_PAUSES = PhaseKind(
    "pause",
    "pauses between steps",
    "Now and then, other code runs between steps.",
    "#8c6d9e",
    finding="pause",
)
# A run's parts, and so a comparison, count these among the other pauses.
SLOW_BATCHES = PhaseKind(
    "pause",
    "slow batches",
    "Now and then, a batch is far from ready.",
    "#8c6d9e",
    finding="slow_batches",
    cause="input",
)
PAUSE_KINDS = (VALIDATION, CHECKPOINTS, WAITING, COLLECTIONS, OTHER_PAUSES, SLOW_BATCHES)


def kind_of_pause(id: str | None) -> PhaseKind:
    return next((kind for kind in PAUSE_KINDS if kind.id == id), OTHER_PAUSES)


# A comparison and a batch show a trace's parts, the other phases, and two parts of their own.
COMPARED_PARTS = PARTS | _by_id(
    *(kind for kind in PAUSE_KINDS if kind is not SLOW_BATCHES),
    TimePart(
        "input_or_host_code",
        "data loading and other CPU code",
        "These are counted together, because one of the traces does not mark its data loading.",
        PARTS["input"].colour,
    ),
    SLOW_STEPS,
    TimePart(
        "other_process",
        "another process",
        "The GPU takes turns with another program.",
        "#3d3d3d",
        where="gpu",
    ),
)

# What a busy GPU does: the categories of kernels/classes.sql, and the phases of a step.
WORK_CLASSES = {
    "matmul": "matrix products",
    "convolution": "convolutions",
    "attention": "attention",
    "elementwise": "elementwise ops",
    "reduction": "reductions and norms",
    "copy": "copies",
    "collective": "collectives",
    "other": "other kernels",
}
PHASES = {"forward": "forward pass", "backward": "backward pass", "optimizer": "optimizer", "other": "other"}

# The profiler's work and unexplained waits are no limit. A trace that is mostly those is inconclusive.
LIMITS = {id: part.limit for id, part in PARTS.items() if part.limit}
VERDICTS = {limit.label: limit for limit in LIMITS.values()} | {
    "inconclusive": Limit("inconclusive", "Inconclusive"),
    "no_gpu_activity": Limit("no_gpu_activity", "No GPU work recorded"),
}


def in_order(parts: Mapping[str, int]) -> list[tuple[str, int]]:
    """The parts that took time: work first, then the causes of waiting, each largest first."""
    return sorted(((part, ns) for part, ns in parts.items() if ns), key=lambda p: (p[0] in CAUSES, -p[1]))
