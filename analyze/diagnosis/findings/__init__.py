"""The rules. Each takes the Evidence and returns a Candidate or None; to add one, list it here."""

from collections.abc import Callable, Iterable

from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings import (
    compiling,
    copies,
    device,
    functions,
    gpu_work,
    host_code,
    loading,
    per_op,
    ranks,
    recording,
    settings,
    syncs,
    threads,
)
from whyidle.analyze.diagnosis.findings.candidate import Candidate

Rule = Callable[[Evidence], Candidate | None]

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
)
ABOUT_BUSY_TIME: tuple[Rule, ...] = (
    device.shared_gpu,
    copies.page_migrations,
    gpu_work.float32_products,
    gpu_work.unfused_attention,
    gpu_work.elementwise_chains,
)
WORTH_KNOWING: tuple[Rule, ...] = (
    recording.missing_device_events,
    recording.warmup,
    device.unused_devices,
    recording.host_timing,
)


def find(evidence: Evidence, label: str) -> list[Candidate]:
    """`label` is the verdict as far as the figures alone give it."""

    def run(rules: Iterable[Rule]) -> list[Candidate]:
        evidence.db.make_room()
        return [candidate for rule in rules if (candidate := rule(evidence))]

    found = []
    if label not in ("gpu_bound", "inconclusive"):
        found += run(ABOUT_IDLE_TIME) + functions.costly_functions(evidence)
    if label not in ("no_gpu_activity", "inconclusive"):
        found += run(ABOUT_BUSY_TIME)
    return found + run(WORTH_KNOWING)
