"""The thread that feeds the device waits for the program's own workers, threads or processes."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Candidate, KnownFault
from whyidle.analyze.diagnosis.names import is_named_function
from whyidle.analyze.diagnosis.places import TimeByStack
from whyidle.analyze.replay import pins
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.results.wording import brief, count, percent
from whyidle.analyze.whole_run.waits import Side, Wait

# Code computes if it uses this much of a core while it runs. With this much of a core idle, one is free.
COMPUTING, FREE = 0.5, 0.7
ASLEEP = 0.03  # code that uses less of a core only waits, however busy the machine is
FROM_SAMPLES = "This is from sampled stacks, and stops at the next limit."


def in_steps(evidence: Evidence) -> Iterator[Candidate]:
    """The replay says how much of a wait the device had work for."""
    timeline, idle_ns = evidence.foreground, evidence.duration_ns - evidence.busy_ns
    for wait, found in explain(evidence, evidence.waits, evidence.duration_ns):
        spots = {pins.spot_of(stack) for stack in wait.stacks}
        marked = np.any([pins.stacks_at(spot, evidence.stacks) for spot in spots], axis=0)
        waited, traced = wait.share * evidence.duration_ns, evidence.host_by_stack[marked].sum()
        gone = found.saving_ns / max(waited, 1)
        replayed = evidence.saving(Edit(segments=1 - gone * marked[timeline.stack]))
        found.saving_ns = round(min(replayed + gone * max(waited - traced, 0), found.saving_ns, idle_ns))
        found.change = Edit(segments=~marked[timeline.stack])
        idle = evidence.idle_under(marked)
        own = min(gone, found.saving_ns / max(sum(idle.values()), 1))
        found.own_time = {part: round(own * ns) for part, ns in idle.items()}
        if evidence.worthwhile(found.saving_ns):
            yield found


def explain(evidence: Evidence, waits: list[Wait], whole_ns: int) -> Iterator[tuple[Wait, Candidate]]:
    """`whole_ns` is the time that the waits are shares of."""
    for wait in waits:
        if wait.channel == "restart":
            # Workers that live too briefly to be sampled make each first batch late.
            both = [wait, *(each for each in waits if each.channel == "loader" and not each.side)]
            stacks = sum((each.stacks for each in both), Counter())
            wait = Wait("restart", sum(each.share for each in both), stacks)
            yield wait, _restarts(evidence, wait, round(wait.share * whole_ns))
        elif wait.side and (tied := _tied_to_cores(evidence, wait, wait.side, whole_ns)):
            yield wait, tied
        elif wait.side:
            for time in TimeByStack.of_samples(wait.work).by_place():
                yield wait, _slow_code(evidence, wait, wait.side, time, whole_ns)


def _slow_code(evidence: Evidence, wait: Wait, side: Side, time: TimeByStack, whole_ns: int) -> Candidate:
    share = time.total / max(wait.work.total(), 1)
    who, function = _who(side), time.function
    name = f"{brief(function.function or '', 60)}()" if function and is_named_function(function) else None
    summary = f"For {evidence.percent(wait.share * whole_ns)} of the time, the main thread waits for {who}"
    summary += ", as a queue to it is full." if wait.channel == "put" else "."
    code = name or time.listed(time.top(lambda label: True)[:2])
    summary += f" Of the work there, {percent(share, 1)} is in {code}."
    remarks, more = _what_helps(evidence, side)
    return KnownFault(
        "input" if side.kind == "loader" else "host_code",
        f"Waiting for {name or who}",
        summary + remarks,
        more,
        time if function else TimeByStack.of_samples(wait.stacks),
        basis=f"If {name or 'that code'} took no time. {FROM_SAMPLES}",
        because=f"it waits for {name + ' in ' if name else ''}{who}",
        # Workers that run alongside the steps gain only until the wait is gone.
        saving_ns=round(min(wait.share, share * max(side.load, wait.share)) * whole_ns),
        is_of_whole_run=True,
        words={"code": name or "that code"},
        guess=remarks,
        elsewhere=(who, TimeByStack.of_samples(wait.work)),
    )


def _who(side: Side) -> str:
    if side.kind == "loader":
        return "the DataLoader's workers"
    unit = "process" if any(side.processes) else "thread"
    if side.kind == "pool":
        return f"a {unit} pool"
    if side.members == 1:
        return f"another {unit}"
    return f"{side.members:,} other {'processes' if any(side.processes) else 'threads'}"


def _computes(evidence: Evidence, side: Side) -> bool | None:
    """With no free core, code that gets little of one may be waiting for its turn, and not for a disk."""
    if side.cores is None:
        return None
    usable = min(side.working, _cores_of(evidence, side) or side.working)
    if side.computing >= COMPUTING * side.load or side.cores >= COMPUTING * usable:
        return True
    free = evidence.trend.free_cores
    if free is None or free >= 1 - FREE or side.cores < ASLEEP * side.working:
        return False
    return True if side.cores >= COMPUTING / 2 else None


def _cores_of(evidence: Evidence, side: Side) -> int | None:
    of_helpers = {core for process in side.processes for core in evidence.trend.helper_cores.get(process, [])}
    return len(of_helpers) or evidence.events.number("machine.usable_cores")


def _what_helps(evidence: Evidence, side: Side) -> tuple[str, list[str]]:
    """More sentences for the summary, and the fixes."""
    more = "more_loader_workers" if side.kind == "loader" else "more_workers"
    computes, free = _computes(evidence, side), evidence.trend.free_cores
    if computes is None or free is None:
        return "", ["cheaper_work", "workers" if side.kind == "loader" else more]
    if not computes:
        return " It mostly waits, as for a disk or the network, and so needs no free core.", [
            more,
            "read_less",
        ]
    if (free := min(free, evidence.cpu_quota - (side.cores or 0))) < FREE:
        return " It computes, and no core is free, so more workers will not help.", ["cheaper_work"]
    remark = f" It computes, and about {count(free, 'core is', 'cores are')} free."
    return remark, [more if any(side.processes) else "processes_for_threads", "cheaper_work"]


def _tied_to_cores(evidence: Evidence, wait: Wait, side: Side, whole_ns: int) -> Candidate | None:
    """A job's fair share of a large machine is no fault. One core is, and so are fewer than its parent's."""
    tied, usable = _cores_of(evidence, side), evidence.events.number("machine.usable_cores")
    cores = evidence.events.number("machine.cores") or 0
    wanted = min(side.members, cores)
    if not tied or tied >= wanted or not _computes(evidence, side) or (tied > 1 and tied >= (usable or 0)):
        return None
    return KnownFault(
        "cpu_affinity",
        f"The workers are tied to {count(tied, 'core')}",
        f"For {evidence.percent(wait.share * whole_ns)} of the time, the main thread waits for {_who(side)}. "
        f"Their CPU affinity lets all {side.members} use only {tied} of the machine's {cores} cores, so they "
        "take turns, and more workers will not help.",
        ["free_affinity", "cheaper_work"],
        TimeByStack.of_samples(wait.work),
        basis=f"If {wanted} of them each had a core. {FROM_SAMPLES}",
        part="input" if side.kind == "loader" else "host_code",
        because=f"it waits for workers that are tied to {count(tied, 'core')}",
        saving_ns=round(min(wait.share, (1 - tied / wanted) * max(side.load, wait.share)) * whole_ns),
        is_of_whole_run=True,
        words={"code": "their work"},
        elsewhere=(_who(side), TimeByStack.of_samples(wait.work)),
    )


def _restarts(evidence: Evidence, wait: Wait, ns: int) -> Candidate:
    fixes = ["persistent_workers", "one_iterator"]
    loaders = [each for each in evidence.origins.of("loader") if each.passes > 1]
    if loaders and all(each.times_made >= each.passes for each in loaders):  # kept workers would end with it
        fixes = ["one_loader"]
    elif any("iter(" in (call.text or "") for stack in wait.stacks for call in stack):
        fixes.reverse()
    return KnownFault(
        "restarting_workers",
        "Workers start again and again",
        f"Starting and stopping them takes {evidence.percent(ns)} of the time. Each pass over a DataLoader, "
        "and each `iter(loader)`, starts new processes and then waits for their first batch.",
        fixes,
        TimeByStack.of_samples(wait.stacks),
        basis=f"If they started only once. {FROM_SAMPLES}",
        part="input",
        because="the DataLoader's workers start again and again",
        saving_ns=ns,
        is_of_whole_run=True,
    )
