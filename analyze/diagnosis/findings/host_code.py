"""The host runs other code, or allocates memory, while the device has no work."""

from collections.abc import Iterator

import numpy as np

from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Aim, Candidate, amount, rate, waits
from whyidle.analyze.diagnosis.names import is_named_function
from whyidle.analyze.diagnosis.places import TimeByStack
from whyidle.analyze.events.spans import Label
from whyidle.analyze.host.stacks import MODEL_ROLES
from whyidle.analyze.parts import CAUSE_CODE
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.wording import brief, percent


def host_code(evidence: Evidence) -> Iterator[Candidate]:
    """The fix is to change the code at one place, so each place is a finding, with its own gain."""
    if not evidence.matters("host_code"):
        return
    whole = evidence.idle_in("host_code")
    for time in whole.by_place():
        lost = evidence.losses["host_code"] * time.total // max(whole.total, 1)
        what, fixes = doing(evidence, time)
        found = Candidate(
            "host_code",
            "Other code on the CPU",
            f"{waits(evidence, lost)} {'while the CPU is ' * evidence.has_device}{what}.",
            fixes,
            time,
            "host_code",
            "If that code took no time, or ran alongside.",
            Aim.CAUSE if time.common_path else Aim.GENERAL,
            because=f"the CPU is {what}" if what.startswith("waiting for") else "",
        )
        if time is not whole:
            found.title, found.change, found.own_time = (
                _in_words(time),
                _without(evidence, time),
                {"host_code": lost},
            )
        yield found


def _without(evidence: Evidence, time: TimeByStack) -> Edit:
    """As if that part of the other code took no time. Two lines can have one stack, and share its time."""
    idle, timeline = evidence.idle[CAUSE_CODE["host_code"]], evidence.foreground
    left = np.ones(len(idle), np.float32)
    for path in time.paths:
        if path.stack:
            left[path.stack.id] = 1 - path.ns / idle[path.stack.id]
    return Edit(
        segments=np.where(timeline.cause == CAUSE_CODE["host_code"], left[timeline.stack], np.float32(1))
    )


def _in_words(time: TimeByStack) -> str:
    line = f"line {time.line.line}" if time.line else ""
    if time.function and is_named_function(time.function):
        return f"Code in {brief(time.function.function or '', 60)}(){line and ', ' + line}"
    return f"Code at {line}" if line else "The rest of the other code"


def doing(evidence: Evidence, time: TimeByStack) -> tuple[str, list[str]]:
    """What the thread was doing, and the fixes for that."""
    innermost = TimeByStack([path._replace(calls=path.calls[-1:]) for path in time.paths])

    def mostly(role: str = "", kind: str = "") -> str | None:
        """The costliest call of this role or kind, if such calls are most of the time."""

        def test(label: Label) -> bool:
            return label.role == role or label.kind == kind

        return brief(innermost.top(test)[0][0]) if innermost.mostly(test) else None

    if name := mostly("sleep"):
        return f"sleeping in {name}", ["no_sleep"]
    if name := mostly("io"):
        return f"reading or writing in {name}", ["background_io"]
    wait, op = mostly("wait"), mostly(kind="op")
    if innermost.mostly(lambda label: label.function in ("try_to_block", "block_until_ready")):
        return "waiting for JAX's runtime, whose threads launch nothing meanwhile", ["record_after_warm_up"]
    if wait:
        return f"waiting in {wait} for another thread or process", ["faster_producer"]
    is_model = time.mostly(lambda label: label.role in MODEL_ROLES)
    if op and not op.startswith("aten::") and (evidence.may_have_gpu or not is_model):
        return f"inside {op}, launching nothing", ["check_op_device"]
    if op:
        fixes = (
            ["tensors_to_gpu"]
            if evidence.may_have_gpu
            else ["smaller_model"] * is_model or ["less_arithmetic"]
        )
        return f"running tensor ops on the CPU, mostly {op}", fixes + ["run_elsewhere"] * (not is_model)
    # Where samples stand in for a trace, neither ops nor built-in functions have frames.
    if "sleep(" in ((time.line and time.line.text) or ""):
        return "sleeping", ["no_sleep"]
    if not evidence.stacks.has_ops and innermost.mostly(lambda label: label.role == "framework"):
        return "in the framework's own code", ["record_ops"]
    if time.mostly(lambda label: label.kind == "python"):
        top = time.top(lambda label: label.kind == "python" and label.role != "builtin")
        return f"running Python code that is not tensor work: {time.listed(top[:2])}", [
            "cheaper_code",
            "run_elsewhere",
        ]
    if samples := evidence.db.ask("diagnosis/findings/host_code.samples").fetchall():
        functions = ", ".join(f"{brief(name)} ({percent(share, 1)})" for name, share in samples)
        return f"computing; CPU samples show {functions}", ["cheaper_code", "run_elsewhere"]
    return "in code that calls no op, which this trace does not record", ["record_stacks"]


def garbage_collection(evidence: Evidence) -> Candidate | None:
    collects = evidence.stacks.named("<built-in function collect>$")
    if not collects.any():
        return None
    inside = evidence.stacks.under(collects)
    edit = Edit(segments=~inside[evidence.foreground.stack])
    return Candidate(
        "garbage_collection",
        "gc.collect() in the loop",
        f"The program calls gc.collect() {rate(evidence, evidence.calls(collects), 'time')}. Each call goes "
        f"through every Python object, which takes {amount(evidence, evidence.host_by_stack[inside].sum())}.",
        ["no_gc_collect"],
        evidence.host_time_in(inside),
        edit,
        "If those calls were gone.",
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
    calls = evidence.calls(stacks.of("memory", "free"))
    found = Candidate(
        "memory",
        "Allocating memory",
        f"{waits(evidence, evidence.losses['memory'])} on getting memory from the driver and giving it "
        f"back, in {rate(evidence, calls, 'call')}.",
        ["reuse_memory"],
        evidence.idle_in("memory"),
        "memory",
        "If memory were reused.",
    )
    if frees:
        found.summary += " Each free also waits until the GPU has run out of work."
    empties = stacks.labelled(lambda label: label.role == "framework" and label.function == "empty_cache")
    if evidence.calls(empties):
        found.title, found.because = "empty_cache() in the loop", "the loop calls torch.cuda.empty_cache()"
        found.where, found.aim = evidence.host_time_in(stacks.under(empties)), Aim.KNOWN_FAULT
        found.fixes = ["no_empty_cache"]
    return found
