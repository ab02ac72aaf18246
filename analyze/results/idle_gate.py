"""Whether a report passes `--fail-if-idle`, and why."""

from whyidle.analyze.results import Report, selection


def check(report: Report, allowed_percent: float) -> tuple[bool, str]:
    """A trace that cannot show how idle the GPU is does not pass."""
    if selection.busiest(report) is None:
        return False, "the trace has no GPU activity."
    if selection.is_truncated(report):
        return False, "the file is incomplete, so the GPU's idle time is not known."
    if report.verdict.label == "inconclusive":
        return False, "the trace is too short or too incomplete to judge. Its verdict says why."
    basis = "without the profiler" if report.unprofiled else "as recorded, with the profiler's cost"
    share = selection.share_in(report, "idle", "unseen")
    idle = "is idle, or its records are missing," if selection.share_in(report, "unseen") else "is idle"
    reason = f"the GPU {idle} {100 * share:.1f}% of the time ({basis}), and {allowed_percent:g}% is allowed."
    return 100 * share <= allowed_percent, reason
