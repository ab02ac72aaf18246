"""The six scenarios."""

from dataclasses import dataclass, replace

import numpy as np

from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.replay.engine import Outcome
from whyidle.analyze.replay.program import Program
from whyidle.analyze.results import WhatIf
from whyidle.analyze.results.parts import CAUSES
from whyidle.analyze.storage.arrays import Array


@dataclass(frozen=True)
class Scenario:
    title: str
    assumes: str
    edit: Edit


SCENARIOS = {
    "as_recorded": Scenario(
        "As recorded",
        "Nothing changes. CPU work and kernels keep their length and order; every wait is worked out again.",
        Edit(),
    ),
    "no_input_wait": Scenario(
        "Data always ready",
        "Each batch is there at once, and preparing it takes no core from the main thread.",
        Edit.without("input"),
    ),
    "no_syncs": Scenario(
        "No syncs",
        "The CPU never waits for the GPU to finish or to return a small value, and needs no such value to "
        "go on.",
        Edit.without("sync"),
    ),
    "cuda_graphs": Scenario(
        "CUDA graphs",
        "One launch a step replaces all per-op CPU work. Shapes must be fixed; syncs and other code stay.",
        Edit.without("dispatch"),
    ),
    "host_2x": Scenario(
        "CPU twice as fast",
        "All CPU work takes half as long, data loading included. Sleeps and waits for other ranks stay.",
        Edit(host=dict.fromkeys(CAUSES, 0.5) | {"communication": 1}),
    ),
    "gpu_2x": Scenario(
        "GPU twice as fast",
        "Every kernel takes half as long. Copies and collectives do not change.",
        Edit(device={"computes": 0.5}),
    ),
}
NEED_A_DEVICE = ("no_syncs", "cuda_graphs", "gpu_2x")


def run(
    as_recorded: Outcome, program: Program, has_steps: bool, has_device: bool, has_input: bool, sleeps: Array
) -> dict[str, WhatIf]:
    """`sleeps` marks the stacks in which the host sleeps. The shares are left for the diagnosis to fill."""
    unchanged = program.replay.run(Edit()) if program.unprofiled else as_recorded
    rows = {}
    for name, scenario in SCENARIOS.items():
        assumes = scenario.assumes
        if name == "as_recorded":
            outcome = as_recorded
        elif name in NEED_A_DEVICE and not has_device:
            outcome, assumes = unchanged, "No change: this trace has no GPU activity."
        elif name == "no_input_wait" and not has_input:
            outcome = unchanged
            assumes = (
                "No change, but this trace marks no data loading: any that there is counts as other code."
            )
        elif name == "host_2x" and sleeps.any():
            as_before = np.where(sleeps, np.float32(2), np.float32(1))[program.replay.graph.host.stack]
            outcome = program.replay.run(replace(scenario.edit, segments=as_before))
        else:
            outcome = program.replay.run(scenario.edit)
        saving = 0 if name == "as_recorded" else max(unchanged.duration_ns - outcome.duration_ns, 0)
        rows[name] = WhatIf(
            scenario=name,
            duration_ns=outcome.duration_ns,
            step_ns=outcome.step_ns if has_steps else None,
            saving_ns=saving,
            title=scenario.title,
            assumes=assumes,
        )
    return rows
