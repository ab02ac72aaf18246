"""What each part of the time and each verdict is called, means and looks like, in every output."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Term:
    title: str
    meaning: str
    colour: str


# Work is blue and waiting is not. The common parts take Okabe and Ito's colours, which colour-blind readers
# tell apart; no fifteen colours can be, so a colour always comes with its title.
BUSY = {
    "compute": Term("Computing", "The GPU runs kernels, the small programs that do the maths.", "#1f7fc1"),
    "copy": Term("Copying", "The GPU moves data and computes nothing.", "#7cc6f0"),
    "collective": Term("Exchanging", "The GPU trades data with other GPUs, or waits for them.", "#4f55b8"),
}
CAUSES = {
    "input": Term("Data loading", "The next batch of data is not ready.", "#e69f00"),
    "dispatch": Term("Per-op overhead", "The CPU prepares and launches operations one by one.", "#d55e00"),
    "host_code": Term(
        "Other CPU code", "The CPU runs other code: NumPy, a simulator, logging, I/O.", "#cc79a7"
    ),
    "sync": Term("Syncs", "The CPU stops for a result from the GPU, as .item() does.", "#e6d53a"),
    "transfer": Term("Preparing copies", "The CPU does its share of a copy to or from the GPU.", "#009e73"),
    "memory": Term("Memory allocation", "The CPU allocates or frees memory.", "#999933"),
    "communication": Term("Other ranks", "The CPU waits for another process of the same job.", "#9a4fb0"),
    "warmup": Term("Warm-up", "One-time work: loading, compiling, tuning.", "#96663a"),
    "launch_latency": Term("Launch delay", "The driver takes a launched kernel to the GPU.", "#f5b896"),
    "device_wait": Term("Queued, not started", "Work was sent, but the GPU has not started it.", "#a83255"),
    "profiler": Term("Profiler", "The profiler's own work, which a normal run does not have.", "#b9bec6"),
    "unknown": Term("Unknown", "The trace does not say.", "#7b828c"),
}
PARTS = BUSY | CAUSES

# With no GPU activity the causes split the main thread's time, and ops do their maths on the CPU.
HOST_MEANINGS = {
    "dispatch": "Short tensor operations, whose cost is mostly that of calling them.",
    "host_code": "Other code, or long tensor operations: maths, NumPy, a simulator, I/O.",
}

FRAMES = {
    "user": "Your code",
    "library": "Library code",
    "module": "Model layer",
    "range": "Named range",
    "op": "Op (one tensor operation)",
    "call": "Driver or system call",
}

_GOOD, _NEUTRAL = BUSY["compute"].colour, CAUSES["unknown"].colour
VERDICTS = {
    "gpu_bound": Term("The GPU is kept busy", "The GPU's own work sets the speed.", _GOOD),
    "input_bound": Term("Waiting for data", "Data loading sets the speed.", CAUSES["input"].colour),
    "launch_bound": Term(
        "Waiting for launches",
        "The GPU ends its work faster than the CPU sends it.",
        CAUSES["dispatch"].colour,
    ),
    "sync_bound": Term(
        "Held up by syncs", "The CPU and the GPU take turns and do not overlap.", CAUSES["sync"].colour
    ),
    "host_code_bound": Term(
        "Waiting for CPU code", "Code that does not use the GPU sets the speed.", CAUSES["host_code"].colour
    ),
    "transfer_bound": Term("Held up by copies", "Moving data sets the speed.", CAUSES["transfer"].colour),
    "communication_bound": Term(
        "Held up by communication", "Exchanges between GPUs set the speed.", CAUSES["communication"].colour
    ),
    "memory_bound": Term(
        "Held up by allocation", "Allocating and freeing memory sets the speed.", CAUSES["memory"].colour
    ),
    "warmup": Term("Mostly warm-up", "One-time work fills this recording.", CAUSES["warmup"].colour),
    "device_wait": Term(
        "Queued work does not start", "The GPU had work and did not run it.", CAUSES["device_wait"].colour
    ),
    "inconclusive": Term("Inconclusive", "This trace cannot say what sets the speed.", _NEUTRAL),
    "no_gpu_activity": Term("No GPU work recorded", "The trace shows nothing running on a GPU.", _NEUTRAL),
}

FORMATS = {"torch": "torch.profiler", "nsys": "Nsight Systems", "xplane": "XPlane", "xla-json": "XLA trace"}


def in_order(parts: Mapping[str, int]) -> list[tuple[str, int]]:
    """The parts that took time: work first, then the causes of waiting, each largest first."""
    return sorted(((part, ns) for part, ns in parts.items() if ns), key=lambda p: (p[0] in CAUSES, -p[1]))
