"""Findings. A rule takes the Evidence and returns a Finding or None; list it here to add it."""

from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings import device_side, host_side, per_op, recording
from whyidle.analyze.results import Finding

# More would bury the first.
MAX_FINDINGS = 4
# These never run on a healthy trace, nor on one too weak to judge.
ALARMS = (
    host_side.slow_input,
    per_op.dispatch,
    per_op.too_small_for_gpu,
    host_side.syncs,
    host_side.host_code,
    device_side.transfers,
    host_side.allocator_churn,
    per_op.per_parameter_optimizer,
    per_op.torch_function_mode,
    device_side.communication,
    device_side.device_wait,
)
WORTH_KNOWING = (
    recording.missing_device_events,
    recording.warmup,
    device_side.unused_devices,
    recording.host_timing,
)


def find(evidence: Evidence, alarm: bool) -> list[Finding]:
    """Largest gain first."""
    alarms = [finding for rule in ALARMS if alarm and (finding := rule(evidence))]
    alarms.sort(key=lambda finding: -finding.saving_ns)
    others = [finding for rule in WORTH_KNOWING if (finding := rule(evidence))]
    return sorted(alarms[:MAX_FINDINGS] + others, key=lambda finding: -finding.saving_ns)
