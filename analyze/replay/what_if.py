"""The six scenarios."""

from dataclasses import dataclass

from whyidle.analyze.parts import CAUSES
from whyidle.analyze.replay.engine import Edit, Outcome, Replay
from whyidle.analyze.results import WhatIf


@dataclass(frozen=True)
class Scenario:
    title: str
    assumes: str
    edit: Edit


SCENARIOS = {
    "as_recorded": Scenario(
        "As recorded",
        "Nothing changes. Host work and kernels keep their length and order; every wait is worked out again.",
        Edit(),
    ),
    "no_input_wait": Scenario(
        "Data always ready",
        "Each batch is there at once, and preparing it takes no core from the main thread.",
        Edit.without("input"),
    ),
    "no_syncs": Scenario(
        "No syncs",
        "The host never waits for the GPU to finish or to return a small value, and needs no such value to "
        "go on.",
        Edit.without("sync"),
    ),
    "cuda_graphs": Scenario(
        "CUDA graphs",
        "One launch a step replaces all per-op host work. Shapes must be fixed; syncs and other code stay.",
        Edit.without("dispatch"),
    ),
    "host_2x": Scenario(
        "CPU twice as fast",
        "All host work takes half as long, data loading included.",
        Edit(host=dict.fromkeys(CAUSES, 0.5)),
    ),
    "gpu_2x": Scenario(
        "GPU twice as fast",
        "Every kernel takes half as long. Copies and collectives do not change.",
        Edit(device={"computes": 0.5}),
    ),
}
NEED_A_DEVICE = ("no_syncs", "cuda_graphs", "gpu_2x")


def run(replay: Replay, has_steps: bool, has_device: bool, has_input: bool) -> dict[str, WhatIf]:
    outcomes: dict[str, Outcome] = {}
    rows = {}
    for name, scenario in SCENARIOS.items():
        applies = has_device or name not in NEED_A_DEVICE
        outcome = outcomes[name] = replay.run(scenario.edit) if applies else outcomes["as_recorded"]
        rows[name] = WhatIf(
            scenario=name,
            duration_ns=outcome.duration_ns,
            step_ns=outcome.step_ns if has_steps else None,
            saving_ns=max(outcomes["as_recorded"].duration_ns - outcome.duration_ns, 0),
            title=scenario.title,
            assumes=scenario.assumes if applies else "No change: this trace has no GPU activity.",
        )
    if not has_input:
        rows[
            "no_input_wait"
        ].assumes = "No change, but this trace marks no data loading: any that there is counts as other code."
    return rows
