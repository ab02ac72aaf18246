"""The program has too few cores for its threads, or is held back by a container's limit."""

import math

import numpy as np

from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Candidate, KnownFault, amount
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.results.wording import count, percent

# torch splits an op over its threads only if the op is large, which makes it take at least this long.
SPLIT_OP_NS = 30_000
TOO_MANY = 2  # threads for each core


def too_many_threads(evidence: Evidence) -> Candidate | None:
    threads, usable = (
        evidence.events.number(f"machine.{key}") for key in ("torch.num_threads", "usable_cores")
    )
    if (
        not threads
        or not usable
        or threads < TOO_MANY * (cores := math.ceil(min(usable, evidence.cpu_quota)))
    ):
        return None
    stacks = evidence.stacks
    on_cpu = stacks.named("aten::") & ~stacks.reaching(stacks.of("api"))
    split = on_cpu & (evidence.host_by_stack >= SPLIT_OP_NS * evidence.calls_by_stack.clip(1))
    factors = np.where(split, cores / threads, 1).astype(np.float32)
    return KnownFault(
        "too_many_threads",
        "More threads than cores",
        f"torch splits each large op on the CPU over {threads} threads, but the process has "
        f"{count(cores, 'core')}. The threads wait for each other's turn, and such ops take "
        f"{amount(evidence, evidence.host_by_stack[split].sum())}.",
        ["threads"],
        evidence.host_time_in(split),
        Edit(segments=factors[evidence.foreground.stack]),
        "At most: if those ops' time fell as much as the number of threads. Very long ops gain far less.",
        "host_code",
        f"torch runs {threads} threads on {count(cores, 'core')}",
        words={"cores": str(cores)},
    )


def cpu_limit(evidence: Evidence) -> Candidate | None:
    """The kernel adds up the time held back over all cores. The program wanted that on top of its quota."""
    held, quota = evidence.trend.throttled_cores or 0, evidence.cpu_quota
    share = held / (held + quota)
    saving = round(min(share * evidence.duration_ns, evidence.duration_ns - evidence.busy_ns))
    if not evidence.worthwhile(saving):
        return None
    return KnownFault(
        "cpu_limit",
        "The container's CPU limit is being hit",
        f"The container may use the time of {quota:g} of the machine's cores. Whenever that is used up, all "
        f"its threads are stopped, which holds back {percent(share, 1)} of the CPU time that they ask for.",
        ["raise_cpu_limit", "fit_cpu_limit"],
        "the container's CPU limit (cgroup `cpu.max`)",
        basis="At most: if the program got all the CPU time that it asks for, and needed all of it.",
        part="host_code",
        because="the container's CPU limit keeps stopping the program",
        saving_ns=saving,
        is_of_whole_run=True,
    )
