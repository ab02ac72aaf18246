"""The rules. Each takes the Evidence and gives its candidates. To add one, list it here."""

from collections.abc import Callable, Iterable

from whyidle.analyze.diagnosis.balance import Balance
from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings import (
    compiling,
    copies,
    device,
    functions,
    gpu_work,
    host_code,
    loading,
    pauses,
    per_op,
    ranks,
    recording,
    settings,
    syncs,
    threads,
)
from whyidle.analyze.diagnosis.findings.candidate import Candidate

Rule = Callable[[Evidence], Candidate | Iterable[Candidate] | None]

# These never run on a trace whose GPU is kept busy, nor on one too weak to judge.
ABOUT_IDLE_TIME: tuple[Rule, ...] = (
    loading.slow_input,
    per_op.dispatch,
    per_op.too_small_for_gpu,
    per_op.per_parameter_optimizer,
    per_op.tiny_accumulated_batches,
    syncs.syncs,
    host_code.host_code,
    host_code.garbage_collection,
    host_code.allocator_churn,
    threads.busy_thread,
    settings.launch_blocking,
    settings.anomaly_detection,
    settings.torch_function_mode,
    compiling.repeated_first_time_work,
    compiling.graph_breaks,
    copies.transfers,
    device.device_wait,
    device.left_on_cpu,
    ranks.communication,
    ranks.buffer_broadcast,
    functions.costly_functions,
)
ABOUT_BUSY_TIME: tuple[Rule, ...] = (
    device.shared_gpu,
    copies.page_migrations,
    gpu_work.float32_products,
    gpu_work.unfused_attention,
    gpu_work.elementwise_chains,
)
FOR_ANY_TRACE: tuple[Rule, ...] = (
    pauses.pauses,
    ranks.late_rank,
    recording.missing_device_events,
    recording.warmup,
    device.unused_devices,
    recording.host_timing,
)


def find(evidence: Evidence, balance: Balance) -> list[Candidate]:
    groups = [FOR_ANY_TRACE]
    if balance.part:
        groups.insert(0, ABOUT_BUSY_TIME)
    if balance.part != "compute" and not balance.weakness:
        groups.insert(0, ABOUT_IDLE_TIME)
    found: list[Candidate] = []
    for rules in groups:
        evidence.db.make_room()
        for rule in rules:
            result = rule(evidence)
            found += [result] if isinstance(result, Candidate) else result or []
    return [candidate for candidate in found if _is_worth_telling(evidence, candidate)]


def _is_worth_telling(evidence: Evidence, candidate: Candidate) -> bool:
    """This also fills in its saving."""
    change = candidate.change
    if change is None or candidate.saving_ns:
        return True
    candidate.saving_ns = evidence.gain(change) if isinstance(change, str) else evidence.saving(change)
    return evidence.share(candidate.saving_ns) >= candidate.least_share
