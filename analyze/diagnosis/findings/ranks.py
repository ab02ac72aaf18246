"""The device waits on the other ranks of its job, or on what the framework does to keep them alike."""

import re
from functools import partial

import numpy as np

from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Aim, Candidate, KnownFault, amount, and_more, rate
from whyidle.analyze.diagnosis.loop import Loop
from whyidle.analyze.diagnosis.places import Path, TimeByStack
from whyidle.analyze.diagnosis.where import Where
from whyidle.analyze.events import frames, intervals
from whyidle.analyze.events.spans import Label
from whyidle.analyze.jobs.late import name_ranks
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.results.parts import LIMITS
from whyidle.analyze.results.wording import brief
from whyidle.analyze.storage.arrays import Columns

# Collectives within a model's layers, by their kernels' or ops' names. They grow with the batch, unlike
# gradients.
WITHIN_LAYERS = {
    r"(?i)deep_ep|hybrid_ep|moeA2A|all_?to_?all": "place_experts",
    r"(?i)multimem_|(one|two)_?shot|cross_device_reduce|custom_a(r|ll)|userbuffers_|symm_mem": "fewer_gpus",
}


def late_rank(loop: Loop) -> Candidate | None:
    evidence, job = loop.steps, loop.job
    if job is None or not (late := job.causes):
        return None
    slowest = min(late, key=lambda rank: rank.collective_ns)
    cause, who = late[slowest], name_ranks(list(late))
    where = Where(who)
    if cause and not cause.is_part:
        kind, role = ("python", "user") if frames.parse(cause.name) else ("range", "plain")
        where = evidence.locate(TimeByStack([Path([Label(cause.name, kind, role)], 1)]))
        where.text += f", on {who}"
    # The delay was measured under the profiler, so it is taken as a share of the recorded step.
    saving = round(min(job.delay_ns / max(slowest.step_ns, 1), 1) * evidence.duration_ns)
    # A late rank waits for nobody, so what limits it is what its own trace shows.
    own_limit = next((id for id, limit in LIMITS.items() if limit.label == job.ranks[0].row.verdict), None)
    return Candidate(
        "late_rank",
        f"The others wait for {who}",
        f"A collective cannot end before the last rank joins it, so the whole job loses "
        f"{amount(evidence, saving)} to {who}. For a late rank's whole report, run `whyidle report` on its "
        f"file, such as {brief(slowest.file.name)}.",
        ["balance_ranks" if where.time.paths else "check_late_rank"],
        where,
        saving_ns=saving,
        words={"who": who},
        basis="If every rank reached its collectives when the others do. This is measured, not replayed.",
        aim=Aim.FUNCTION,
        part=own_limit if job.ranks[0] in late else "communication",
    )


def communication(loop: Loop) -> Candidate | None:
    evidence, is_judged = loop.steps, loop.balance.part != "compute" and not loop.balance.weakness
    # With a late rank, this is the same wait, and that finding says more.
    if loop.has_late_ranks or not (is_judged and evidence.matters("communication")):
        return None
    rows = evidence.db.columns("diagnosis/findings/ranks.collectives")
    on_gpu, on_cpu = (evidence.parts.get(part, 0) for part in ("collective", "communication"))
    on_device = on_gpu > on_cpu
    summary = (
        f"Exchanging data with other ranks takes {amount(evidence, max(on_gpu, on_cpu))} with nothing "
        "computing"
    )
    summary += f", in {rate(evidence, rows['calls'].sum(), 'collective')}." if on_device else "."
    summary += and_more(
        evidence, min(on_gpu, on_cpu), "the CPU's wait for ranks" if on_device else "collectives on the GPU"
    )
    if loop.job is None:
        summary += (
            " A collective also lasts as long as the slowest rank takes to arrive. `whyidle report` on a "
            "folder with every rank's trace says whether one is late."
        )
    return Candidate(
        "communication",
        "Waiting for other ranks",
        summary,
        [_fix_for(rows) if on_device and "vllm" not in evidence.audiences else "exchange_less"],
        evidence.by_stack(rows["stack_id"], rows["ns"]) if on_device else evidence.idle_in("communication"),
        "communication",
        "If communication took no time, or was fully overlapped.",
    )


def _fix_for(collectives: Columns) -> str:
    for pattern, fix in WITHIN_LAYERS.items():
        fits = [bool(re.search(pattern, name)) for name in collectives["name"]]
        if collectives["ns"][fits].sum() > collectives["ns"].sum() / 2:
            return fix
    return "exchange_less"


def buffer_broadcast(evidence: Evidence) -> Candidate | None:
    stacks, timeline = evidence.stacks, evidence.foreground
    ddp = stacks.named(r"DistributedDataParallel\.forward$")
    if not ddp.any():
        return None
    outermost = stacks.under(ddp) & (stacks.of_caller(stacks.op) < 0)
    evidence.db.connection.register("outermost_in_ddp", {"stack_id": np.flatnonzero(outermost)})
    rows = evidence.db.columns("diagnosis/findings/ranks.buffer_broadcasts")
    if not len(rows["start_ns"]):
        return None
    within = partial(intervals.lie_within, starts=rows["start_ns"], ends=rows["end_ns"])
    gone = np.concatenate([within(timeline.times[part]) for part in intervals.batches(len(timeline.stack))])
    edit = Edit(segments=~gone, activities=~within(evidence.activities["issued_ns"]))
    return KnownFault(
        "buffer_broadcast",
        "DDP broadcasts the model's buffers in every step",
        "Before each forward pass, DistributedDataParallel packs the model's buffers, such as batch norm's "
        "statistics, sends them from rank 0 and copies them back one by one. That takes the CPU "
        f"{amount(evidence, evidence.host_ns(gone))}.",
        ["no_buffer_broadcast"],
        evidence.time_of(gone),
        edit,
        "If the buffers were not broadcast.",
        "dispatch",
    )
