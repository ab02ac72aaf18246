"""What the report's page decides for itself: which rows to show, and what to say beside a chart."""

from whyidle.analyze import selection
from whyidle.analyze.results import Finding, Report, WhatIf
from whyidle.analyze.wording import percent

# A change that saves less than this removes something that the trace hardly has.
LEAST_SAVING_SHARE = 0.005
# Latency matters once the GPU is idle for this much of the time with work on its way.
COSTLY_LATENCY_SHARE = 0.1


def scenarios(report: Report) -> list[WhatIf]:
    """Faster hardware is a question for any trace. The other changes need something to remove."""
    always = {"as_recorded", "host_2x"} | ({"gpu_2x"} if report.devices else set())
    return [row for row in report.what_if if row.scenario in always or row.share >= LEAST_SAVING_SHARE]


def latency(report: Report) -> tuple[str, str]:
    """Whether the launch-to-execution latency is a problem, and why."""
    assert report.latency
    times = selection.program_parts(report)
    whole = sum(times.values())
    queued = times.get("device_wait", 0)
    lost = queued + times.get("launch_latency", 0)
    if queued >= COSTLY_LATENCY_SHARE * whole:
        return (
            "This latency is a problem.",
            f"For {percent(queued, whole)} of the time, the GPU is idle with work queued that does not "
            "start.",
        )
    if any(warning.code == "clock_skew" for warning in report.warnings):
        return "This latency cannot be judged.", "The CPU's and the GPU's clocks disagree in this trace."
    cost = f"The GPU is idle for {percent(lost, whole)} of the time while launched work is on its way."
    if lost >= COSTLY_LATENCY_SHARE * whole:
        return (
            "This latency is a symptom, and not the cause.",
            f"{cost} Every launch takes some time, which shows only when the GPU has nothing else queued. "
            "Fewer launches and fewer syncs would hide it.",
        )
    if 2 * report.latency.behind_work_ns > report.latency.total_ns:
        reason = "Kernels mostly wait behind earlier work, which means that the CPU is ahead of the GPU."
    else:
        reason = "Kernels start soon after their launch, as little is queued before them."
    return "This latency is not a problem.", f"{reason} {cost}"


def section_of(report: Report, finding: Finding) -> str:
    """Where the page has the figures behind a finding that no one moment of the timeline shows."""
    if report.run and finding.id in selection.PAUSE_FINDINGS:
        return "run"
    if report.job and finding.id == "late_rank":
        return "job"
    if finding.id == "host_timing" and report.steps[1:]:
        return "steps"
    if finding.saving_ns and report.gpu_work and report.gpu_work.classes:
        return "gpu-work"
    return "devices" if report.devices else "limits"
