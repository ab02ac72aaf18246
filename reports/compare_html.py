"""The page of `whyidle compare`."""

from dataclasses import dataclass

from whyidle.analyze.comparison import Comparison
from whyidle.analyze.comparison.results import Part
from whyidle.reports import page

MAX_ROWS = 200
# Keys that a reader could not guess.
SETTINGS = {
    "speed_probe_ns": "Time for a fixed Python loop. More means a slower or busier core.",
    "load": "Processes that wanted a core, on average.",
    "cpu_quota": "The cores' worth of time that a container allows.",
    "usable_cores": "Cores that the program may run on.",
    "torch.default_device": "Set by torch.set_default_device, which slows every torch call.",
    "torch.function_modes": "Each sends every torch call through Python.",
    "torch.anomaly_detection": "Checks every op of the backward pass, slowly.",
    "env.CUDA_LAUNCH_BLOCKING": "At 1, the CPU waits for every kernel.",
    "nvidia_smi.throttled_by": "Why the GPU lowered its clock.",
    "nvidia_smi.other_processes": "Other programs on the GPUs.",
}


@dataclass
class Stride:
    """One bar of the walk from A's time to B's."""

    part: Part
    start_ns: int
    end_ns: int


def render(c: Comparison) -> str:
    walk, at = [], c.a_ns
    for part in c.parts:
        if part.a_ns != part.b_ns:
            walk.append(Stride(part, at, at := at + part.b_ns - part.a_ns))
    return page.render(
        "compare.html",
        c=c,
        walk=walk,
        reach=max(c.a_ns, 1, *(stride.end_ns for stride in walk)),
        MAX_ROWS=MAX_ROWS,
        SETTINGS=SETTINGS,
    )
