"""The device waits for the next batch."""

from collections.abc import Callable

from whyidle.analyze.diagnosis import advice
from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Candidate, waits
from whyidle.analyze.events.spans import Label
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.results import Fix


def _is_loader(kind: str) -> Callable[[Label], bool]:
    """torch names the range after its iterator's class, such as _SingleProcessDataLoaderIter."""
    return lambda label: label.role == "input" and f"{kind}DataLoaderIter" in label.name


def slow_input(evidence: Evidence) -> Candidate | None:
    if not evidence.matters("input"):
        return None
    time, software = evidence.idle_in("input"), evidence.software
    lost = waits(evidence, evidence.losses["input"])
    summary = f"{lost} {'for' if evidence.has_device else 'on'} the next batch."
    fixes = [
        Fix("run_elsewhere", "Prepare the next batch in other processes while this one is used"),
        Fix("cheaper_samples", "Prepare the data once, and keep it"),
    ]
    if time.mostly(_is_loader("SingleProcess")):
        summary += " The DataLoader prepares it on the main thread (num_workers=0)."
        fixes = advice.choose(advice.START_WORKERS, software)
    elif time.mostly(_is_loader("MultiProcessing")):
        summary += " The DataLoader's workers do not keep up."
        fixes = advice.choose(advice.MORE_WORKERS, software)
    elif time.mostly(lambda label: label.role == "input" and label.name.startswith("Iterator")):
        code = "dataset.map(f, num_parallel_calls=tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)"
        fixes = [Fix("prefetch", "Let tf.data map in parallel, and work ahead", code)]
    basis = "If every batch were ready at once."
    return Candidate(
        "input", "Data loading", summary, fixes, time, evidence.gain("input"), basis, Edit.without("input")
    )
