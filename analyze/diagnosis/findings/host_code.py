"""The host runs other code, or allocates memory, while the device has no work."""

from whyidle.analyze.diagnosis import advice
from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Aim, Candidate, amount, rate, waits
from whyidle.analyze.diagnosis.places import TimeByStack, function_of
from whyidle.analyze.events.spans import Label
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.wording import brief, percent


def host_code(evidence: Evidence) -> Candidate | None:
    if not evidence.matters("host_code"):
        return None
    time = evidence.idle_in("host_code")
    what, fix = doing(evidence, time)
    lost = waits(evidence, evidence.losses["host_code"])
    return Candidate(
        "host_code",
        "Other code on the CPU",
        f"{lost} {'while the CPU is ' * evidence.has_device}{what}.",
        fix,
        time,
        evidence.gain("host_code"),
        "If that code took no time, or ran alongside.",
        Edit.without("host_code"),
        Aim.CAUSE if time.place()[0].stack else Aim.GENERAL,
        because=f"the CPU is {what}" if what.startswith("waiting for") else "",
    )


def doing(evidence: Evidence, time: TimeByStack) -> tuple[str, str]:
    """What the thread was doing, and the fix for that."""
    innermost = TimeByStack([(path[-1:], ns) for path, ns in time.paths], time.total)

    def mostly(role: str = "", kind: str = "") -> str | None:
        """The costliest call of this role or kind, if such calls are most of the time."""

        def test(label: Label) -> bool:
            return label.role == role or label.kind == kind

        return brief(innermost.top(test)[0][0]) if innermost.mostly(test) else None

    if name := mostly("sleep"):
        return (
            f"sleeping in {name}",
            "Remove the sleep, or wait in another thread while the next work is launched.",
        )
    if name := mostly("io"):
        return (
            f"reading or writing in {name}",
            "Read ahead, and write logs and checkpoints less often or in another thread.",
        )
    wait, op = mostly("wait"), mostly(kind="op")
    if wait and function_of(wait) in ("try_to_block", "block_until_ready"):
        return (
            "waiting for JAX's runtime, whose threads launch nothing meanwhile",
            "Look at those threads in the timeline. In first calls they compile and tune, so record again "
            "after some warm-up steps, and call `block_until_ready` only once, at the end of them.",
        )
    if wait:
        return (
            f"waiting in {wait} for another thread or process",
            "Speed up what it waits for. That is often a data loader or a simulator: give it more workers, "
            "or let it work ahead.",
        )
    if op and not op.startswith("aten::"):
        return (
            f"inside {op}, launching nothing",
            "The framework computes on the CPU or waits here. Check which device the op's tensors are on.",
        )
    if op:
        return (
            f"running tensor ops on the CPU, mostly {op}",
            "If this should run on the GPU, move its tensors there. Else do it once, ahead of time, or in "
            "loader workers.",
        )
    fix = (
        "Make this code cheaper: work on whole arrays, on the GPU if you can, and cache results. Or run it "
        "ahead of time, or in other processes while the GPU works."
    )
    if time.mostly(lambda label: label.kind == "python"):
        top = time.top(lambda label: label.kind == "python" and label.role != "builtin")
        return f"running Python code that is not tensor work: {time.listed(top[:2])}", fix
    if samples := evidence.db.ask("diagnosis/findings/host_code.samples").fetchall():
        functions = ", ".join(f"{brief(name)} ({percent(share, 1)})" for name, share in samples)
        return f"computing; CPU samples show {functions}", fix
    return "in code that calls no op, which this trace does not record", (
        "Record with `whyidle run` to see the Python function, or put ranges around suspects. Then: "
        f"{fix[0].lower()}{fix[1:]}"
    )


def garbage_collection(evidence: Evidence) -> Candidate | None:
    collects = evidence.stacks.labelled(lambda label: label.name == "<built-in function collect>")
    if not collects.any():
        return None
    inside = evidence.stacks.under(collects)
    edit = Edit(segments=~inside[evidence.foreground.stack])
    if not evidence.worthwhile(saving := evidence.saving(edit)):
        return None
    return Candidate(
        "garbage_collection",
        "gc.collect() in the loop",
        f"The program calls gc.collect() {rate(evidence, evidence.calls(collects), 'time')}. Each call goes "
        f"through every Python object, which takes {amount(evidence, evidence.host_by_stack[inside].sum())}.",
        "Take `gc.collect()` out of the loop. Python frees a tensor as soon as nothing refers to it, and "
        "collects cycles by itself.",
        evidence.host_time_in(inside),
        saving,
        "If those calls were gone.",
        edit,
        Aim.KNOWN_FAULT,
        "host_code",
        "the loop calls gc.collect()",
    )


def allocator_churn(evidence: Evidence) -> Candidate | None:
    # Freeing waits for the device, so it can cost more than its own time.
    frees = evidence.has_device and evidence.spans.has("free")
    if not (evidence.worthwhile(evidence.gain("memory")) if frees else evidence.matters("memory")):
        return None
    stacks = evidence.stacks
    calls = evidence.calls(stacks.labelled(lambda label: label.role in ("memory", "free")))
    found = Candidate(
        "memory",
        "Allocating memory",
        f"{waits(evidence, evidence.losses['memory'])} on getting memory from the driver and giving it "
        f"back, in {rate(evidence, calls, 'call')}.",
        advice.choose(advice.REUSE_MEMORY, evidence.software),
        evidence.idle_in("memory"),
        evidence.gain("memory"),
        "If memory were reused.",
        Edit.without("memory"),
    )
    if frees:
        found.summary += " Each free also waits until the GPU has run out of work."
    empties = stacks.labelled(
        lambda label: label.role == "framework" and function_of(label.name) == "empty_cache"
    )
    if evidence.calls(empties):
        found.title, found.because = "empty_cache() in the loop", "the loop calls torch.cuda.empty_cache()"
        found.where, found.aim = evidence.host_time_in(stacks.under(empties)), Aim.KNOWN_FAULT
        found.fix = (
            "Take `torch.cuda.empty_cache()` out of the loop. It leaves torch no more memory than it had, "
            "and the next step must get all of it from the driver again."
        )
    return found
