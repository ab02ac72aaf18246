"""The device waits for the next batch."""

from collections.abc import Callable

from whyidle.analyze.diagnosis import advice
from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Candidate, waits
from whyidle.analyze.events.spans import Label
from whyidle.analyze.replay.edit import Edit


def _is_loader(kind: str) -> Callable[[Label], bool]:
    """torch names the range after its iterator's class, such as _SingleProcessDataLoaderIter."""
    return lambda label: label.role == "input" and f"{kind}DataLoaderIter" in label.name


def slow_input(evidence: Evidence) -> Candidate | None:
    if not evidence.matters("input"):
        return None
    time, software = evidence.idle_in("input"), evidence.software
    lost = waits(evidence, evidence.losses["input"])
    summary = f"{lost} {'for' if evidence.has_device else 'on'} the next batch."
    fix = (
        "Prepare the next batch in other processes while this one is used, or prepare the data once and "
        "keep it."
    )
    if time.mostly(_is_loader("SingleProcess")):
        summary += " The DataLoader prepares it on the main thread (num_workers=0)."
        fix = advice.choose(advice.START_WORKERS, software)
    elif time.mostly(_is_loader("MultiProcessing")):
        summary += " The DataLoader's workers do not keep up."
        fix = (
            f"{advice.choose(advice.MORE_WORKERS, software)} If none are, make each sample cheaper: decode "
            "and resize ahead of time, or augment on the GPU."
        )
    elif time.mostly(lambda label: label.role == "input" and label.name.startswith("Iterator")):
        fix = (
            "End the tf.data pipeline with `.prefetch(tf.data.AUTOTUNE)`, and map with "
            "`.map(f, num_parallel_calls=tf.data.AUTOTUNE)`."
        )
    basis = "If every batch were ready at once."
    return Candidate(
        "input", "Data loading", summary, fix, time, evidence.gain("input"), basis, Edit.without("input")
    )
