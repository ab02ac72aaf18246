"""Faults of code that calls the model and does not train it: a rollout, a validation, offline inference."""

import numpy as np

from whyidle.analyze.diagnosis import throughput
from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings import signs
from whyidle.analyze.diagnosis.findings.candidate import Candidate, KnownFault, waits
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.results.parts import STEPS, VALIDATION
from whyidle.analyze.results.wording import count

FEW, TIMES_AS_MANY = 4, 16


def one_at_a_time(evidence: Evidence) -> Candidate | None:
    is_inference = evidence.kind is not STEPS or evidence.is_offline
    samples = throughput.of_model_input(evidence) if is_inference else None
    if not samples or samples > FEW or {"generate", "vllm"} & set(evidence.audiences):
        return None
    if signs.makes_model_in_each_step(evidence):  # then most of the ops are not those of its call
        return None
    acts = "environments" in evidence.audiences and evidence.kind is not VALIDATION
    what = count(samples, "state" if acts else "sample")
    fixes = [
        "validate_faster" if evidence.kind is VALIDATION else "more_environments" if acts else "more_inputs"
    ]
    # With no GPU, a product with one row takes as long as it takes to read the weights.
    stacks, timeline = evidence.stacks, evidence.foreground
    is_fixed = evidence.segments_of("dispatch", "sync", "transfer")
    is_fixed |= (stacks.under(stacks.named("aten::linear$")) & (not evidence.has_device))[timeline.stack]
    lost = (
        evidence.losses["dispatch"] + evidence.losses["sync"]
        if evidence.has_device
        else evidence.host_ns(is_fixed)
    )
    return KnownFault(
        "one_at_a_time",
        f"The model is called on {what} at a time",
        f"{waits(evidence, lost)} on the fixed cost of the model's ops, which is the same for {what} as for "
        "many.",
        fixes,
        evidence.time_of(is_fixed),
        Edit(segments=np.where(is_fixed, np.float32(1 / TIMES_AS_MANY), np.float32(1))),
        f"If each call took {TIMES_AS_MANY} times as many, and hardly longer. The other code stays as it is.",
        "dispatch",
        f"the model is called on {what} at a time",
    )


def gradients_left_on(evidence: Evidence) -> Candidate | None:
    """An op gets a new sequence number only if autograd records it."""
    if (evidence.kind is STEPS and not evidence.is_offline) or evidence.calls(evidence.stacks.of("backward")):
        return None
    # A phase's profile may end with the model's call in the next training step.
    if 2 * evidence.db.one("diagnosis/findings/phases.steps_with_gradients") <= (evidence.window.steps or 1):
        return None
    summary = (
        "Autograd records every op for a backward pass that does not follow. That costs memory and time."
    )
    where = evidence.host_time_in(evidence.stacks.under(evidence.stacks.of("module")))
    return Candidate("gradients_left_on", "Gradients are left on", summary, ["no_gradients"], where)
