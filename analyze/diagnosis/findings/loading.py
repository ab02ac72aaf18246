"""The device waits for the next batch."""

from collections.abc import Callable

from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Candidate, waits
from whyidle.analyze.events.spans import Label


def _is_loader(kind: str) -> Callable[[Label], bool]:
    """torch names the range after its iterator's class, such as _SingleProcessDataLoaderIter."""
    return lambda label: label.role == "input" and f"{kind}DataLoaderIter" in label.name


def slow_input(evidence: Evidence) -> Candidate | None:
    is_followed = any(
        wait.channel == "restart" or (wait.side and wait.channel == "loader") for wait in evidence.waits
    )
    if is_followed or not evidence.matters("input"):
        return None
    time = evidence.idle_in("input")
    lost = waits(evidence, evidence.losses["input"])
    summary = f"{lost} {'for' if evidence.has_device else 'on'} the next batch."
    fixes = ["load_ahead", "cheaper_samples"]
    if time.mostly(_is_loader("SingleProcess")):
        summary += " The DataLoader prepares it on the main thread (num_workers=0)."
        fixes = ["start_workers"]
    elif time.mostly(_is_loader("MultiProcessing")):
        summary += " The DataLoader's workers do not keep up."
        fixes = ["workers", "cheaper_samples"]
    elif time.mostly(lambda label: label.role == "input" and label.name.startswith("Iterator")):
        fixes = ["prefetch"]
    basis = "If every batch were ready at once."
    return Candidate("input", "Data loading", summary, fixes, time, "input", basis)
