"""The rules. Each takes the Evidence of a trace and gives its candidates. To add one, list it here."""

from collections.abc import Callable, Iterable

from whyidle.analyze.diagnosis.evidence import WORTHWHILE_SHARE, Evidence
from whyidle.analyze.diagnosis.findings import (
    compiling,
    copies,
    cores,
    decoding,
    device,
    functions,
    gpu_work,
    host_code,
    idioms,
    launches,
    loading,
    memory,
    over_time,
    per_op,
    phases,
    ranks,
    recording,
    sampled,
    settings,
    syncs,
    threads,
    waits,
)
from whyidle.analyze.diagnosis.findings.candidate import Candidate
from whyidle.analyze.diagnosis.loop import Loop, Phase
from whyidle.analyze.results.parts import STEPS, VALIDATION

Rule = Callable[[Evidence], Candidate | Iterable[Candidate] | None]

# These never run on a trace whose GPU is kept busy, nor on one too weak to judge.
ABOUT_IDLE_TIME: tuple[Rule, ...] = (
    loading.slow_input,
    launches.many_small_ops,
    per_op.per_parameter_optimizer,
    per_op.tiny_accumulated_batches,
    syncs.syncs,
    host_code.host_code,
    host_code.garbage_collection,
    host_code.idle_event_loop,
    memory.allocator_churn,
    threads.busy_thread,
    cores.too_many_threads,
    phases.one_at_a_time,
    settings.launch_blocking,
    settings.anomaly_detection,
    settings.torch_function_mode,
    compiling.repeated_first_time_work,
    compiling.graph_breaks,
    copies.transfers,
    device.device_wait,
    device.left_on_cpu,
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
FOR_ANY_TRACE: tuple[Rule, ...] = (
    waits.in_steps,
    phases.gradients_left_on,
    recording.unseen_gpu,
    idioms.needless_work,
)
ABOUT_THE_RUN: tuple[Rule, ...] = (
    cores.cpu_limit,
    over_time.growing_steps,
    over_time.growing_memory,
    over_time.first_pass,
    recording.missing_device_events,
    recording.warmup,
    device.unused_devices,
    recording.host_timing,
)


def find(loop: Loop) -> list[Candidate]:
    """Each phase is judged by its trace, and by its samples for what no trace explains."""
    steps, found = loop.steps, []
    for phase in loop.phases:
        traced = phase.evidence if phase.evidence and not phase.evidence.has_only_samples else None
        closer = _apply(_rules_for(phase), traced, phase) if traced else []
        found += closer + _worth_telling(sampled.find(steps, phase, closer if traced else None), steps, phase)
    found += _worth_telling(
        filter(None, [ranks.communication(loop), ranks.late_rank(loop)]), steps, loop.phases[0]
    )
    found += _apply(ABOUT_THE_RUN, steps, loop.phases[0])
    found = idioms.make_exact(launches.as_one_move(found))
    for each in (each for each in found if each.fixes == ["start_workers"]):
        loading.count_receiving(each)
    return found


def _rules_for(phase: Phase) -> tuple[Rule, ...]:
    rules = ABOUT_BUSY_TIME * bool(phase.balance.part) + FOR_ANY_TRACE
    if phase.balance.part == "compute":
        return (copies.copies_on_busy_gpu, *rules)
    return rules if phase.balance.weakness else ABOUT_IDLE_TIME + rules


def _apply(rules: Iterable[Rule], evidence: Evidence, phase: Phase) -> list[Candidate]:
    found: list[Candidate] = []
    for rule in rules:
        result = rule(evidence)
        found += [result] if isinstance(result, Candidate) else result or []
    found = _worth_telling(found, evidence, phase)
    if phase.kind is VALIDATION:
        for each in found:
            each.title += phase.kind.in_title
            each.fixes = each.fixes + ["validate_less"] * (each.saving_ns > 0)
    elif phase.kind is not STEPS:
        for each in found:
            each.summary = f"This is in a phase between the training steps. {each.summary}"
    return found


def _worth_telling(found: Iterable[Candidate], evidence: Evidence, phase: Phase) -> list[Candidate]:
    """This also fills in each one's phase and saving."""
    kept = []
    for each in found:
        each.evidence, each.phase = evidence, phase
        is_small = _fill_in_saving(evidence, each) and evidence.share(each.saving_ns) < each.least_share
        if not (is_small or (each.pause and 0 < each.share < WORTHWHILE_SHARE)):
            kept.append(each)
    return kept


def _fill_in_saving(evidence: Evidence, candidate: Candidate) -> bool:
    """Returns whether the saving is other than the rule's own."""
    change = candidate.change
    is_changed = change is not None and not candidate.saving_ns and not candidate.is_of_whole_run
    if change is not None and is_changed:
        candidate.saving_ns = evidence.gain(change) if isinstance(change, str) else evidence.saving(change)
    is_its_own_limit = candidate.is_of_whole_run or not candidate.is_traced or candidate.part == "input"
    if candidate.saving_ns > evidence.headroom_ns and not is_its_own_limit:
        candidate.saving_ns, is_changed = evidence.headroom_ns, True
        candidate.basis += " The gain stops where the program's own workers cannot go faster."
    if evidence.gpu_use and candidate.saving_ns > (idle_ns := (1 - evidence.gpu_use) * evidence.loop_ns):
        candidate.saving_ns, is_changed = round(idle_ns), True
        candidate.basis += " The gain stops at the time in which nvidia-smi showed the GPU idle."
    return is_changed
