"""The device waits for the next batch."""

from collections import Counter
from collections.abc import Callable

from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Candidate, amount, waits
from whyidle.analyze.diagnosis.findings.waits import FROM_SAMPLES
from whyidle.analyze.diagnosis.places import TimeByStack
from whyidle.analyze.events.spans import Label
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.results.wording import duration
from whyidle.analyze.whole_run.samples import Stacks, is_loading
from whyidle.analyze.whole_run.waits import channel_of

# To open the shared memory of one tensor. See docs/accuracy.md.
RECEIVING_NS = 250_000


def is_loader(kind: str) -> Callable[[Label], bool]:
    """torch names the range after its iterator's class, such as _SingleProcessDataLoaderIter."""
    return lambda label: label.role == "input" and f"{kind}DataLoaderIter" in label.name


def loads_without_workers(label: Label) -> bool:
    """Samples lack the range. But a loader that has workers leaves `fetch` to them."""
    is_fetch = label.function == "fetch" and "torch/utils/data/" in label.name
    return is_fetch or is_loader("SingleProcess")(label)


def slow_input(evidence: Evidence) -> Candidate | None:
    if not evidence.matters("input"):
        return None
    if any(wait.channel == "restart" or (wait.side and wait.channel == "loader") for wait in evidence.waits):
        return _besides_the_wait(evidence)
    time = evidence.idle_in("input")
    lost = waits(evidence, evidence.losses["input"])
    summary = f"{lost} {'for' if evidence.has_device else 'on'} the next batch."
    found = Candidate("input", "Data loading", summary, ["load_ahead"], time, "input")
    found.basis = "If every batch were ready at once."
    if time.mostly(loads_without_workers):
        found.guess = " The DataLoader prepares it on the main thread (num_workers=0)."
        found.fixes = ["start_workers"]
    elif time.mostly(is_loader("MultiProcessing")):
        found.guess, found.fixes = " The DataLoader's workers do not keep up.", ["workers", "cheaper_samples"]
    elif time.mostly(lambda label: label.role == "input" and label.name.startswith("Iterator")):
        found.fixes = ["prefetch"]
    found.summary += found.guess
    return found


def _besides_the_wait(evidence: Evidence) -> Candidate | None:
    """waits.py explains the wait for workers. The main thread has its own part of loading, as a sampler."""
    own: Stacks = Counter()
    for moment in evidence.moments:
        if is_loading(moment.stack) and not channel_of(moment.stack):
            own[moment.stack] += moment.ns
    share = own.total() / max(sum(moment.ns for moment in evidence.moments), 1)
    ns = min(round(share * evidence.duration_ns), evidence.gain("input"))
    if not evidence.worthwhile(ns):
        return None
    summary = f"Loading takes the main thread {amount(evidence, ns)}, besides its wait for the workers."
    found = Candidate("input", "Data loading", summary, ["load_ahead"], TimeByStack.of_samples(own))
    found.saving_ns, found.own_time = ns, {"input": ns}
    found.basis = f"If that part took no time. {FROM_SAMPLES}"
    return found


def count_receiving(found: Candidate) -> None:
    """Workers take a batch's making off the main thread, which must then receive each of its tensors."""
    evidence, stacks = found.evidence, found.evidence.stacks
    loading_ns = evidence.host_by_stack[stacks.under(stacks.of("input"))].sum()
    in_a_batch = max([1, *(each.tensors for each in evidence.origins.of("loader"))])
    # An older capture has no such count, and a step may take several batches.
    uploads = evidence.db.one("diagnosis/findings/signs.uploads")
    tensors = max(in_a_batch * (evidence.window.steps or 1), uploads)
    left = min(RECEIVING_NS * tensors / max(loading_ns, 1), 1)
    found.saving_ns = max(min(found.saving_ns, evidence.saving(Edit(host={"input": left}))), 1)
    found.basis = (
        f"If workers made each batch, and each of its tensors took {duration(RECEIVING_NS)} to receive."
    )
