"""Faults of a phase that calls the model and does not train it, such as a rollout or a validation."""

from whyidle.analyze.diagnosis import throughput
from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Aim, Candidate, waits
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.results.parts import STEPS, VALIDATION
from whyidle.analyze.results.wording import count

FEW, TIMES_AS_MANY = 4, 16


def one_at_a_time(evidence: Evidence) -> Candidate | None:
    samples = throughput.of_model_input(evidence) if evidence.kind is not STEPS else None
    if not samples or samples > FEW or "generate" in evidence.audiences:
        return None
    validates = evidence.kind is VALIDATION
    what = count(samples, "sample" if validates else "state")
    fixes = ["validate_faster"] if validates else ["more_environments", *["act_on_cpu"] * evidence.has_device]
    return Candidate(
        "one_at_a_time",
        f"The model is called on {what} at a time",
        f"{waits(evidence, evidence.losses['dispatch'] + evidence.losses['sync'])} on the fixed cost of the "
        f"model's ops, which is the same for {what} as for many.",
        fixes,
        evidence.idle_in("dispatch", "launch_latency", "sync"),
        Edit(host=dict.fromkeys(("dispatch", "sync", "transfer"), 1 / TIMES_AS_MANY)),
        f"If each call took {TIMES_AS_MANY} times as many, and hardly longer. The other code stays as it is.",
        Aim.KNOWN_FAULT,
        "dispatch",
        f"the model is called on {what} at a time",
    )


def gradients_left_on(evidence: Evidence) -> Candidate | None:
    """An op gets a new sequence number only if autograd records it."""
    if evidence.kind is STEPS or evidence.calls(evidence.stacks.of("backward")):
        return None
    if evidence.db.one("diagnosis/findings/phases.recorded_ops") <= (evidence.window.steps or 1):
        return None
    summary = (
        "Autograd records every op for a backward pass that does not follow. That costs memory and time."
    )
    where = evidence.host_time_in(evidence.stacks.under(evidence.stacks.of("module")))
    return Candidate("gradients_left_on", "Gradients are left on", summary, ["no_gradients"], where)
