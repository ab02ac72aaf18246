"""The six scenarios."""

from dataclasses import dataclass

from whyidle.analyze.replay import Change, Outcome, Replay
from whyidle.analyze.results import WhatIf
from whyidle.analyze.stacks import CAUSES


@dataclass(frozen=True)
class Scenario:
    title: str
    assumes: str
    change: Change


SCENARIOS = {
    "as_recorded": Scenario(
        "As recorded",
        "Nothing changes. Host work and kernels keep their length and order; every wait is worked out again.",
        Change(),
    ),
    "no_input_wait": Scenario(
        "Data always ready",
        "Each batch is there at once, and preparing it takes no core from the main thread.",
        Change(host={"input": 0}),
    ),
    "no_syncs": Scenario(
        "No syncs",
        "The host never waits for the GPU to finish or to return a small value, and needs no such value to "
        "go on.",
        Change(host={"sync": 0}, skip=("is_sync",)),
    ),
    "cuda_graphs": Scenario(
        "CUDA graphs",
        "One launch a step replaces all per-op host work. Shapes must be fixed; syncs and other code stay.",
        Change(host={"dispatch": 0}, graphs=True),
    ),
    "host_2x": Scenario(
        "CPU twice as fast",
        "All host work takes half as long, data loading included.",
        Change(host=dict.fromkeys(CAUSES, 0.5)),
    ),
    "gpu_2x": Scenario(
        "GPU twice as fast",
        "Every kernel takes half as long. Copies and collectives do not change.",
        Change(device={"computes": 0.5}),
    ),
}
NEED_A_DEVICE = ("no_syncs", "cuda_graphs", "gpu_2x")


def predict(replay: Replay, has_steps: bool, has_device: bool, has_input: bool) -> dict[str, WhatIf]:
    outcomes: dict[str, Outcome] = {}
    rows = {}
    for name, scenario in SCENARIOS.items():
        applies = has_device or name not in NEED_A_DEVICE
        outcome = outcomes[name] = replay.run(scenario.change) if applies else outcomes["as_recorded"]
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
