"""The evidence that idioms.toml names."""

import re
import statistics

import numpy as np

from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Candidate
from whyidle.analyze.diagnosis.findings.loading import loads_without_workers
from whyidle.analyze.diagnosis.places import TimeByStack
from whyidle.analyze.events.spans import Label
from whyidle.analyze.host.stacks import MODEL_ROLES
from whyidle.analyze.results.parts import SLOW_BATCHES
from whyidle.analyze.whole_run import waits

# Picking a row of a table takes a few microseconds. Reading or decoding a sample takes far longer.
CHEAP_ROW_NS, FEWEST_ROWS = 25_000, 32
FEWEST_ROWS_IN_WORKERS = 256  # with fewer, sending the batch costs more than picking them
TABLES = ("TensorDataset", "Tensor", "ndarray", "list")
# Without checkpointing a model needs several times the memory.
SPARE_MEMORY_TIMES = 4
# A table is read sparsely if it has this many times the rows that a step looks up.
SPARSE_TIMES = 20
# Batches of many lengths have a cost too, so padding must be this much of them.
LEAST_PADDING = 0.4
MANY_TENSORS = 8  # in a batch
LEAST_SLOW_BATCHES = 0.15  # of the time
MOST_STRAY_WAITS = 8  # before the second epoch
_MAKES_MODEL = re.compile(r"(torch.nn.modules.*: reset_parameters|: from_pretrained)$")


# Each of these is given a finding, and its time.


def rows_are_cheap(found: Candidate, time: TimeByStack) -> bool:
    if found.elsewhere:
        return _are_cheap_in_workers(found, found.elsewhere[1])
    evidence, stacks, steps = found.evidence, found.evidence.stacks, found.evidence.window.steps or 1
    loading = stacks.under(stacks.of("input"))
    picks = stacks.labelled(lambda label: label.function == "__getitem__") & loading
    outermost = picks & ~stacks.of_caller(stacks.under(picks))
    rows = evidence.calls(outermost) or evidence.calls(stacks.named("aten::select$") & loading)
    if time.mostly(loads_without_workers) and not (stacks.of("user") & loading).any():
        rows = rows or steps * _rows_in_a_batch(evidence)  # a list gives its rows with no call
    if found.pause or rows < FEWEST_ROWS * steps:
        return False
    # Samples that need a `collate` of their own, as graphs do, are no rows of a table.
    own = time.share(
        lambda label: "collat" in (label.function or "") and "torch/utils/data/" not in label.name
    )
    return own < 0.2 and bool(evidence.host_by_stack[loading].sum() < CHEAP_ROW_NS * rows)


def _are_cheap_in_workers(found: Candidate, work: TimeByStack) -> bool:
    rows, steps = _rows_in_a_batch(found.evidence), found.evidence.window.steps or 1
    is_torchs_work = work.share(lambda label: label.role == "user") < 0.2
    return is_torchs_work and rows >= FEWEST_ROWS_IN_WORKERS and found.saving_ns < CHEAP_ROW_NS * rows * steps


def _rows_in_a_batch(evidence: Evidence) -> int:
    """This is 0 unless each loader that makes batches takes them from a table."""
    sizes = [
        each.batch_size * (each.dataset in TABLES)
        for each in evidence.origins.of("loader")
        if each.batch_size > 1
    ]
    return min(sizes, default=0)


def has_many_tensors(found: Candidate, _: TimeByStack) -> bool:
    """On a busy machine even one is slow to receive. An older capture has not counted them."""
    most = max((loader.tensors for loader in found.evidence.origins.of("loader")), default=0)
    return not 0 < most < MANY_TENSORS


def _are_slow_batches(found: Candidate) -> bool:
    """On a busy machine a few batches are late by chance, and any pattern in those is chance too."""
    return found.phase.kind is SLOW_BATCHES and found.share >= LEAST_SLOW_BATCHES


def waits_as_epochs_begin(found: Candidate, _: TimeByStack) -> bool:
    """Such waits come at even intervals from the first step on, so one more lies before that step."""
    sampled = found.phase.sampled
    steps, is_also_at_start = set(sampled.steps), (sampled.count or 0) > len(sampled.steps)
    # On a busy machine, a few other batches are late too.
    for epoch in (step - 1 for step in sorted(steps)[:MOST_STRAY_WAITS] if step > 1):
        firsts = range(1 + epoch, max(steps) + 1, epoch)
        is_each_time = all(steps & {first - 1, first, first + 1} for first in firsts)
        if is_each_time and len(firsts) + is_also_at_start >= 2 and 2 * len(firsts) > len(steps):
            return _are_slow_batches(found)
    return False


def other_workers_are_done(found: Candidate, _: TimeByStack) -> bool:
    followed = waits.follow(found.phase.sampled.moments).waits if _are_slow_batches(found) else []
    sides = [wait.side for wait in followed if wait.side and wait.channel == "loader"]
    return any(side.members > 1 and side.load <= 0.6 for side in sides)


def is_before_offline_model(found: Candidate, time: TimeByStack) -> bool:
    """A transform may be a module too, but it has none of a model's layers."""
    in_layer = time.share(
        lambda label: bool(
            label.frame and "torch/nn/modules/" in label.frame.path and label.function == "forward"
        )
    )
    return found.evidence.is_offline and not found.evidence.spans.has("input") and in_layer < 0.2


def is_in_no_op(_: Candidate, time: TimeByStack) -> bool:
    """If the line's time is in another call of it, the trace or the samples have that call."""
    function = time.function
    own = (
        path
        for path in time.paths
        if path.calls and (path.calls[-1] is function or "tensor of" in path.calls[-1].name)
    )
    return 2 * sum(path.ns for path in own) > time.total


def is_keeping_weights(found: Candidate, time: TimeByStack) -> bool:
    """Other code on the CPU is a part of that only if it goes through the weights."""
    return time.share(_runs_model) < 0.2 and (found.id != "host_code" or time.mostly(_lists_weights))


def goes_through_weights(_: Candidate, time: TimeByStack) -> bool:
    """Whether the blamed function lists a model's weights, and does not run a model."""
    own = TimeByStack([path for path in time.paths if time.function in path.calls])
    return time.share(_runs_model) < 0.2 and bool(own.share(_lists_weights)) and not own.share(_runs_model)


def _runs_model(label: Label) -> bool:
    return label.role in MODEL_ROLES


def _lists_weights(label: Label) -> bool:
    return label.function in ("parameters", "named_parameters", "state_dict")


# Each of these gives the share of some work that is needless.


def makes_model_in_each_step(evidence: Evidence) -> float:
    """Such calls must be spread over the window, since one model has many layers."""
    spans, window = evidence.spans, evidence.window
    makes = np.array([bool(_MAKES_MODEL.search(label.name)) for label in spans.labels], bool)
    if not (window.steps and makes.any()):
        return 0
    stretches = spans.start[makes[spans.label]] // (window.duration_ns / window.steps)
    return float(2 * len(np.unique(stretches)) > max(window.steps, 2))


def has_memory_to_spare(evidence: Evidence) -> float:
    used, total = (
        evidence.events.number(f"machine.nvidia_smi.memory_{key}_mib") for key in ("used", "total")
    )
    return float(used is not None and SPARE_MEMORY_TIMES * used <= (total or 0))


def unread_rows(evidence: Evidence) -> float:
    """The share of all weights that lie in rows of a large table which a step does not read."""
    if not evidence.stacks.named("aten::(embedding|_embedding_bag)_dense_backward").any():
        return 0
    return float(evidence.db.one("diagnosis/findings/signs.unread_rows", times=SPARSE_TIMES))


def padding(evidence: Evidence) -> float:
    widths = [pair for loader in evidence.origins.of("loader") for pair in loader.widths]
    shares = [1 - used / width for width, used in widths if 0 < used <= width]
    return share if (share := statistics.fmean(shares or [0])) >= LEAST_PADDING else 0
