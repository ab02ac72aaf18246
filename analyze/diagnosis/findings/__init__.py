"""The rules. Each takes the Evidence and gives its candidates. To add one, list it here."""

from collections.abc import Callable, Iterable

from whyidle.analyze.diagnosis.balance import Balance
from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings import (
    compiling,
    copies,
    cores,
    decoding,
    device,
    functions,
    gpu_work,
    host_code,
    loading,
    memory,
    over_time,
    pauses,
    per_op,
    phases,
    ranks,
    recording,
    settings,
    syncs,
    threads,
    waits,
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
    host_code.idle_event_loop,
    host_code.idle_server,
    memory.allocator_churn,
    threads.busy_thread,
    cores.too_many_threads,
    cores.cpu_limit,
    phases.one_at_a_time,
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
    decoding.no_cache,
)
FOR_ANY_TRACE: tuple[Rule, ...] = (waits.in_steps, phases.gradients_left_on, recording.unseen_gpu)
# These are not for the trace of a phase.
FOR_THE_CAPTURE: tuple[Rule, ...] = (
    pauses.pauses,
    over_time.growing_steps,
    over_time.growing_memory,
    ranks.late_rank,
    recording.missing_device_events,
    recording.warmup,
    device.unused_devices,
    recording.host_timing,
)


def find(evidence: Evidence, balance: Balance) -> list[Candidate]:
    groups = [FOR_ANY_TRACE] if evidence.pause else [FOR_ANY_TRACE, FOR_THE_CAPTURE]
    if balance.part:
        groups.insert(0, ABOUT_BUSY_TIME)
    if balance.part == "compute":
        groups.insert(0, (copies.copies_on_busy_gpu,))
    elif not balance.weakness:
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
    is_replayed = change is not None and not candidate.saving_ns and not candidate.is_of_whole_run
    if change is not None and is_replayed:
        candidate.saving_ns = evidence.gain(change) if isinstance(change, str) else evidence.saving(change)
    is_its_own_limit = candidate.is_of_whole_run or candidate.pause or candidate.part == "input"
    if candidate.saving_ns > evidence.headroom_ns and not is_its_own_limit:
        candidate.saving_ns, is_replayed = evidence.headroom_ns, True
        candidate.basis += " The gain stops where the program's own workers cannot go faster."
    if evidence.gpu_use and candidate.saving_ns > (idle_ns := (1 - evidence.gpu_use) * evidence.loop.ns):
        candidate.saving_ns, is_replayed = round(idle_ns), True
        candidate.basis += " The gain stops at the time in which nvidia-smi showed the GPU idle."
    return not is_replayed or evidence.share(candidate.saving_ns) >= candidate.least_share
